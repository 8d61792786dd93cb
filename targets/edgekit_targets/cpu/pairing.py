"""Winograd's inner product, which puts a core's separate adders to work: it needs a third fewer multiplications.

a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1, where a0 a1 belongs to a row and b0 b1 to a column. Every other
pair takes the form (a0 - b1)(b0 - a1) + a0 a1 + b0 b1, so that those terms cancel in the sum and cost it no precision.
Inputs and weights are added, so both are first scaled to one size.
"""

import numpy as np
from tvm import tirx

from ..board import Board
from ..expr import Expr
from ..kernel import Buffer, KernelBuilder
from ..tensor import Array

# For the inputs of a row, in turns: the sign of the pair that each is in, or 0 if it is multiplied as usual.
SIGNS = (1, 1, -1, -1, 0, 0)
ROW_PEAK = 4.0  # a usual row then has the size of the weights
MIN_DEPTH, MAX_ZERO_SHARE = 32, 0.2
STEP = 2**-8  # weights that are all multiples of it were not learnt


def may_pair(board: Board, precision: str, weights: Array) -> bool:
    """An output gets rounding errors from all of its row, so it should depend on all of it. Products that select,
    count or keep groups apart stay exact."""
    if not board.separate_adders or precision != "fp32" or weights.shape[2] < MIN_DEPTH:
        return False
    dense = np.count_nonzero(weights != 0) >= (1 - MAX_ZERO_SHARE) * weights.size
    return bool(dense and np.isfinite(weights).all() and np.any(weights[0, 0] != np.round(weights[0, 0] / STEP) * STEP))


def signs_of(depth: int) -> Array:
    """What is left after the last whole turn is not paired."""
    return np.pad(np.tile(SIGNS, depth // len(SIGNS)), (0, depth % len(SIGNS))).astype(np.float32)


def _size(weights: Array, axes: tuple[int, ...]) -> Array:
    return np.sqrt(np.mean(np.square(weights, dtype=np.float64), axes, keepdims=True)).astype(np.float32)


def paired_weights(weights: Array) -> tuple[Array, Array, Array, Array]:
    """From (phases, products, depth, channels): the scaled weights; each column's scale and what its sum starts at;
    and a factor for each input. With those, a large input that has small weights does not drown the others."""
    factors = _size(weights, (0, 1, 3))
    scaled = weights / np.where(factors == 0, 1, factors)
    scales = _size(scaled, (2,))
    scaled /= np.where(scales == 0, 1, scales)
    pairs = weights.shape[2] // 2
    firsts, seconds = (scaled[:, :, i : 2 * pairs : 2] for i in (0, 1))
    starts = -np.einsum("k,pqkc,pqkc->pqc", signs_of(weights.shape[2])[: 2 * pairs : 2], firsts, seconds, dtype=float)
    return scaled, scales / ROW_PEAK, starts[:, :, None].astype(np.float32), factors.ravel()


def with_own_pairs(total: Expr, values: Expr, signs: Expr) -> Expr:
    """Adds what the pairs within a vector of a row take from each of the row's sums. `signs` are of `own_signs`."""
    return values * (tirx.Shuffle([values], [lane ^ 1 for lane in range(values.ty.dtype.lanes)]) * signs) + total


def own_signs(b: KernelBuilder, depth: int) -> Buffer:
    return b.constant(signs_of(depth) * -0.5)  # each pair is met twice
