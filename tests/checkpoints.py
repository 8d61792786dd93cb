"""Seeded checkpoints with other projects' names and shapes, a seeded drive, and what those projects found in it.

tests/models/recorded_checkpoints.json.gz holds, for each case, the names and shapes of the project's own model, the
settings that make a shipped pipeline describe it, and the boxes that the project's own code gave for these inputs.
"""

import functools
import gzip
import json
import math
import zlib
from pathlib import Path

import numpy as np
import torch

from edgekit_runtime import Box

RECORDED = Path(__file__).parent / "models" / "recorded_checkpoints.json.gz"
FIRST_LAYERS = ("pfn_layers.0.linear.weight", "conv_input.0.weight")
FEATURE_SCALES = np.array([5, 5, 1, 100, 0.1, 0.1, 0.1, 0.5, 0.1, 0.1, 1])


@functools.cache
def recorded():
    return json.loads(gzip.decompress(RECORDED.read_bytes()))


def seeded_tensor(name, shape):
    """Sparse kernels are in spconv 2's layout. RandomState gives the same numbers in every NumPy."""
    rng = np.random.RandomState(zlib.crc32(name.encode()))
    if not shape or name.endswith("global_step"):
        return torch.zeros(shape, dtype=torch.int64)
    if len(shape) == 1:
        positive = name.endswith(("weight", "running_var"))
        values = rng.uniform(0.7, 1.3, shape) if positive else rng.uniform(-0.2, 0.2, shape)
    else:
        gain = 0.5 if shape[0] <= 3 else 1.3
        values = rng.uniform(-1, 1, shape) * gain * math.sqrt(3 / math.prod(shape[1:]))
        values /= FEATURE_SCALES[: shape[-1]] if name.endswith(FIRST_LAYERS) else 1
    return torch.from_numpy(values.astype(np.float32))


def seeded_state(shapes):
    return {name: seeded_tensor(name, shape) for name, shape in shapes.items()}


def save_checkpoint(case, path, state=None, meta=None, **options):
    """In the container that the case's project uses."""
    state = state or seeded_state(case["shapes"])
    optimizer = {"state": {0: {"exp_avg": torch.ones(3), "step": np.int64(7)}}, "param_groups": [{"lr": np.float64(1)}]}
    if case["pipeline"].startswith("openpcdet"):
        content = {"epoch": 20, "model_state": state, "optimizer_state": optimizer}
    else:
        content = {"meta": case["meta"] if meta is None else meta, "state_dict": state, "optimizer": optimizer}
    torch.save(content, path, **options)
    return path


def seeded_sweeps():
    """Points, pose and time of three scans, as nuScenes stores them. Some pillars are full, some points lie above
    and below the range, and some next to the sensor."""
    rng, sweeps = np.random.RandomState(0), []
    centers = np.r_[rng.uniform([-6, -4, -2], [10, 6, 1], (60, 3)), [[0, 0, -1], [3, 2, 3], [-4, 1, -5]]]
    spreads = np.r_[rng.uniform(0.03, 0.5, 60), 0.6, 0.4, 0.4]
    for index in range(3):
        xyz = (centers[:, None] + spreads[:, None, None] * rng.normal(size=(63, 25, 3))).reshape(-1, 3)
        pose, (cos, sin) = np.eye(4), (math.cos(0.01 * index), math.sin(0.01 * index))
        pose[:2] = [[cos, -sin, 0, 0.02 * index], [sin, cos, 0, 0.3 * index]]
        sweeps.append((np.c_[xyz, rng.uniform(0, 255, len(xyz))].astype(np.float32), pose, 50_000 * index))
    return sweeps


def recorded_boxes(case):
    return [Box(label, row[0], row[1:4], row[4:7], row[7], row[8:] or [math.nan] * 2) for label, *row in case["boxes"]]


def corners_m(box):
    """In an order that tells front from back."""
    cos, sin = math.cos(box.yaw), math.sin(box.yaw)
    signs = np.array([(x, y, z) for x in (-0.5, 0.5) for y in (-0.5, 0.5) for z in (-0.5, 0.5)])
    return (signs * box.size) @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) + box.center


def assert_same_boxes(actual, expected, tolerance=1e-3):
    assert sorted(box.label for box in actual) == sorted(box.label for box in expected) != []
    for wanted in expected:
        twin = min((b for b in actual if b.label == wanted.label), key=lambda b: math.dist(b.center, wanted.center))
        np.testing.assert_allclose(corners_m(twin), corners_m(wanted), atol=tolerance)
        np.testing.assert_allclose([twin.score, *twin.velocity], [wanted.score, *wanted.velocity], atol=tolerance)
