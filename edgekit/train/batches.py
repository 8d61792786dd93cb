"""Batches of crops, as the trunk's inputs and targets."""

from dataclasses import dataclass

import numpy as np

from edgekit.compile.front_end import FrontEnd
from edgekit.detector_config import DetectorConfig

from .samples import Sample
from .sources import Source
from .targets import Targets, make_targets

CROPS = 12
CROP_M = 19.2
POOL = 128  # samples in use at one time
STEPS_PER_SAMPLE = 10


@dataclass(frozen=True)
class Batch:
    inputs: dict[str, np.ndarray]  # `cells` index `shape`, flattened
    shape: tuple[int, int, int]  # crops, and the rows and columns of each one's image
    targets: Targets  # with a leading crop axis on the maps, and cells counted across the crops


class Batches:
    """A batch depends only on the seed and its step, so a resumed run sees what an unbroken one would."""

    def __init__(self, source: Source, config: DetectorConfig, max_points: int, seed: int) -> None:
        self._source, self._config, self._seed = source, config, seed
        self._pool: dict[int, Sample] = {}
        self._side = max(round(CROP_M / config.cell_m / config.total_stride), 2) * config.total_stride
        side_m, (low_m, high_m) = self._side * config.cell_m, config.range_m[2::3]
        cropped = config.model_copy(update={"range_m": (0.0, 0.0, low_m, side_m, side_m, high_m)})
        self._front_end = FrontEnd(cropped, max_points)

    def at(self, step: int) -> Batch:
        config, side = self._config, self._side
        rng, first = np.random.default_rng((self._seed, step)), step // STEPS_PER_SAMPLE
        self._pool = {index: sample for index, sample in self._pool.items() if index >= first}
        image_side, head_side, crops = side // config.image_stride, side // config.head_stride, []
        # The pool starts small, so that a short run does not spend its time filling it.
        for index in rng.integers(first, first + min(POOL, step + 2), CROPS).tolist():
            if index not in self._pool:
                self._pool[index] = self._source.sample(self._seed, index)
            crops.append(self._pool[index].crop(rng, side * config.cell_m))
        inputs = self._front_end.batch([crop.cloud for crop in crops], [crop.corner_m.tolist() for crop in crops])
        targets = [make_targets(c, len(config.classes), head_side, config.cell_m * config.head_stride) for c in crops]
        joined = Targets(
            heat=np.stack([t.heat for t in targets]),
            heat_weight=np.stack([t.heat_weight for t in targets]),
            cells=np.concatenate([t.cells + place * head_side**2 for place, t in enumerate(targets)]),
            offsets=np.concatenate([t.offsets for t in targets]),
            objects=np.concatenate([t.objects for t in targets]),
            weights=np.concatenate([t.weights for t in targets]),
        )
        return Batch(inputs, (CROPS, image_side, image_side), joined)
