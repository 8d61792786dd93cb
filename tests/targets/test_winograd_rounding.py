"""Rounding a filter's products together, against rounding each to its nearest step."""

import numpy as np
import pytest

from edgekit_targets.cpu.winograd_math import transforms
from edgekit_targets.cpu.winograd_rounding import rounded_together


@pytest.mark.parametrize(("tile", "stride", "most"), [((4, 4), 1, 0.7), ((2, 4), 1, 0.85), ((3, 3), 2, 1.0)])
def test_the_errors_cancel_in_the_outputs_and_the_steps_stay(tile, stride, most):
    rng, (y, x) = np.random.default_rng(0), (transforms(side, 3, stride) for side in tile)
    to_inputs, to_weights, to_outputs = (np.kron(getattr(y, n), getattr(x, n)) for n in vars(y))
    weights = np.float32(np.tensordot(to_weights, rng.normal(size=(9, 40, 24)), 1))
    weights[:, :, 0] = 0
    inputs = np.tensordot(to_inputs, rng.normal(size=(to_inputs.shape[1], 50, 40)).clip(0), 1)
    steps = np.maximum(abs(weights).max(axis=1, keepdims=True), 1e-30) / 127

    def noise(rounded):
        return np.tensordot(to_outputs, inputs @ (rounded - weights), 1).std()

    together = rounded_together(weights, y, x, 127)
    np.testing.assert_array_equal(abs(together).max(axis=1), abs(weights).max(axis=1))
    np.testing.assert_allclose(together / steps, np.rint(together / steps), atol=1e-4)
    assert noise(together) < most * noise(np.rint(weights / steps) * steps)
