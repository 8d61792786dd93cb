"""Batches of crops, as pillars and targets."""

import math
from dataclasses import dataclass

import numpy as np

from edgekit.config import DetectorConfig
from edgekit_runtime.stages import pillars

from .samples import Sample
from .sources import Source
from .targets import Targets, make_targets

CROPS = 12
CROP_M = 19.2
POOL = 128  # samples in use at one time
STEPS_PER_SAMPLE = 10


@dataclass(frozen=True)
class Batch:
    features: np.ndarray  # a row for each point
    cells: np.ndarray  # of each point, in `shape` flattened
    shape: tuple[int, int, int]  # crops, rows, columns
    targets: Targets  # with a leading crop axis on the maps, and cells counted across the crops


class Batches:
    """A batch depends only on the seed and its step, so a resumed run sees what an unbroken one would."""

    def __init__(self, source: Source, config: DetectorConfig, seed: int) -> None:
        self._source, self._config, self._seed = source, config, seed
        self._pool: dict[int, Sample] = {}
        stride = math.prod(stage.stride for stage in config.stages)
        self._side = max(round(CROP_M / config.cell_m / stride), 2) * stride

    def at(self, step: int) -> Batch:
        config, side = self._config, self._side
        rng, first = np.random.default_rng((self._seed, step)), step // STEPS_PER_SAMPLE
        self._pool = {index: sample for index, sample in self._pool.items() if index >= first}
        grid, head_side = config.grid_settings(), side // config.head_stride
        grid.update(rows=side, columns=side)
        features, cells, targets = [], [], []
        # The pool starts small, so that a short run does not spend its time filling it.
        for place, index in enumerate(rng.integers(first, first + min(POOL, step + 2), CROPS).tolist()):
            if index not in self._pool:
                self._pool[index] = self._source.sample(self._seed, index)
            crop = self._pool[index].crop(rng, side * config.cell_m)
            grid["min_m"][:2], grid["max_m"][:2] = crop.corner_m, crop.corner_m + side * config.cell_m
            rows, at = pillars(crop.cloud, grid)
            features.append(rows)
            cells.append(at + place * side**2)
            targets.append(make_targets(crop, len(config.classes), head_side, config.cell_m * config.head_stride))
        joined = Targets(
            heat=np.stack([t.heat for t in targets]),
            heat_weight=np.stack([t.heat_weight for t in targets]),
            cells=np.concatenate([t.cells + place * head_side**2 for place, t in enumerate(targets)]),
            offsets=np.concatenate([t.offsets for t in targets]),
            objects=np.concatenate([t.objects for t in targets]),
            weights=np.concatenate([t.weights for t in targets]),
        )
        return Batch(np.concatenate(features), np.concatenate(cells), (CROPS, side, side), joined)
