"""Plants, buildings and street furniture: all that a detector has to tell from cars and people."""

from collections.abc import Callable

from .people import bicycle, motorcycle
from .things import BALL, BARREL, COLUMN, DOME, SQUARE, WHEEL, Dice, Surface, Thing, around
from .vehicles import trailer

FOOTING_M = -1.5  # long things reach this far into the ground, so that no gap opens on a slope


def _leaves(dice: Dice, densest_m: float = 0.04, loosest_m: float = 0.5) -> Surface:
    return Surface(dice.uniform(0.15, 0.5), 0.0, 0.0, dice.scale(densest_m, loosest_m))


def _solid(dice: Dice) -> Surface:
    return Surface(dice.scale(0.04, 0.6), dice.uniform(0.0, 0.7), 0.0, dice.scale(0.002, 0.04))


def tree(dice: Dice) -> Thing:
    u = dice.uniform
    radius, clear, spread = dice.scale(0.05, 0.45), u(1.3, 4.0), u(0.8, 3.5)
    thing = Thing((2 * radius + 0.2, 2 * radius + 0.2, clear))
    top = (u(-0.3, 0.3), u(-0.3, 0.3), clear + 1.5)
    thing.limb(top, (0.0, 0.0, -0.2), (radius, radius), Surface(u(0.15, 0.4), 0.0, 0.0, 0.015))
    leaves = _leaves(dice, 0.4, 3.0)
    for _ in range(dice.randint(1, 3)):
        half = spread * u(0.5, 1.0)
        center = (spread * u(-0.5, 0.5), spread * u(-0.5, 0.5), clear + half + u(0.0, 1.0))
        thing.lump(center, (half, half, half), leaves)
    for _ in range(dice.randint(0, 4)):  # hanging branches
        center = (spread * u(-0.8, 0.8), spread * u(-0.8, 0.8), clear + u(-0.3, 0.8))
        thing.lump(center, (u(0.2, 0.7), u(0.2, 0.7), u(0.3, 0.9)), _leaves(dice, 0.15, 1.0))
    if dice.chance(0.2):  # shoots or a guard round the trunk
        thing.lump((0.0, 0.0, 0.5), (radius + 0.25, radius + 0.25, u(0.3, 1.2)), _leaves(dice))
    return thing


def bush(dice: Dice) -> Thing:
    u = dice.uniform
    length, height = dice.scale(0.5, 5.0), dice.scale(0.4, 3.0)
    width = min(length, dice.scale(0.5, 3.0))
    thing = Thing((length, width, height))
    leaves = _leaves(dice)
    thing.block(around(length), around(width), (-0.1, height * u(0.6, 1)), leaves, dice.choice((BALL, DOME, BARREL)))
    for _ in range(dice.randint(0, 4)):
        center = (length * u(-0.4, 0.4), width * u(-0.3, 0.3), height * u(0.2, 0.7))
        thing.lump(center, (length * u(0.1, 0.35), width * u(0.2, 0.5), height * u(0.2, 0.45)), leaves)
    _sprigs(thing, dice)
    return thing


def _sprigs(thing: Thing, dice: Dice) -> None:
    """Real foliage is not an even fog: it has dense clumps, which can look like panels or limbs."""
    length, width, height = thing.size
    u, leaves = dice.uniform, _leaves(dice, 0.01, 0.1)
    for _ in range(int(min(length * (width + height), 20) * u(0.0, 2.0))):
        center = (length * u(-0.5, 0.5), width * u(-0.55, 0.55), height * u(0.1, 1.0))
        thing.lump(center, (u(0.06, 0.35), u(0.06, 0.35), u(0.06, 0.35)), leaves)


def berm(dice: Dice, length: float) -> Thing:
    """A grassy ridge of earth, or a raised bed."""
    width, height = dice.uniform(1.2, 3.5), dice.uniform(0.25, 1.1)
    thing = Thing((length, width, height), on_wheels=True)
    shape = (dice.uniform(0.2, 0.9), 0.9, dice.uniform(0.1, 0.24), -1.0)
    thing.block(around(length), around(width), (-0.3, height * 0.7), _leaves(dice, 0.02, 0.3), shape)
    thing.block(around(length), around(width * 0.8), (0.0, height), _leaves(dice, 0.3, 3.0), shape)
    return thing


def weeds(dice: Dice) -> Thing:
    length, width, height = dice.uniform(1, 10), dice.uniform(0.5, 5), dice.scale(0.12, 1.2)
    thing = Thing((length, width, height))
    thing.block(around(length), around(width), (-0.2, height), _leaves(dice, 0.3, 2.0), DOME)
    return thing


def hedge(dice: Dice, length: float) -> Thing:
    width, height = dice.uniform(0.5, 2.2), dice.scale(0.5, 2.5)
    thing = Thing((length, width, height))
    leaves = _leaves(dice, 0.04, 0.3)
    shape = (dice.uniform(0.1, 0.9), dice.uniform(0.3, 0.8), dice.uniform(0.05, 0.2), -1.0)
    thing.block(around(length), around(width), (-0.5, height), leaves, shape)
    for _ in range(dice.randint(0, int(length / 2))):
        center = (length * dice.uniform(-0.45, 0.45), 0.0, height * dice.uniform(0.4, 0.9))
        thing.lump(center, (dice.uniform(0.4, 1.2), width * 0.65, height * 0.35), leaves)
    return thing


def thicket(dice: Dice, length: float) -> Thing:
    """An untrimmed strip of shrubs, saplings and tall grass."""
    u = dice.uniform
    width, height = u(0.8, 2.5), dice.scale(0.5, 3.0)
    thing = Thing((length, width, height))
    thing.block(around(length), around(width), (-0.5, height * u(0.2, 0.6)), _leaves(dice, 0.2, 1.5), DOME)
    leaves = _leaves(dice, 0.08, 0.8)
    for _ in range(int(length * u(0.8, 2.5)) + 1):
        center = (length * u(-0.45, 0.45), width * u(-0.35, 0.35), height * u(0.1, 0.8))
        thing.lump(center, (dice.scale(0.15, 0.9), dice.scale(0.15, 0.7), height * u(0.15, 0.5)), leaves)
    _sprigs(thing, dice)
    return thing


def fence(dice: Dice, length: float) -> Thing:
    """A wall, a mesh, pickets or a guard rail."""
    u = dice.uniform
    height, kind = dice.scale(0.5, 2.2), dice.choice(("wall", "mesh", "mesh", "rail"))
    width = u(0.15, 0.5) if kind == "wall" else 0.06
    thing = Thing((length, width, height))
    surface = _solid(dice)
    if kind == "rail":
        thing.block(around(length), around(width), (height - u(0.05, 0.35), height), surface)
    else:
        porosity = u(0.25, 0.92) if kind == "mesh" else 0.0
        thing.block(around(length), around(width), (FOOTING_M, height), surface._replace(porosity=porosity))
    if kind == "mesh" and dice.chance(0.4):
        thing.block(around(length), around(0.25), (FOOTING_M, u(0.2, 0.6)), surface)
    if kind != "wall" or dice.chance(0.3):
        posts, post = int(length / u(1.8, 4.0)) + 1, width + dice.scale(0.02, 0.35)
        for i in range(posts + 1):
            thing.block(around(post, length * (i / posts - 0.5)), around(post), (-0.5, height + 0.1), surface)
    return thing


def building(dice: Dice, length: float, depth: float) -> Thing:
    u = dice.uniform
    height = u(2.3, 3.2) if dice.chance(0.15) else u(4, 14)
    thing = Thing((length, depth, height))
    wall = Surface(u(0.1, 0.6), 0.2, 0.0, dice.scale(0.002, 0.03))
    if dice.chance(0.35):
        thing.block(around(length), around(depth), (FOOTING_M, height), wall)
    else:  # bays of windows or shop fronts, set back between piers
        recess, sill = dice.scale(0.1, 1.0), u(0.0, 1.3)
        glass = Surface(dice.scale(0.003, 0.2), 0.8, 0.0, dice.scale(0.01, 1.0))
        thing.block(around(length - 0.1), around(depth - 2 * recess), (FOOTING_M, height), glass)
        thing.block(around(length), around(depth), (FOOTING_M, sill), wall)
        thing.block(around(length), around(depth), (min(sill + u(1.2, 2.4), height - 0.1), height), wall)
        bays, pier = int(length / u(2.2, 5.0)) + 1, u(0.3, 1.6)
        for i in range(bays + 1):
            thing.block(around(pier, (length - pier) * (i / bays - 0.5)), around(depth), (sill, height), wall)
    for _ in range(dice.randint(0, 3)):  # steps, porches, awnings and bay windows
        low = dice.choice((-0.5, -0.5, u(0.8, 2.6)))
        x, y = around(u(0.4, 3.5), length * u(-0.4, 0.4)), around(u(0.5, 2.5), dice.sign() * depth / 2)
        thing.block(x, y, (low, max(low, 0.0) + dice.scale(0.2, 3.0)), wall)
    for _ in range(dice.randint(0, 3)):  # drainpipes, pilasters and columns
        radius = dice.scale(0.05, 0.3)
        center = (length * u(-0.5, 0.5), dice.sign() * (depth / 2 + dice.scale(0.02, 1.5)), 1.0)
        thing.lump(center, (radius, radius, u(1.0, 3.0)), wall, dice.choice((SQUARE, COLUMN)))
    return thing


def pole(dice: Dice) -> Thing:
    """A lamp post, or a post with signs, lights or boxes on it."""
    u = dice.uniform
    radius, height = dice.scale(0.025, 0.16), u(1.2, 2.6) if dice.chance(0.4) else u(2.6, 7.0)
    thing = Thing((0.4, 0.4, height))
    surface = _solid(dice)
    thing.lump((0.0, 0.0, height / 2), (radius, radius, height / 2), surface, COLUMN)
    for _ in range(dice.randint(0, 2)):
        center = (radius, u(-0.15, 0.15), u(0.7, min(height, 3.0)))
        thing.lump(center, (dice.scale(0.02, 0.2), u(0.1, 0.4), u(0.12, 0.45)), Surface(u(0.2, 0.9)), SQUARE)
    return thing


def bollard(dice: Dice) -> Thing:
    """A bollard, a hydrant or a cone."""
    width, height = dice.scale(0.08, 0.45), dice.uniform(0.5, 1.3)
    thing = Thing((width, width, height))
    inset = width * dice.choice((0.0, 0.0, 0.4))
    thing.block(around(width), around(width), (0.0, height), _solid(dice), COLUMN, (inset, inset, inset))
    return thing


def cabinet(dice: Dice) -> Thing:
    """A bin, a switch box, a ticket machine, a billboard or an advertising column."""
    length, width, height = dice.scale(0.25, 1.6), dice.scale(0.08, 1.0), dice.uniform(0.7, 2.3)
    thing = Thing((length, width, height))
    surface, raised = _solid(dice), height * dice.uniform(0.2, 0.6) * dice.chance(0.3)
    thing.block(around(length), around(width), (raised, height), surface, dice.choice((SQUARE, SQUARE, COLUMN, BARREL)))
    if raised:
        for x in dice.choice(((0.0,), (-0.45, 0.45))):
            thing.block(around(0.08, x * length), around(0.08), (0.0, raised), surface)
    return thing


def container(dice: Dice) -> Thing:
    """A skip, a bottle bank, a shed or a stack of goods: as large as a car."""
    u = dice.uniform
    length, width, height = dice.scale(1.2, 6.0), u(1.0, 2.5), u(0.8, 2.6)
    thing = Thing((length, width, height))
    slope = u(0.0, 0.3) * dice.chance(0.4)
    shape = dice.choice((SQUARE, SQUARE, SQUARE, (0.6, 0.6, 0.1, -1.0), DOME))
    thing.block(around(length), around(width), (u(-0.3, 0.15), height), _solid(dice), shape, (slope, slope, slope))
    return thing


def bench(dice: Dice) -> Thing:
    """A bench, a table, a road barrier or a shelter."""
    u = dice.uniform
    shelter = dice.chance(0.25)
    length, width, top = (u(2.5, 5), u(1.2, 2.5), u(2.1, 2.7)) if shelter else (u(0.7, 2.2), u(0.3, 1), u(0.4, 1.1))
    thing = Thing((length, width, top))
    surface = _solid(dice)
    thing.block(around(length), around(width), (top - 0.1, top), surface)
    back = (0.2, top) if shelter else (top, top + u(0.05, 0.5))
    thing.block(around(length), around(0.06, width / 2), back, surface._replace(porosity=u(0.0, 0.8)))
    for end in (-1, 1):
        thing.block(around(0.08, end * length / 2), around(width), (0.0, top), surface._replace(porosity=u(0.2, 0.8)))
    return thing


def jumble(dice: Dice) -> Thing:
    """Random solids, standing for everything that has no model of its own."""
    u = dice.uniform
    length, width, height = dice.scale(0.5, 5.0), dice.scale(0.4, 2.5), u(0.6, 2.4)
    thing = Thing((length, width, height))
    for _ in range(dice.randint(2, 7)):
        x, y = length * u(-0.4, 0.4), width * u(-0.4, 0.4)
        top = (x + u(-0.2, 0.2), y + u(-0.2, 0.2), height * u(0.4, 1.0))
        foot = (x, y, top[2] * u(0.0, 0.9) * dice.chance(0.5))
        radii = (length * dice.scale(0.04, 0.4), width * dice.scale(0.04, 0.4))
        surface = _solid(dice)._replace(porosity=u(0.0, 0.7) * dice.chance(0.4))
        thing.limb(top, foot, radii, surface, dice.choice((SQUARE, SQUARE, COLUMN, BARREL, WHEEL)))
    return thing


def _short_hedge(dice: Dice) -> Thing:
    return hedge(dice, dice.uniform(1.5, 6.0))


def _short_thicket(dice: Dice) -> Thing:
    return dice.choice((thicket, thicket, berm))(dice, dice.uniform(1.5, 8.0))


def _short_fence(dice: Dice) -> Thing:
    return fence(dice, dice.uniform(1.5, 6.0))


Mix = dict[Callable[[Dice], Thing], float]
FURNITURE: Mix = {pole: 6, tree: 4, bollard: 3, cabinet: 4, bench: 1, bicycle: 1.5, motorcycle: 0.5, bush: 2, jumble: 2}
GREENERY: Mix = {tree: 4, bush: 6, weeds: 2, _short_hedge: 1.5, _short_thicket: 2, pole: 0.5, jumble: 0.5}
YARD: Mix = {container: 3, jumble: 4, trailer: 1, cabinet: 2, _short_fence: 2, bench: 1, bush: 2, pole: 2, bicycle: 1}


def pick(dice: Dice, mix: Mix) -> Thing:
    return dice.choices(list(mix), list(mix.values()))[0](dice)
