"""RapidLiDAR with the seeded weights from which the golden files were made."""

import math

import torch

from edgekit.completion_config import IMPORTED, CompletionConfig
from edgekit.models.rapidlidar import RapidLiDAR
from tests.ssla_weights import seeded_tensor


def changed(config, **settings):
    return CompletionConfig(**config.model_dump() | settings)


PAPER = CompletionConfig(**IMPORTED)
GOLDEN = changed(PAPER, min_m=(-12.5, -9, -3.5), max_m=(13, 11, 2.5), s_max_m=2, input_points=2000, queries=20_000)
GOLDEN_REFINED = changed(GOLDEN, refinement_stages=4, points_per_query=6, queries=1001)


def seeded_model(config):
    """In evaluation mode."""
    model = RapidLiDAR(config)
    for key, tensor in model.state_dict().items():
        gain = 2 if "sampling_offsets" in key or "in_proj_weight" in key else 1
        gain /= math.prod(tensor.shape[2:]) ** 0.5
        tensor.copy_(torch.from_numpy(gain * seeded_tensor(key.removeprefix("refinement."), tuple(tensor.shape))))
    return model.eval()
