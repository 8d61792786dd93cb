"""RapidLiDAR for training on a CPU, where grid_sample would take most of a step.

These kernels read grids whose channels come last, so that a corner is a few whole vectors.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import njit
from torch import Tensor, nn

from edgekit.completion_config import CompletionConfig
from edgekit.models.rapidlidar import DeformableAttention, RapidLiDAR
from edgekit.models.rapidlidar_grids import FeatureExtractor


def fused_model(config: CompletionConfig) -> RapidLiDAR:
    """It has the plain model's parameters and results."""
    model = RapidLiDAR(config)
    model.feature_extractor = _Extractor(config)
    for part in (model.reconstruction, model.refinement):
        if part is not None:
            part.deform_attn_layers = nn.ModuleList(_Attention(config) for _ in part.deform_attn_layers)
    for layer in model.modules():
        if isinstance(layer, nn.GroupNorm):  # PyTorch's channels-last form is ten times slower on narrow grids
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
        elif isinstance(layer, nn.Conv3d):
            layer.padding = (0, *map(int, layer.padding[1:]))
            layer.register_forward_pre_hook(_pad_along_z)
    return model


def _pad_along_z(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """When oneDNN pads a bfloat16 grid of two layers itself, the kernel's gradient is garbage."""
    return F.pad(inputs[0].movedim(1, -1), (0, 0, 0, 0, 0, 0, 1, 1)).movedim(-1, 1)


class _Extractor(FeatureExtractor):
    def forward(self, points: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        grids, maps = super().forward(points)
        return [grid.float() for grid in grids], maps

    @staticmethod
    def interpolate(grid: Tensor, shares: Tensor) -> Tensor:
        cells = (grid if grid.ndim == 5 else grid[:, :, None]).squeeze(0).permute(1, 2, 3, 0)
        at = shares * (shares.new_tensor(cells.shape[2::-1]) - 1)
        return _Read.apply(cells[:, :, :, None], at[:, None, None], at.new_ones(len(at), 1, 1))[:, 0]


class _Attention(DeformableAttention):
    def forward(self, queries: Tensor, tables: Sequence[Tensor], references: Tensor) -> Tensor:
        offsets, weights = self.samples(queries)
        sizes = queries.new_tensor([[table.shape[1], table.shape[0]] for table in tables])
        at = F.pad((references * sizes - 0.5)[:, None, :, None] + offsets, (0, 1))
        values = (self.value_proj(table).unflatten(2, (self.shape[0], -1))[None] for table in tables)
        readings = [_Read.apply(*level) for level in zip(values, at.unbind(2), weights.unbind(2), strict=True)]
        return queries + self.output_proj(sum(readings[1:], readings[0]).flatten(1))


class _Read(torch.autograd.Function):
    """Weighted sums (query, head, channel) of a grid (z, y, x, head, channel), which is zero outside.

    `at` is (query, head, sample, 3): x, y and z in cells. `weights` is (query, head, sample).
    """

    @staticmethod
    def forward(context: Any, grid: Tensor, at: Tensor, weights: Tensor) -> Tensor:
        context.arrays = [tensor.detach().float().contiguous().numpy() for tensor in (grid, at, weights)]
        context.kernels = _kernels(grid.shape[4], min(len(grid), 2))
        sums = torch.zeros(*at.shape[:2], grid.shape[4])
        context.kernels[0](*context.arrays, sums.numpy())
        return sums

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        results = [np.zeros_like(array) for array in context.arrays]
        context.kernels[1](*context.arrays, gradients[0].contiguous().numpy(), *results)
        return tuple(map(torch.from_numpy, results))


@njit(inline="always")
def _axis(at: float, count: int) -> tuple[tuple[Any, Any], tuple[Any, Any], tuple[Any, Any]]:
    """For the cells below and above `at`: their indices, their shares of the reading, and those shares' slopes."""
    low = math.floor(at)
    below, above, part = np.float32(0 <= low < count), np.float32(-1 <= low < count - 1), np.float32(at - low)
    cells = np.uint64(min(max(low, 0), count - 1)), np.uint64(min(max(low + 1, 0), count - 1))
    return cells, (below - below * part, above * part), (-below, above)


@functools.cache
def _kernels(width: int, layers: int) -> tuple[Callable[..., None], Callable[..., None]]:
    """Constant counts of channels, and of layers in a reading, let the inner loops become straight vector code."""
    kernel = njit(cache=True, fastmath={"contract", "reassoc", "nsz"})

    @kernel
    def forward(grid: np.ndarray, at: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
        for n, h, s in np.ndindex(weights.shape):
            (x0, x1), (left, right), _ = _axis(at[n, h, s, 0], grid.shape[2])
            (y0, y1), (near, far), _ = _axis(at[n, h, s, 1], grid.shape[1])
            zs, heights, _ = _axis(at[n, h, s, 2], grid.shape[0])
            for layer in range(layers):
                z, weight = zs[layer], weights[n, h, s] * heights[layer]
                for c in range(width):
                    first = left * grid[z, y0, x0, h, c] + right * grid[z, y0, x1, h, c]
                    second = left * grid[z, y1, x0, h, c] + right * grid[z, y1, x1, h, c]
                    sums[n, h, c] += weight * (near * first + far * second)

    @kernel
    def backward(
        grid: np.ndarray,
        at: np.ndarray,
        weights: np.ndarray,
        d_sums: np.ndarray,
        d_grid: np.ndarray,
        d_at: np.ndarray,
        d_weights: np.ndarray,
    ) -> None:
        for n, h, s in np.ndindex(weights.shape):
            xs, x_shares, x_slopes = _axis(at[n, h, s, 0], grid.shape[2])
            ys, y_shares, y_slopes = _axis(at[n, h, s, 1], grid.shape[1])
            zs, z_shares, z_slopes = _axis(at[n, h, s, 2], grid.shape[0])
            weight = weights[n, h, s]
            d_x = d_y = d_z = d_weight = np.float32(0)
            for k in range(layers):
                for j in range(2):
                    for i in range(2):
                        z, y, x = zs[k], ys[j], xs[i]
                        share, pull = x_shares[i] * y_shares[j] * z_shares[k], np.float32(0)
                        for c in range(width):
                            pull += d_sums[n, h, c] * grid[z, y, x, h, c]
                        for c in range(width):
                            d_grid[z, y, x, h, c] += weight * share * d_sums[n, h, c]
                        d_weight += pull * share
                        d_x += pull * x_slopes[i] * y_shares[j] * z_shares[k]
                        d_y += pull * x_shares[i] * y_slopes[j] * z_shares[k]
                        d_z += pull * x_shares[i] * y_shares[j] * z_slopes[k]
            d_weights[n, h, s] = d_weight
            d_at[n, h, s, 0], d_at[n, h, s, 1], d_at[n, h, s, 2] = weight * d_x, weight * d_y, weight * d_z

    return forward, backward
