"""The point encoder for training on a CPU.

PyTorch would store every channel of every point. Only the point that wins a cell's maximum gets a gradient, so
these kernels keep just the winners, which takes a fraction of the time.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn

from edgekit.models.centerpoint import Trunk
from edgekit.models.sparse import Maps

STATISTICS_ROWS = 10_000


def trunk_image(trunk: Trunk, inputs: Maps, scale: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """What `trunk.image` gives in training mode, for the features divided by `scale`."""
    features, cells = inputs["features"], inputs["cells"]
    if trunk.second_encoder:  # every point feeds it, not only the winners
        return trunk.image({**inputs, "features": features / scale}, shape).to(dtype)
    if not trunk.encoder:
        rows = features / scale
    elif trunk.voxels:
        rows = _encode(trunk.encoder, features, scale, inputs["point_voxels"].numpy(), len(inputs["neighbours_0"]))
    else:
        pillars, occupied = _number_pillars(cells.numpy(), math.prod(shape))
        rows, cells = _encode(trunk.encoder, features, scale, pillars, len(occupied)), torch.from_numpy(occupied)
    rows = (trunk.voxels(rows, inputs) if trunk.voxels else rows).to(dtype)
    grid = rows.new_zeros(math.prod(shape), rows.shape[1]).index_copy_(0, cells.long(), rows)
    return grid.reshape(*shape, -1).permute(0, 3, 1, 2)


def _encode(encoder: nn.Sequential, rows: Tensor, scale: Tensor, slots: np.ndarray, count: int) -> Tensor:
    """The maximum of each slot's encoded rows. No slot may be empty."""
    linear, norm = encoder[0], encoder[1]
    assert isinstance(linear, nn.Linear) and isinstance(norm, nn.BatchNorm1d)
    assert norm.running_mean is not None and norm.running_var is not None and norm.momentum is not None
    # The batch statistics of a linear layer's output follow from those of its input.
    some, weight = rows[:: len(rows) // STATISTICS_ROWS + 1], linear.weight / scale
    mean = weight @ some.mean(dim=0)
    variance = ((weight @ torch.atleast_2d(some.T.cov(correction=0))) * weight).sum(dim=1)
    with torch.no_grad():
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance, norm.momentum)
    gain = norm.weight * torch.rsqrt(variance + norm.eps)
    best = _PillarMax.apply((weight * gain[:, None]).T.contiguous(), rows, slots, count)
    return torch.relu(best + (norm.bias - gain * mean))


class _PillarMax(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weight: Tensor, rows: Tensor, pillars: np.ndarray, count: int) -> Tensor:
        best = np.full((count, weight.shape[1]), -np.inf, np.float32)
        context.rows, context.winners = rows.numpy(), np.zeros(best.shape, np.int32)
        _forward(weight.detach().numpy(), context.rows, pillars, best, context.winners)
        return torch.from_numpy(best)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        return torch.from_numpy(_backward(gradients[0].numpy(), context.rows, context.winners)).T, None, None, None


@njit(cache=True)
def _number_pillars(cells: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each point's pillar, and each pillar's cell."""
    numbers = np.zeros(count, np.int32)
    numbers[cells] = 1
    occupied = np.flatnonzero(numbers)
    numbers[occupied] = np.arange(len(occupied))
    return numbers[cells], occupied


@njit(cache=True, fastmath={"contract"})
def _forward(weight: np.ndarray, rows: np.ndarray, pillars: np.ndarray, best: np.ndarray, winners: np.ndarray) -> None:
    block = 256
    for start in range(0, len(rows), block):
        values = rows[start : start + block] @ weight
        for i in range(len(values)):
            pillar, point = np.uint64(pillars[start + i]), np.int32(start + i)
            for c in range(values.shape[1]):
                better = values[i, c] > best[pillar, c]
                best[pillar, c] = values[i, c] if better else best[pillar, c]
                winners[pillar, c] = point if better else winners[pillar, c]


@njit(cache=True, fastmath={"contract"})
def _backward(gradient: np.ndarray, rows: np.ndarray, winners: np.ndarray) -> np.ndarray:
    result = np.zeros((winners.shape[1], rows.shape[1]), np.float32)
    for pillar in range(len(winners)):
        for c in range(winners.shape[1]):
            point, g = np.uint64(winners[pillar, c]), gradient[pillar, c]
            for k in range(rows.shape[1]):
                result[c, k] += g * rows[point, k]
    return result
