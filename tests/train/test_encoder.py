import copy

import torch

from edgekit.config import load_pipeline
from edgekit.models.centerpoint import Trunk
from edgekit.train.encoder import pillar_image


def test_values_gradients_and_statistics_match_the_model():
    torch.manual_seed(0)
    config = load_pipeline("lidar").detector
    plain = Trunk(config)
    fast = copy.deepcopy(plain)
    shape, scale = (3, 7, 5), torch.rand(len(config.features)) + 0.5
    rows, cells = torch.randn(1237, len(scale)) + 0.3, torch.randint(0, 90, (1237,), dtype=torch.int32)

    expected = plain.scatter(rows / scale, cells, shape)
    actual = pillar_image(fast.encoder, rows, scale, cells, shape, torch.float32)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    gradient = torch.randn_like(expected)
    expected.backward(gradient)
    actual.backward(gradient)
    for ours, theirs in zip(fast.encoder.parameters(), plain.encoder.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(fast.encoder[1].running_mean, plain.encoder[1].running_mean)
    torch.testing.assert_close(fast.encoder[1].running_var, plain.encoder[1].running_var, atol=1e-3, rtol=1e-3)
