"""SSLA-Det with the seeded weights from which the golden files were made."""

import zlib

import numpy as np
import torch

from edgekit.models.ssla import SSLADet
from edgekit_runtime.events import as_events


def seeded_tensor(key, shape):
    z = np.random.default_rng(zlib.crc32(key.encode())).standard_normal(shape)
    if key.endswith("running_var"):
        return 1 + 0.25 * abs(z)
    if len(shape) == 1:
        return 1 + 0.1 * z if key.endswith("weight") else 0.1 * z
    if key.endswith("conv_weights"):
        return z / shape[1] ** 0.25 / (3 if "gather" in key else 1)
    return z / shape[1] ** 0.5


def seeded_model(size, class_count=2):
    """In evaluation mode."""
    model = SSLADet(size, class_count)
    for key, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(torch.from_numpy(seeded_tensor(key, tuple(tensor.shape))))
    return model.eval()


def golden_events(golden):
    return as_events(golden["events"][:, [2, 0, 1, 3]])


def random_events(seed, count, size, duration_us=100_000):
    rng = np.random.default_rng(seed)
    columns = [np.sort(rng.integers(0, duration_us, count)), *(rng.integers(0, end, count) for end in (*size, 2))]
    return as_events(np.stack(columns, axis=1))
