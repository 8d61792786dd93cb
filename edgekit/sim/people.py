"""Pedestrians, cyclists and riderless two-wheelers."""

from .things import BARREL, SQUARE, WHEEL, Dice, Surface, Thing, Vector


def pedestrian(dice: Dice, speed_mps: float) -> Thing:
    u = dice.uniform
    height = u(1.1, 1.5) if dice.chance(0.06) else dice.gauss(1.72, 0.09)
    build = u(0.88, 1.25) * height / 1.72
    step = min(0.12 + 0.15 * speed_mps, 0.42) * u(0.8, 1.15) if speed_mps else 0.0
    size = (0.5 * build + step, 0.62 * build, height)
    thing = Thing(size, "pedestrian", stride_hz=u(0.8, 1.05) if speed_mps else 0.0)
    coat, trousers = _cloth(dice), _cloth(dice)
    hip, shoulder, stoop = 0.5 * height, 0.83 * height, u(-0.02, 0.1)
    _upper_body(thing, dice, (0.0, 0.0, hip - 0.08), (stoop, 0.0, shoulder), build, coat)
    for side in (-1, 1):
        stance, apart = u(-0.08, 0.08), side * u(0.07, 0.16)
        leg_top, foot = (0.0, side * 0.09 * build, hip), (stance, apart, 0.0)
        thing.limb(leg_top, foot, (0.07 * build, 0.065 * build), trousers, swing_m=side * step)
        knee = (stance / 2 + 0.03, (leg_top[1] + apart) / 2, hip / 2)
        thing.limb(leg_top, knee, (0.095 * build, 0.085 * build), trousers, swing_m=side * step / 2)
        bent = dice.chance(0.25)
        hand = (u(0.1, 0.35) if bent else u(-0.05, 0.1), side * u(0.22, 0.3) * build, hip + (0.25 if bent else -0.05))
        thing.limb((stoop, side * 0.2 * build, shoulder), hand, (0.055, 0.05), coat, swing_m=-side * step * 0.5)
    if dice.chance(0.2):  # a long coat or a skirt
        thing.lump((0.0, 0.0, hip - 0.1), (0.17 * build, 0.22 * build, u(0.2, 0.4)), coat, BARREL)
    if dice.chance(0.25):  # a bag
        thing.lump((0.0, dice.sign() * 0.3, u(0.45, 1.0)), (u(0.1, 0.22), 0.08, u(0.1, 0.2)), _cloth(dice), BARREL)
    return thing


def cyclist(dice: Dice) -> Thing:
    u = dice.uniform
    thing = bicycle(dice)
    build, saddle, lean = u(0.9, 1.2), u(0.85, 1.05), u(0.05, 0.45)
    hip, shoulder = (-0.25, 0.0, saddle), (lean - 0.25, 0.0, saddle + (0.6**2 - lean**2) ** 0.5)
    coat, trousers = _cloth(dice), _cloth(dice)
    _upper_body(thing, dice, hip, shoulder, build, coat)
    pedal = u(-1, 1)
    for side in (-1, 1):
        knee = (0.05 + 0.06 * side * pedal, side * 0.16, saddle - 0.24 + 0.12 * side * pedal)
        thing.limb((-0.25, side * 0.1, saddle + 0.06), knee, (0.13, 0.08), trousers)
        foot = (-0.08, side * 0.15, 0.27 + 0.16 * side * pedal)
        thing.limb(knee, foot, (0.07, 0.06), trousers, swing_m=side * 0.15)
        thing.limb((shoulder[0], side * 0.2, shoulder[2]), (0.4, side * 0.27, 1.0), (0.07, 0.05), coat)
    thing.size = (thing.size[0], 0.62 * build, shoulder[2] + 0.28)
    thing.label, thing.stride_hz = "cyclist", u(0.0, 1.3)
    return thing


def bicycle(dice: Dice) -> Thing:
    u = dice.uniform
    radius, axle = u(0.3, 0.36), u(0.5, 0.58)
    thing = Thing((2 * (axle + radius), 0.55, 1.05), on_wheels=True)
    metal, spokes = Surface(dice.scale(0.03, 0.4), 0.3), Surface(dice.scale(0.04, 0.3), 0.0, u(0.35, 0.8))
    for end in (-1, 1):
        thing.lump((end * axle, 0.0, radius), (radius, u(0.025, 0.05), radius), spokes, WHEEL)
    thing.limb((0.38, 0.0, 1.02), (axle, 0.0, radius), (0.035, 0.04), metal)
    thing.limb((-0.25, 0.0, 0.92), (-0.08, 0.0, 0.28), (0.035, 0.035), metal)
    thing.limb((0.4, 0.0, 0.85), (-0.08, 0.0, 0.28), (0.05, 0.03), metal)
    thing.lump((0.38, 0.0, 1.02), (0.04, 0.28, 0.03), metal, SQUARE)
    thing.lump((-0.27, 0.0, 0.92), (0.14, 0.08, 0.04), metal)
    if dice.chance(0.4):  # a basket or panniers
        thing.lump((dice.choice((-0.6, -0.6, 0.6)), 0.0, u(0.6, 0.9)), (0.18, u(0.08, 0.22), 0.13), metal, BARREL)
    return thing


def motorcycle(dice: Dice) -> Thing:
    u = dice.uniform
    thing = Thing((2.1, 0.7, 1.2), on_wheels=True)
    surface = Surface(dice.scale(0.03, 0.4), 0.5, 0.1, 0.05)
    for end in (-1, 1):
        thing.lump((end * 0.7, 0.0, 0.3), (0.3, 0.07, 0.3), surface, WHEEL)
    thing.lump((-0.15, 0.0, 0.58), (u(0.6, 0.85), u(0.17, 0.28), 0.3), surface, BARREL)
    thing.limb((0.4, 0.0, u(1.0, 1.35)), (0.65, 0.0, 0.4), (0.13, u(0.12, 0.3)), surface)
    return thing


def _cloth(dice: Dice) -> Surface:
    return Surface(dice.scale(0.03, 0.6), 0.0, 0.0, 0.015)


def _upper_body(thing: Thing, dice: Dice, hip: Vector, shoulder: Vector, build: float, coat: Surface) -> None:
    top = (shoulder[0], 0.0, shoulder[2] + 0.05)
    thing.limb(top, hip, (dice.uniform(0.12, 0.16) * build, 0.2 * build), coat, (0.95, 0.95, 0.3, 0.0))
    thing.lump((shoulder[0] + 0.03, 0.0, shoulder[2] + 0.16), (0.105, 0.09, 0.13), _cloth(dice))
    if dice.chance(0.2):  # a rucksack
        back = ((hip[0] + shoulder[0]) / 2 - 0.2, 0.0, shoulder[2] - 0.22)
        thing.lump(back, (0.11, 0.16, 0.22), _cloth(dice), BARREL)
