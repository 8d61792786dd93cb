"""One example for each step: a view of a scene, distorted at random."""

import math
from dataclasses import dataclass

import numpy as np

from edgekit.sim.scanner import rotation

from .nearest import Columns
from .scenes import Scene, Source, moved

POOL = 48  # scenes in use at one time
STEPS_PER_SCENE = 20


class Distortion:
    """Mirrors, turns and scales a scene, then curves it sideways and upwards, which the simulated streets never do."""

    def __init__(self, rng: np.random.Generator) -> None:
        yaw = rng.uniform(-math.pi, math.pi) if rng.random() < 0.1 else rng.normal(0, 0.1)
        self._linear = np.eye(4)
        self._linear[:3, :3] = rotation(rng.normal(0, 0.006), rng.normal(0, 0.006), yaw)
        self._linear[:, :2] *= rng.choice((-1, 1), 2) * rng.uniform(0.92, 1.1)
        self._bend_per_m = rng.normal(0, 0.006) * (rng.random() < 0.5)
        self._sag_per_m = rng.normal(0, 2e-4, 2).astype(np.float32)

    def apply(self, points: np.ndarray) -> np.ndarray:
        points = moved(points, self._linear)
        points[:, 1] += self._bend_per_m * points[:, 0] ** 2
        points[:, 2] += points[:, :2] ** 2 @ self._sag_per_m
        return points

    def undo(self, points: np.ndarray) -> np.ndarray:
        points = points.copy()
        points[:, 2] -= points[:, :2] ** 2 @ self._sag_per_m
        points[:, 1] -= self._bend_per_m * points[:, 0] ** 2
        return moved(points, np.linalg.inv(self._linear))


@dataclass(frozen=True)
class Example:
    """Takes and gives points in the model's frame, distorted."""

    inputs: np.ndarray
    map: Columns
    to_map: np.ndarray
    distortion: Distortion

    def targets(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Random points of the map, at any distance."""
        return self._from_map(self.map.points[np.sort(rng.integers(len(self.map.points), size=count))])

    def nearest_targets(self, points: np.ndarray) -> np.ndarray:
        return self._from_map(self.map.nearest(moved(self.distortion.undo(points), self.to_map))[0])

    def _from_map(self, points: np.ndarray) -> np.ndarray:
        return self.distortion.apply(moved(points, np.linalg.inv(self.to_map)))


class Examples:
    """An example depends only on the seed and its step, so a resumed run sees what an unbroken one would."""

    def __init__(self, source: Source, seed: int) -> None:
        self._source, self._seed = source, seed
        self._pool: dict[int, Scene] = {}

    def at(self, step: int, rng: np.random.Generator) -> Example:
        first = step // STEPS_PER_SCENE
        self._pool = {index: scene for index, scene in self._pool.items() if index >= first}
        # The pool starts small, so that a short run does not spend its time filling it.
        index = first + int(rng.integers(min(POOL, step // 8 + 1)))
        if index not in self._pool:
            self._pool[index] = self._source.scene(self._seed, index)
        scene, distortion = self._pool[index], Distortion(rng)
        view = scene.views[rng.integers(len(scene.views))]
        return Example(distortion.apply(view.inputs), scene.map, view.to_map, distortion)
