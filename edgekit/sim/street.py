"""Lays out a random street along x: lanes, parked cars, pavements and the plots behind them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from . import scenery
from .people import cyclist, pedestrian
from .terrain import HALF_WIDTH_M, Terrain
from .things import Dice, Span, Thing
from .vehicles import car, trailer, truck

PLAN_CELL_M = 0.5
UNBOUNDED_M = 1e9
TURN_M = 20.0  # paths up to this long are curved


class Placement(NamedTuple):
    x: float
    y: float
    yaw: float
    speed_mps: float
    reach_m: float  # it slows to a halt within this distance
    phase: float  # of its stride
    bend_per_m: float  # curvature of its path


class Street:
    """The sensor's vehicle starts at the origin and drives along +x. The street repeats after `length_m`."""

    def __init__(self, dice: Dice, length_m: float, ego_speed_mps: float) -> None:
        self.things: list[Thing] = []
        self.placements: list[Placement] = []
        self._dice, self._length_m = dice, length_m
        self._taken = np.zeros((round(length_m / PLAN_CELL_M), round(2 * HALF_WIDTH_M / PLAN_CELL_M)), bool)
        self._clutter, self._crowd = dice.scale(0.5, 2.5), dice.scale(0.3, 2.5)
        self._rural = dice.chance(0.2)

        lane = dice.uniform(2.8, 3.7)
        lanes = (dice.choice((0, 0, 0, 1, 2)), dice.choice((0, 1, 1, 1, 2, 3)))  # to the right and to the left
        self._traffic(0.0, 0.0, ego_speed_mps, (dice.uniform(6, 25), length_m - dice.uniform(9, 25)))
        oncoming = dice.sign() if dice.chance(0.3) else 1
        kerbs, verges = [], []
        for side, count in zip((-1, 1), lanes, strict=True):
            for i in range(1, count + 1):
                speed = dice.uniform(1, 17) * dice.chance(0.75)
                self._traffic(side * i * lane, math.pi * (side == oncoming), speed, (0.0, length_m - 8))
            kerb, verge = self._roadside(side, (count + 0.5) * lane)
            kerbs.append(side * kerb)
            verges.append(side * verge)
        self.terrain = Terrain(dice, length_m, (kerbs[0], kerbs[1]), (verges[0], verges[1]))

    def add(
        self, thing: Thing, x: float, y: float, yaw: float, speed_mps: float = 0.0, reach_m: float = UNBOUNDED_M
    ) -> None:
        self._footprint(thing, x, y, yaw)[:] = True
        self.things.append(thing)
        bend = self._dice.gauss(0, 0.08) if reach_m <= TURN_M else 0.0
        self.placements.append(Placement(x, y, yaw, speed_mps, reach_m, self._dice.angle(), bend))

    def _add_if_free(
        self, thing: Thing, x: float, y: float, yaw: float, speed_mps: float = 0.0, reach_m: float = UNBOUNDED_M
    ) -> None:
        if not self._footprint(thing, x, y, yaw).any():
            self.add(thing, x, y, yaw, speed_mps, reach_m)

    def _footprint(self, thing: Thing, x: float, y: float, yaw: float) -> np.ndarray:
        cos, sin = abs(math.cos(yaw)), abs(math.sin(yaw))
        length, width, _ = thing.size
        cells = []
        for middle, extent in ((x, cos * length + sin * width), (y + HALF_WIDTH_M, sin * length + cos * width)):
            first = max(round((middle - extent / 2) / PLAN_CELL_M), 0)
            cells.append(slice(first, max(round((middle + extent / 2) / PLAN_CELL_M), first + 1)))
        return self._taken[cells[0], cells[1]]

    def _vehicle(self) -> Thing:
        return truck(self._dice) if self._dice.chance(0.05) else car(self._dice)

    def _times(self, mean: float) -> range:
        return range(int(mean * self._dice.uniform(0.5, 1.5) + self._dice.random()))

    def _queue(self, span: Span, gap_m: float) -> Iterator[tuple[Thing, float]]:
        """Vehicles one behind the other, with the middle of each."""
        at = span[0]
        while at + (vehicle := self._vehicle()).size[0] < span[1]:
            yield vehicle, at + vehicle.size[0] / 2
            at += vehicle.size[0] + 0.4 + self._dice.expovariate(1 / gap_m)

    def _traffic(self, y: float, yaw: float, speed_mps: float, span: Span) -> None:
        dice = self._dice
        for vehicle, x in self._queue(span, dice.scale(5, 120) + speed_mps):
            self.add(vehicle, x, y + dice.gauss(0, 0.2), yaw + dice.gauss(0, 0.03) * (speed_mps == 0), speed_mps)

    def _roadside(self, side: int, edge: float) -> Span:
        """Fills one side, from the lanes' `edge` outwards. Returns the distances of the kerb and the verge."""
        dice = self._dice
        track = dice.uniform(0.6, 1.6)
        speed, yaw = dice.uniform(2, 8), math.pi * dice.chance(0.5 + 0.4 * side)
        cycle_track = dice.chance(0.55)
        for _ in self._times(self._length_m / 70 * self._crowd * cycle_track):
            at = dice.uniform(0, self._length_m)
            self._add_if_free(cyclist(dice), at, side * (edge + track / 2), yaw, speed * dice.uniform(0.9, 1.1))
        edge += track * cycle_track
        parking = dice.choices((0.0, 2.1, 5.0), (5.0 if self._rural else 0.25, 0.6, 0.15))[0]
        kerb = edge + parking
        verge = kerb + dice.scale(1.0, 6.0)
        start = 0.0
        while (left := self._length_m - start) > 0:
            x = (start, start + (dice.uniform(10, 32) if left > 42 else left))
            start = x[1]
            if dice.chance(0.13):
                self._side_street(side, x, edge)
                continue
            if parking and dice.chance(0.7):
                self._park(x, side * (edge + parking / 2), parallel=parking < 3)
            elif dice.chance(0.65):
                self._border(x, side * (edge + dice.uniform(1.0, 1.8)))
            if parking:
                self._scatter(scenery.YARD, x, (side * (edge + 1), side * kerb), 0.5)
            self._plot(side, x, verge)
            self._pavement(x, (side * kerb, side * verge))
        return kerb if dice.chance(0.8) else edge, verge

    def _park(self, x: Span, y: float, parallel: bool) -> None:
        dice = self._dice
        if parallel:
            yaw = math.pi * (y > 0)
            for vehicle, at in self._queue(x, dice.scale(0.3, 5)):
                thing = trailer(dice) if dice.chance(0.02) and vehicle.size[0] > 4.5 else vehicle
                self.add(thing, at, y + dice.gauss(0, 0.22), yaw + dice.gauss(0, 0.05) + math.pi * dice.chance(0.2))
            return
        yaw = math.pi / 2 + dice.uniform(-0.8, 0.8) * dice.chance(0.35)
        pitch, fill = dice.uniform(2.3, 3.0) / math.sin(yaw), dice.uniform(0.3, 1.0)
        for at in np.arange(x[0] + 1.5, x[1] - 1.5, pitch).tolist():
            if dice.chance(fill):
                turn = dice.gauss(0, 0.04) + math.pi * dice.chance(0.5)
                self.add(car(dice), at + dice.gauss(0, 0.1), y + dice.gauss(0, 0.3), yaw + turn)

    def _border(self, x: Span, y: float) -> None:
        """Planting or barriers just where parked cars would be."""
        dice, at = self._dice, x[0]
        make = dice.choice((scenery.hedge, scenery.hedge, scenery.thicket, scenery.berm, scenery.fence))
        while at + (length := dice.scale(2.5, 20)) < x[1] + 3:
            self.add(make(dice, length), at + length / 2, y + dice.gauss(0, 0.15), dice.gauss(0, 0.02))
            at += length + dice.scale(0.2, 4)

    def _pavement(self, x: Span, y: Span) -> None:
        dice, length = self._dice, x[1] - x[0]
        self._people(x, y, length / 22 * self._crowd, along=0.75)
        if dice.chance(0.15):  # a row of like things along the kerb
            thing = scenery.pick(dice, scenery.FURNITURE)
            yaw = dice.choice((0.0, math.pi / 2))
            for at in np.arange(x[0], x[1], dice.scale(1.0, 8.0)).tolist()[:10]:
                self._add_if_free(thing, at, y[0] + math.copysign(0.5, y[0]), yaw)
        self._scatter(scenery.GREENERY if self._rural else scenery.FURNITURE, x, y, length / 6)

    def _people(self, x: Span, y: Span, groups: float, along: float) -> None:
        dice = self._dice
        for _ in self._times(groups):
            at_x, at_y = dice.uniform(*x), dice.uniform(*y)
            straight = dice.chance(along)
            yaw = math.pi * dice.chance(0.5) if straight else dice.angle()
            reach = UNBOUNDED_M if straight else 8.0
            if dice.chance(0.1):
                self._add_if_free(cyclist(dice), at_x, at_y, yaw, dice.uniform(1, 6) * dice.chance(0.8), 2 * reach)
                continue
            speed = dice.uniform(0.6, 1.9) * dice.chance(0.7)
            for _ in range(dice.choice((1, 1, 1, 2, 2, 3))):
                self._add_if_free(pedestrian(dice, speed), at_x, at_y, yaw if speed else dice.angle(), speed, reach)
                at_x, at_y = at_x + dice.uniform(-0.9, 0.9), at_y + math.copysign(dice.uniform(0.5, 0.9), at_y)

    def _scatter(self, mix: scenery.Mix, x: Span, y: Span, count: float) -> None:
        dice = self._dice
        for _ in self._times(count * self._clutter):
            yaw = dice.angle() if dice.chance(0.4) else dice.choice((0.0, math.pi / 2))
            self._add_if_free(scenery.pick(dice, mix), dice.uniform(*x), dice.uniform(*y), yaw)

    def _boundary(self, x: float, y: float, length: float, yaw: float) -> None:
        make = self._dice.choice((scenery.hedge, scenery.thicket, scenery.fence, scenery.fence, scenery.fence))
        self.add(make(self._dice, length), x, y, yaw)

    def _house(self, side: int, x: Span, front: float, askew: bool) -> None:
        dice = self._dice
        depth = dice.uniform(6, 14)
        house = scenery.building(dice, x[1] - x[0], depth)
        self.add(house, sum(x) / 2, side * (front + depth / 2), dice.gauss(0, 0.15) * askew)

    def _side_street(self, side: int, x: Span, edge: float) -> None:
        dice, middle = self._dice, sum(x) / 2
        if dice.chance(0.7):  # turning in or out
            heading = side * dice.uniform(0, math.pi)
            self.add(car(dice), middle, side * (edge + 1.5), heading, dice.uniform(1, 9), TURN_M)
        for offset in (-3.9, -1.6, 1.6, 3.9):
            driving = abs(offset) < 3
            speed = dice.uniform(2, 12) * (driving and dice.chance(0.6))
            yaw = math.copysign(math.pi / 2, offset)
            start = edge + dice.uniform(1, 15) + TURN_M / 2 * (speed > 0 > yaw * side)
            for vehicle, y in self._queue((start, 50), dice.scale(8, 60) if driving else dice.scale(1, 40)):
                reach = TURN_M + 1 if yaw * side < 0 else 60.0
                self._add_if_free(vehicle, middle + offset, side * y, yaw + dice.gauss(0, 0.04), speed, reach)
        self._people(x, (side * edge, side * (edge + 5)), self._crowd, along=0.4)
        for strip in ((x[0], middle - 5), (middle + 5, x[1])):
            self._scatter(scenery.FURNITURE, strip, (side * (edge + 2), side * 45), 5)

    def _plot(self, side: int, x: Span, verge: float) -> None:
        dice, length, middle = self._dice, x[1] - x[0], sum(x) / 2
        kinds = ("terrace", "garden", "car park", "green", "yard", "square")
        kind = dice.choices(kinds, (24, 28, 17, 200 if self._rural else 12, 11, 8))[0]
        if kind == "terrace":
            self._house(side, x, verge + dice.uniform(0.0, 1.5), askew=False)
            return
        depth = dice.uniform(4, 12) if kind == "garden" else dice.uniform(10, 34)
        y = (side * (verge + 0.5), side * (verge + depth))
        area = length * depth
        if dice.chance(0.8 if kind == "garden" else 0.35):
            self._boundary(middle - 1.5, side * (verge + 0.5), length - 3, 0.0)
        if dice.chance(0.3):
            self._boundary(x[0], sum(y) / 2, depth, math.pi / 2)
        if dice.chance(0.3 if kind == "green" else 0.75):
            self._house(side, (x[0] + dice.uniform(0, 3), x[1] - dice.uniform(0, 3)), verge + depth, askew=True)
        if kind == "car park":
            row = verge + dice.uniform(3.3, 5)
            while row < verge + depth - 2.5:
                self._park(x, side * row, parallel=dice.chance(0.15))
                row += dice.choice((5.4, 11.0))
        elif kind != "green":
            for _ in self._times(0.7 + area / 400):
                yaw = dice.sign() * math.pi / 2 if dice.chance(0.5) else dice.angle()
                speed = dice.uniform(1, 7) * (kind == "square")
                self._add_if_free(self._vehicle(), dice.uniform(*x), dice.uniform(*y), yaw, speed, TURN_M)
        self._people(x, y, area / (90 if kind == "square" else 700) * self._crowd, along=0.0)
        mix, spacing_m2 = {
            "garden": (scenery.GREENERY, 25),
            "car park": (scenery.FURNITURE, 120),
            "green": (scenery.GREENERY, 30),
            "yard": (scenery.YARD, 35),
            "square": (scenery.FURNITURE, 50),
        }[kind]
        self._scatter(mix, x, y, area / spacing_m2)
        self._scatter(scenery.YARD, x, y, 1)
