"""A labelled cloud in the detector's frame, and random augmented crops of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numba import njit

from edgekit.detector_config import DetectorConfig

# Columns of a cloud, and of a table of objects.
INTENSITY, AGE, DEVIATION = 3, 4, 5
CENTER, SIZE, YAW, VELOCITY, CLASS, CERTAINTY = slice(0, 3), slice(3, 6), 6, slice(7, 9), 9, 10
IGNORED = -1  # the class of an object that is neither to be found nor background

TILE_M = 4.0
Coverage = Callable[[np.ndarray], np.ndarray]  # says which of (N, 3) positions lie in the labelled region


@dataclass(frozen=True)
class Crop:
    cloud: np.ndarray  # may reach beyond the crop
    objects: np.ndarray
    corner_m: np.ndarray  # lowest x and y
    ground_z_m: float
    covers: Coverage | None


class Sample:
    """Points are kept sorted into tiles, so that a crop reads only those near it."""

    def __init__(
        self, cloud: np.ndarray, objects: np.ndarray, config: DetectorConfig, covers: Coverage | None = None
    ) -> None:
        reach_m = max(abs(config.range_m[i]) for i in (0, 1, 3, 4))
        self.objects, self.covers, self._ground_z_m = objects, covers, config.ground_z_m
        self._tiles = 2 * math.ceil(reach_m / TILE_M) + 2
        self.cloud, self._starts = _sort_into_tiles(cloud, self._tiles)
        seen = (count_points(self.cloud[::8], objects)[0] > 0) & (np.abs(objects[:, :2]) < reach_m).all(axis=1)
        self._sights = objects[seen & (objects[:, CLASS] != IGNORED)]
        # Far things have few points, so weighting by range spreads the crops over the scene.
        spots = cloud[:: max(len(cloud) // 1000, 1), :3]
        keep = (np.abs(spots[:, :2]) < reach_m).all(axis=1) & (covers(spots) if covers else True)
        self._spots = spots[keep, :2]
        weights = (np.hypot(*self._spots.T) + 1) ** 1.5 * np.where(spots[keep, 2] > config.ground_z_m + 0.4, 1.0, 0.3)
        self._spot_shares = np.cumsum(weights) / weights.sum()

    def crop(self, rng: np.random.Generator, side_m: float) -> Crop:
        focus = self._focus(rng) + rng.uniform(-0.35, 0.35, 2) * side_m
        yaw = rng.uniform(-math.pi, math.pi) if rng.random() < 0.65 else rng.normal(0, 0.1) + math.pi * rng.integers(2)
        cos, sin, mirror, scale = math.cos(yaw), math.sin(yaw), 2 * rng.integers(2) - 1, rng.uniform(0.95, 1.05)
        lean_x, lean_y = rng.normal(0, 0.012, 2)
        linear = scale * np.array([[cos, -sin * mirror, 0], [sin, cos * mirror, 0], [lean_x, lean_y, 1]])
        lift_m = rng.normal(0, 0.2) - linear[2, :2] @ focus / 2
        middle = linear[:2, :2] @ focus

        single_scan = rng.random() < 0.3
        oldest_s = 0.0 if single_scan else rng.uniform(0.05, 0.9) if rng.random() < 0.15 else math.inf
        kept = rng.uniform(0.3, 1.0) if rng.random() < 0.15 else 1.0
        reach = side_m / 2 / scale * (abs(cos) + abs(sin))
        bounds = np.clip(
            np.array([focus - reach, focus + reach]) // TILE_M + self._tiles // 2, 0, self._tiles - 1
        ).astype(int)
        rows = np.arange(bounds[0, 0], bounds[1, 0] + 1)[:, None] * self._tiles
        runs = self._starts[rows + bounds[:, 1] + [0, 1]]
        motion = np.c_[linear, [-middle[0], -middle[1], lift_m]].astype(np.float32)
        cloud = _gather(self.cloud, runs, motion, side_m / 2, oldest_s, kept, middle.astype(np.float32))
        if single_scan:
            cloud[:, DEVIATION] = 0

        objects = self.objects[(np.abs(self.objects[:, :2] - focus) < reach + 3).all(axis=1)]
        objects[:, CENTER] = objects[:, CENTER] @ linear.T + (0, 0, lift_m)
        objects[:, SIZE] *= scale
        objects[:, YAW] = objects[:, YAW] * mirror + yaw
        # One scan shows no motion, and zero is the honest answer then.
        objects[:, VELOCITY] = objects[:, VELOCITY] @ linear[:2, :2].T if cloud[:, AGE].any() else 0.0

        covers = self.covers
        moved = covers and (lambda xyz: covers((xyz - (0, 0, lift_m)) @ np.linalg.inv(linear).T))
        return Crop(cloud, objects, middle - side_m / 2, self._ground_z_m, moved)

    def _focus(self, rng: np.random.Generator) -> np.ndarray:
        """Half the crops go to an object, each class alike often; the rest go to anything."""
        if len(self._sights) and rng.random() < 0.5:
            classes = np.unique(self._sights[:, CLASS])
            sights = self._sights[self._sights[:, CLASS] == classes[rng.integers(len(classes))]]
            return sights[rng.integers(len(sights)), :2]
        if len(self._spots):
            return self._spots[np.searchsorted(self._spot_shares[:-1], rng.random())]
        return np.zeros(2)


@njit(cache=True)
def _sort_into_tiles(cloud: np.ndarray, tiles: int) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort. Points beyond the tiles are dropped."""
    keys, starts = np.full(len(cloud), -1, np.int32), np.zeros(tiles * tiles + 2, np.int64)
    for i in range(len(cloud)):
        row, column = cloud[i, 0] / TILE_M + tiles // 2, cloud[i, 1] / TILE_M + tiles // 2
        if 0 <= row < tiles and 0 <= column < tiles:
            keys[i] = int(row) * tiles + int(column)
            starts[keys[i] + 2] += 1
    starts = np.cumsum(starts)
    result = np.empty((starts[-1], cloud.shape[1]), np.float32)
    for i in range(len(cloud)):
        if keys[i] >= 0:
            for k in range(cloud.shape[1]):
                result[starts[keys[i] + 1], k] = cloud[i, k]
            starts[keys[i] + 1] += 1
    return result, starts[:-1]


@njit(cache=True)
def _gather(
    cloud: np.ndarray, runs: np.ndarray, m: np.ndarray, half_m: float, oldest_s: float, kept: float, middle: np.ndarray
) -> np.ndarray:
    """The points of `runs` that the 3x4 motion `m` takes to within `half_m` of the origin, put back at `middle`."""
    result, count = np.empty((cloud.shape[1], (runs[:, 1] - runs[:, 0]).sum()), np.float32), 0
    for run in range(len(runs)):
        for i in range(runs[run, 0], runs[run, 1]):
            px, py, pz = cloud[i, 0], cloud[i, 1], cloud[i, 2]
            x, y = m[0, 0] * px + m[0, 1] * py + m[0, 3], m[1, 0] * px + m[1, 1] * py + m[1, 3]
            result[0, count], result[1, count] = x + middle[0], y + middle[1]
            result[2, count] = m[2, 0] * px + m[2, 1] * py + m[2, 2] * pz + m[2, 3]
            for k in (INTENSITY, AGE, DEVIATION):
                result[k, count] = cloud[i, k]
            lottery = (i * i * 2654435761 >> 16 & 1023) / 1024
            count += (abs(x) < half_m) & (abs(y) < half_m) & (cloud[i, AGE] <= oldest_s) & (lottery < kept)
    return result[:, :count].T


@njit(cache=True)
def count_points(cloud: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """Two rows: the points in each box, and those of the newest scan among them.

    It leaves out a box's lowest 15 cm, where the ground may be.
    """
    counts = np.zeros((2, len(objects)), np.int64)
    xs, ys, zs, ages = cloud[:, 0].copy(), cloud[:, 1].copy(), cloud[:, 2].copy(), cloud[:, AGE].copy()
    for k in range(len(objects)):
        x, y, z, length, width, height, yaw = objects[k, :7].astype(np.float32)
        cos, sin, margin, half = np.cos(yaw), np.sin(yaw), np.float32(0.1), np.float32(0.5)
        count, newest = 0, 0
        for i in range(len(xs)):
            dx, dy = xs[i] - x, ys[i] - y
            along, across, up = abs(cos * dx + sin * dy), abs(cos * dy - sin * dx), abs(zs[i] - z - margin)
            inside = (
                (along < half * length + margin) & (across < half * width + margin) & (up < half * (height - margin))
            )
            count, newest = count + inside, newest + (inside & (ages[i] == 0))
        counts[0, k], counts[1, k] = count, newest
    return counts
