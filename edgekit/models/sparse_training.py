"""Sparse products and maxima with their gradients, for training on a CPU.

The plain forms store every tap of every voxel, though most are missing. These kernels read only those that exist, and
multiply a tile of rows at a time, so that what they gather stays in cache.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

TILE_ROWS = 768


def sparse_product(rows: Tensor, neighbours: Tensor, weight: Tensor) -> Tensor:
    """take_or_zero(rows, neighbours).flatten(1) @ weight.T"""
    by_tap = weight.T.reshape(neighbours.shape[1], rows.shape[1], -1).contiguous()
    return _Product.apply(rows.contiguous(), by_tap, neighbours.numpy())


def sparse_maximum(rows: Tensor, children: Tensor) -> Tensor:
    """Over each voxel's children, of which it has at least one."""
    return rows.gather(0, torch.from_numpy(_winners(rows.detach().contiguous().numpy(), children.numpy())))


@njit(cache=True)
def _winners(rows: np.ndarray, children: np.ndarray) -> np.ndarray:
    winners, best = np.empty((len(children), rows.shape[1]), np.int64), np.empty(rows.shape[1], rows.dtype)
    for parent in range(len(children)):
        best[:], chosen = -np.inf, winners[parent]
        chosen[:] = children[parent].max()
        for child in children[parent]:
            if child >= 0:
                row = rows[child]
                for c in range(len(row)):
                    chosen[c] = child if row[c] > best[c] else chosen[c]
                    best[c] = max(row[c], best[c])
    return winners


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, neighbours: np.ndarray) -> Tensor:
        context.save_for_backward(rows, weight)
        context.neighbours = neighbours
        return torch.from_numpy(_forward(rows.detach().numpy(), weight.detach().numpy(), neighbours))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        rows, weight = (tensor.detach() for tensor in context.saved_tensors)
        arrays = (tensor.contiguous().numpy() for tensor in (gradients[0], rows, weight.mT))
        of_rows, of_weight = _backward(*arrays, context.neighbours)
        return torch.from_numpy(of_rows), torch.from_numpy(of_weight), None


@njit(cache=True)
def _pairs(neighbours: np.ndarray, first: int, tap: int, sources: np.ndarray, targets: np.ndarray) -> int:
    count = 0
    for row in range(first, min(first + TILE_ROWS, len(neighbours))):
        sources[count], targets[count] = neighbours[row, tap], row
        count += neighbours[row, tap] >= 0
    return count


@njit(cache=True)
def _gather(table: np.ndarray, rows: np.ndarray, count: int, room: np.ndarray) -> np.ndarray:
    for i in range(count):
        source, target = table[rows[i]], room[i]
        for c in range(len(source)):
            target[c] = source[c]
    return room[:count]


@njit(cache=True)
def _add_product(left: np.ndarray, right: np.ndarray, room: np.ndarray, rows: np.ndarray, sums: np.ndarray) -> None:
    np.dot(left, right, room[: len(left)])
    for i in range(len(left)):
        source, target = room[i], sums[rows[i]]
        for c in range(len(source)):
            target[c] += source[c]


@njit(cache=True)
def _forward(rows: np.ndarray, weight: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    taps, inputs, outputs = weight.shape
    result = np.zeros((len(neighbours), outputs), rows.dtype)
    sources, targets = np.empty(TILE_ROWS, np.uint32), np.empty(TILE_ROWS, np.uint32)
    narrow, wide = np.empty((TILE_ROWS, inputs), rows.dtype), np.empty((TILE_ROWS, outputs), rows.dtype)
    for first in range(0, len(neighbours), TILE_ROWS):
        for tap in range(taps):
            count = _pairs(neighbours, first, tap, sources, targets)
            if count:
                _add_product(_gather(rows, sources, count, narrow), weight[tap], wide, targets, result)
    return result


@njit(cache=True)
def _backward(
    gradient: np.ndarray, rows: np.ndarray, transposed: np.ndarray, neighbours: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    taps, outputs, inputs = transposed.shape
    of_rows, of_weight = np.zeros_like(rows), np.zeros((taps, inputs, outputs), rows.dtype)
    narrow, wide = np.empty((TILE_ROWS, inputs), rows.dtype), np.empty((TILE_ROWS, outputs), rows.dtype)
    sources, targets = np.empty(TILE_ROWS, np.uint32), np.empty(TILE_ROWS, np.uint32)
    for first in range(0, len(neighbours), TILE_ROWS):
        for tap in range(taps):
            count = _pairs(neighbours, first, tap, sources, targets)
            if count:
                gathered = _gather(gradient, targets, count, wide)
                of_weight[tap] += np.dot(_gather(rows, sources, count, narrow).T, gathered)
                _add_product(gathered, transposed[tap], narrow, sources, of_rows)
    return of_rows, of_weight
