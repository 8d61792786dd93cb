"""The ground: a height map with hills, a cambered road, kerbs, banks and rough verges."""

import math

import numpy as np

from .things import Dice, Span

CELL_M = 0.25
HALF_WIDTH_M = 64.0


class Terrain:
    """Covers x from 0 to `length_m`, and repeats beyond. Outside +-HALF_WIDTH_M the edge's height continues."""

    def __init__(self, dice: Dice, length_m: float, kerbs_m: Span, verges_m: Span) -> None:
        rng = np.random.default_rng(dice.getrandbits(64))
        self.length_m = length_m
        x = np.arange(round(length_m / CELL_M) + 1) * CELL_M
        y = np.arange(-HALF_WIDTH_M, HALF_WIDTH_M + CELL_M, CELL_M)

        along = np.zeros_like(x)
        for wavelength_m, grade in ((200, dice.scale(0.002, 0.05)), (70, dice.scale(0.001, 0.015)), (15, 0.003)):
            rate = 2 * math.pi * max(round(length_m / wavelength_m), 1) / length_m
            along += grade / rate * np.sin(rate * x + dice.angle())
        across = dice.gauss(0, 0.012) * y - dice.uniform(0, 0.03) * np.abs(np.clip(y, *kerbs_m) - sum(kerbs_m) / 2)
        off_road = np.zeros_like(y)
        for side, kerb, verge in zip((-1, 1), kerbs_m, verges_m, strict=True):
            across += dice.uniform(0.0, 0.18) * (side * (y - kerb) > 0)
            beyond = np.maximum(side * (y - verge), 0)
            off_road += np.minimum(beyond / 4, 1)
            across += dice.gauss(0, 0.02) * beyond
            if dice.chance(0.25):  # a bank or a ditch
                across += dice.uniform(-1.3, 1.8) * np.minimum(beyond / dice.uniform(1.5, 8), 1)

        def noise(spacing_m: float, sigma_m: float) -> np.ndarray:
            rows, columns = max(round(length_m / spacing_m), 2), round(2 * HALF_WIDTH_M / spacing_m)
            knots = rng.standard_normal((rows + 1, columns + 1), np.float32) * np.float32(sigma_m)
            knots[-1] = knots[0]
            return _stretch(_stretch(knots.T, len(y)).T, len(x))

        bumps = noise(14, dice.scale(0.02, 0.35)) + noise(2.5, dice.scale(0.005, 0.08))
        self.heights = bumps * (off_road + 0.08).astype(np.float32)
        self.heights += along.astype(np.float32)[:, None]
        self.heights += across.astype(np.float32)

    def height(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        u = x % self.length_m / CELL_M
        v = np.clip((y + HALF_WIDTH_M) / CELL_M, 0, self.heights.shape[1] - 1.001)
        i, j = np.minimum(u.astype(int), len(self.heights) - 2), v.astype(int)
        near, far = (self.heights[k, j] * (1 + j - v) + self.heights[k, j + 1] * (v - j) for k in (i, i + 1))
        return near + (far - near) * (u - i)


def _stretch(knots: np.ndarray, count: int) -> np.ndarray:
    """Interpolates the rows of `knots` to `count` rows."""
    at = np.linspace(0, len(knots) - 1.001, count, dtype=np.float32)
    row = at.astype(int)
    return knots[row] + np.diff(knots, axis=0)[row] * (at % 1)[:, None]
