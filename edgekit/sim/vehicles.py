"""Cars of every common body, and the larger vehicles that must not be taken for them."""

from typing import NamedTuple

from .things import BARREL, SQUARE, WHEEL, Dice, Span, Surface, Thing, around


class Body(NamedTuple):
    share: float
    length_m: Span
    height_m: Span
    bonnet: Span  # share of the length ahead of the windscreen
    boot: Span  # share of the length behind the rear window
    front_rake_m: Span
    rear_rake_m: Span


BODIES = {
    "city": Body(0.1, (2.5, 3.7), (1.42, 1.6), (0.12, 0.2), (0.01, 0.03), (0.5, 0.75), (0.1, 0.35)),
    "hatchback": Body(0.33, (3.45, 4.3), (1.38, 1.6), (0.17, 0.26), (0.01, 0.04), (0.65, 0.95), (0.25, 0.65)),
    "estate": Body(0.12, (4.1, 4.8), (1.4, 1.56), (0.22, 0.28), (0.01, 0.04), (0.65, 0.9), (0.3, 0.65)),
    "saloon": Body(0.18, (4.1, 4.9), (1.36, 1.52), (0.22, 0.29), (0.09, 0.17), (0.65, 0.95), (0.55, 0.95)),
    "coupe": Body(0.04, (3.9, 4.7), (1.22, 1.4), (0.27, 0.35), (0.07, 0.18), (0.6, 0.85), (0.6, 1.1)),
    "suv": Body(0.14, (4.0, 5.1), (1.6, 1.9), (0.21, 0.28), (0.01, 0.03), (0.4, 0.8), (0.1, 0.5)),
    "minivan": Body(0.06, (4.1, 5.1), (1.6, 1.85), (0.12, 0.2), (0.01, 0.02), (0.75, 1.1), (0.1, 0.35)),
    "pickup": Body(0.03, (5.0, 5.9), (1.72, 1.98), (0.21, 0.26), (0.3, 0.42), (0.45, 0.7), (0.05, 0.15)),
    "van": Body(0.06, (4.6, 6.3), (1.92, 2.7), (0.1, 0.17), (0.003, 0.01), (0.55, 0.95), (0.03, 0.15)),
}
CAR_SHARES = [body.share for body in BODIES.values()]


def car(dice: Dice) -> Thing:
    u = dice.uniform
    kind = dice.choices(list(BODIES), CAR_SHARES)[0]
    body = BODIES[kind]
    length, height = u(*body.length_m), u(*body.height_m)
    width = min(0.9 + 0.135 * length + 0.16 * height + u(-0.09, 0.09), 2.05)
    thing = Thing((length, width, height), "van" if kind == "van" else "car", on_wheels=True)
    paint = Surface(dice.scale(0.006, 0.05) if dice.chance(0.3) else u(0.05, 0.6), u(0.5, 1.0), 0.0, u(0.0, 0.025))
    trim = Surface(dice.scale(0.03, 0.3), 0.3, 0.0, u(0.01, 0.06))

    nose, tail = length / 2, -length / 2
    sill = u(0.16, 0.26) + 0.2 * max(height - 1.55, 0.0)
    belt = min(height * u(0.6, 0.68), u(1.15, 1.35))
    bumper = belt * u(0.55, 0.68)
    edge = belt - u(0.1, 0.24)  # of the bonnet
    screen, rear = nose - length * u(*body.bonnet), tail + length * u(*body.boot)
    plan = (1 - dice.scale(0.005, 0.15), u(0.22, 0.5), 1e-3, 0.0)
    shoulder = (plan[0], plan[1], u(0.005, 0.03), -1.0)
    sides = around(width)
    thing.block((tail, nose), sides, (sill + 0.1, bumper), paint, plan)
    thing.block((tail + u(0.1, 0.5), nose - u(0.03, 0.2)), around(width - 0.08), (sill, sill + 0.1), trim, plan)
    insets = (dice.scale(0.02, 0.3), 0.0, u(0.0, 0.03))
    thing.block((tail + u(0.0, 0.06), nose - 0.02), sides, (bumper, edge), paint, shoulder, insets)
    # The bonnet is the front half of a low dome whose back half lies inside the body.
    dome = (0.98, u(0.6, 0.85), u(0.12, 0.22), -1.0)
    bonnet = around(2 * (nose - screen + u(0.05, 0.25)), screen - 0.35)
    thing.block(bonnet, around(width - 0.04), (edge, belt + 0.02), paint, dome)
    waist = (0.98, u(0.15, 0.3), u(0.01, 0.04), -1.0)
    thing.block((tail + u(0.03, 0.12), screen + 0.3), sides, (edge, belt), paint, waist, (0.3, 0.0, u(0.03, 0.08)))

    _cabin(thing, dice, kind, (rear, screen), belt, paint, trim)
    radius = u(0.27, 0.33) + 0.12 * max(height - 1.5, 0.0)
    axles = (nose - length * u(0.17, 0.21), tail + length * u(0.15, 0.23))
    for side in (-1, 1):
        for axle in axles:
            thing.lump((axle, side * (width / 2 - 0.1), radius), (radius, 0.11, radius), trim, WHEEL)
        thing.lump((screen - 0.45, side * (width / 2 + 0.04), belt + 0.06), (0.05, 0.1, 0.06), trim, SQUARE)
        lamp = (tail + 0.25, side * (width / 2 - 0.27), edge)
        thing.lump(lamp, (0.1, 0.16, 0.08), Surface(0.8), BARREL)
    thing.lump((nose, 0.0, bumper - 0.1), (0.01, 0.26, 0.06), Surface(0.9), SQUARE)
    thing.lump((tail, 0.0, bumper - 0.03), (0.01, 0.26, 0.06), Surface(0.9), SQUARE)
    return thing


def _cabin(thing: Thing, dice: Dice, kind: str, x: Span, belt: float, paint: Surface, trim: Surface) -> None:
    u = dice.uniform
    _, width, height = thing.size
    rear, screen = x
    front_rake, rear_rake = u(*BODIES[kind].front_rake_m), u(*BODIES[kind].rear_rake_m)
    lean = u(0.06, 0.14) if kind == "van" else u(0.12, 0.22)
    eave = height - (u(0.15, 0.4) if kind == "van" else u(0.09, 0.18))
    half = width / 2 - 0.07
    glass = Surface(dice.scale(0.002, 0.06), u(0.7, 1.0), u(0.1, 0.9))
    thing.block(x, (-half, half), (belt, eave), glass, (0.98, 0.25, 0.02, -1.0), (front_rake, rear_rake, lean))
    roof = (rear + rear_rake - 0.03, screen - front_rake + 0.03)
    span = roof[1] - roof[0]
    crown = (u(0.75, 0.95), u(0.35, 0.6), u(0.1, 0.22), -1.0)
    thing.block(roof, around(2 * (half - lean)), (eave, height), paint, crown, (span * u(0.0, 0.15), 0.0, u(0.05, 0.2)))
    thing.lump((roof[0] + 0.22, 0.0, eave), (0.25, half - lean, 0.06), paint, (1.0, 0.8, 0.3, 0.0))
    middle = roof[1] - min(u(0.6, 0.9), span / 2)
    quarter = u(0.06, 0.22)
    for side in (-1, 1):
        low, high = side * (half - 0.03), side * (half - lean - 0.03)
        thing.limb((roof[1] - 0.12, high, eave), (screen - 0.25, low, belt), (0.08, 0.04), paint)
        thing.limb((middle - 0.05, high, eave), (middle, low, belt), (0.07, 0.04), trim)
        thing.limb((roof[0] + quarter + 0.1, high, eave), (rear + quarter + 0.15, low, belt), (quarter, 0.06), paint)
        thing.lump((middle + 0.05, side * 0.36, belt + 0.05), (0.1, 0.2, u(0.15, 0.3)), trim, BARREL)
    if kind == "van" and dice.chance(0.65):
        thing.block((rear, middle), (-half, half), (belt, eave), paint, SQUARE, (0.0, rear_rake, lean - 0.01))
    elif span > 1.3:
        thing.lump((middle - 0.8, 0.0, belt), (0.12, half - 0.2, u(0.08, 0.25)), trim, BARREL)
    if dice.chance(0.04):
        thing.lump((middle - 0.3, 0.0, height + 0.15), (u(0.1, 0.9), u(0.2, 0.4), 0.13), trim, BARREL)


def truck(dice: Dice) -> Thing:
    """A lorry or a bus."""
    u = dice.uniform
    bus = dice.chance(0.3)
    length, width, height = u(9, 13) if bus else u(5.8, 10), u(2.15, 2.55), u(2.7, 3.7)
    thing = Thing((length, width, height), "truck", on_wheels=True)
    paint, dark = Surface(u(0.1, 0.6), 0.6), Surface(0.1, 0.0, 0.1, 0.15)
    glass = Surface(dice.scale(0.005, 0.05), 0.9, 0.5)
    nose, tail, sides = length / 2, -length / 2, around(width)
    cab = (tail if bus else nose - u(1.6, 2.3), nose)
    belt = u(1.2, 1.7)
    thing.block(cab, sides, (0.35, belt), paint, (0.7, 0.4, 1e-3, 0.0))
    thing.block(cab, sides, (belt, belt + 0.8), glass, inset_m=(u(0.0, 0.5), 0.0, 0.05))
    thing.block((cab[0], nose - 0.3), sides, (belt + 0.8, height if bus else belt + 1.05), paint)
    if not bus:
        bed = u(0.75, 1.15)
        thing.block((tail, cab[0] - 0.15), sides, (bed, height if dice.chance(0.7) else bed + u(0.3, 0.9)), paint)
        thing.block((tail + 0.1, cab[0]), around(width - u(0.2, 1.0)), (0.4, bed), dark)
    for axle in (nose - u(1.0, 2.0), tail + length * u(0.2, 0.3)):
        for side in (-1, 1):
            thing.lump((axle, side * (width / 2 - 0.2), 0.45), (0.45, 0.2, 0.45), dark, WHEEL)
    return thing


def trailer(dice: Dice) -> Thing:
    """A goods trailer or a caravan."""
    u = dice.uniform
    length, width = u(1.8, 4.5), u(1.3, 2.2)
    height = u(0.8, 1.2) if dice.chance(0.5) else u(1.5, 2.7)
    thing = Thing((length + 2, width, height), on_wheels=True)
    surface = Surface(u(0.1, 0.6))
    thing.block(around(length), around(width), (u(0.35, 0.55), height), surface)
    thing.block((length / 2, length / 2 + 1), around(0.15), (0.35, 0.5), surface)
    for side in (-1, 1):
        thing.lump((0.0, side * width / 2, 0.3), (0.3, 0.12, 0.3), Surface(0.08), WHEEL)
    return thing
