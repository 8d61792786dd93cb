import copy

import numpy as np
import pytest
import torch

from edgekit.compile.front_end import FrontEnd
from edgekit.config import load_pipeline
from edgekit.models.centerpoint import Trunk
from edgekit.train.encoder import trunk_image

SMALL = ["detector.range_m=[-3.2, -1.6, -0.8, 3.2, 3.2, 1.6]"]


@pytest.mark.parametrize(
    ("preset", "settings"),
    [("lidar", []), ("lidar-voxel", []), ("lidar-ptv3", []), ("lidar-voxel", ["detector.voxels.stem=conv3"])],
)
def test_values_gradients_and_statistics_match_the_model(preset, settings):
    torch.manual_seed(0)
    config, rng = load_pipeline(preset, SMALL + settings).detector, np.random.default_rng(0)
    plain = Trunk(config)
    fast = copy.deepcopy(plain)
    clouds = [rng.normal(0.3, 1, (count, 6)).astype(np.float32) for count in (700, 0, 537)]
    arrays = FrontEnd(config, 1000).batch(clouds, [config.range_m[:2]] * 3)
    inputs = {name: torch.from_numpy(array) for name, array in arrays.items()}
    shape, scale = (3, *plain.image_shape), torch.rand(len(config.features)) + 0.5
    for module in plain.modules():
        module.training = isinstance(module, torch.nn.BatchNorm1d)  # plain kernels, but the batch's statistics

    expected = plain.image(inputs | {"features": inputs["features"] / scale}, shape)
    actual = trunk_image(fast, inputs, scale, shape, torch.float32)
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=1e-4)
    gradient = torch.randn_like(expected)
    expected.backward(gradient)
    actual.backward(gradient)
    for (name, ours), theirs in zip(fast.named_parameters(), plain.parameters(), strict=True):
        if name.startswith(("encoder", "voxels")):
            torch.testing.assert_close(ours.grad, theirs.grad, atol=2e-3 + 2e-3 * theirs.grad.abs().max(), rtol=0)
    for ours, theirs in zip(fast.buffers(), plain.buffers(), strict=True):
        if ours.is_floating_point():
            torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)
