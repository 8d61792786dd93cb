"""The Chamfer distance to the map, estimated from random points of both clouds."""

import numpy as np
import torch
from torch import Tensor

from edgekit.completion_config import CompletionConfig

from .examples import Example
from .nearest import Columns

DRAWN_POINTS = 16_000
DRAWN_TARGETS = 24_000
USUAL_GAP_M = 0.5  # from a map to its scan
OUTSIDE_WEIGHT = 0.5


def completion_loss(
    completed: Tensor, example: Example, config: CompletionConfig, rng: np.random.Generator, caution: float = 1.0
) -> Tensor:
    """`completed` is (N, 3), and `caution` weighs its distance to the map against the map's distance to it.

    A scene that its scan nearly covers weighs more, so that long drives do not dominate.
    """
    inputs, reach_m = example.inputs, config.range_m[1]
    targets = example.targets(rng, DRAWN_TARGETS)
    in_box = ((targets > config.min_m) & (targets < config.max_m)).all(axis=1)
    targets = targets[in_box & (np.linalg.norm(targets, axis=1) < reach_m)]

    # How far the output filter is from keeping each point. Those that it drops cover nothing.
    heights = inputs[:, 2]
    low_m, high_m = max(heights.mean() - 2 * heights.std(), config.min_m[2]), min(heights.max(), config.max_m[2])

    def excess_m(points: Tensor) -> Tensor:
        return (points.norm(dim=1) - reach_m).relu() + (points[:, 2] - points[:, 2].clamp(low_m, high_m)).abs()

    drawn = completed[_like(completed, np.sort(rng.integers(len(completed), size=DRAWN_POINTS)))]
    loss = caution * _mean_gap_m(drawn, example.nearest_targets(_array(drawn)))
    loss = loss + OUTSIDE_WEIGHT * excess_m(drawn).mean()
    kept = np.flatnonzero(_array(excess_m(completed.detach())) == 0)
    if not (len(kept) and len(targets)):
        return loss
    rows = kept[Columns(_array(completed)[kept]).nearest(targets)[1]]
    loss = loss + _mean_gap_m(completed.index_select(0, _like(completed, rows)), targets)
    some = targets[::16]
    scan_gap_m = np.linalg.norm(Columns(inputs).nearest(some)[0] - some, axis=1).mean()
    return loss * float(USUAL_GAP_M / (USUAL_GAP_M / 2 + scan_gap_m))


def _mean_gap_m(points: Tensor, partners: np.ndarray) -> Tensor:
    return (points - _like(points, partners)).norm(dim=1).mean()


def _like(tensor: Tensor, array: np.ndarray) -> Tensor:
    return torch.as_tensor(array, device=tensor.device)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()
