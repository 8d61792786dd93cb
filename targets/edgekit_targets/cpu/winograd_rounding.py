"""Rounds a Winograd convolution's weights to integers so that their errors cancel in its outputs.

Each output sums many products, whose inputs come from the same few pixels. So what one product's weight loses to
rounding can be made up by those that are not rounded yet. This is nearest-plane rounding, and needs no data.
"""

import numpy as np

from ..tensor import Array
from .winograd_math import Transforms

NEIGHBOUR_CORRELATION = (
    0.4  # of a feature map's pixels, about their mean, which is taken to be as large as their spread
)


def _error_costs(y: Transforms, x: Transforms) -> Array:
    """(products, products): errors e in one filter add e @ this @ e to the variance of a tile's outputs."""

    def between_products(correlation: float) -> Array:
        def along(axis: Transforms) -> Array:
            pixels = np.arange(axis.inputs.shape[1])
            inputs = axis.inputs @ correlation ** abs(pixels[:, None] - pixels) @ axis.inputs.T
            return (axis.outputs.T @ axis.outputs) * inputs

        return np.kron(along(y), along(x))

    return between_products(NEIGHBOUR_CORRELATION) + between_products(1.0)


@np.errstate(invalid="ignore", over="ignore")  # weights that are not finite reach the output as NaN
def rounded_together(weights: Array, y: Transforms, x: Transforms, limit: float) -> Array:
    """From (products, depth, channels): whole multiples of each column's peak / limit. The peaks stay as they are."""
    peaks = np.abs(weights).max(axis=1, keepdims=True)
    steps, costs = np.maximum(peaks, 1e-30) / limit, _error_costs(y, x)
    order = np.argsort(-costs.diagonal() * np.square(steps, dtype=np.float64).mean(axis=(1, 2)))  # the dearest first
    spread = np.linalg.cholesky(np.linalg.inv(costs[order][:, order])).T
    shares = (spread / spread.diagonal()[:, None]).astype(np.float32)
    result, errors = np.empty_like(weights), np.zeros_like(weights)
    for turn, product in enumerate(order):
        wanted = weights[product] - np.tensordot(shares[:turn, turn], errors[:turn], 1)
        nearest = np.clip(np.rint(wanted / steps[product]), -limit, limit) * steps[product]
        result[product] = np.where(abs(weights[product]) == peaks[product], weights[product], nearest)
        errors[turn] = wanted - result[product]
    return result
