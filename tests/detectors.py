"""CenterPoint with seeded weights, and its boxes as PyTorch gives them."""

import numpy as np
import safetensors.torch
import torch

from edgekit.compile.front_end import FrontEnd
from edgekit.models.centerpoint import CenterPoint
from edgekit_runtime.stages import Candidates


def trunk_inputs(config, cloud):
    inputs = FrontEnd(config.detector, config.window.max_points)(cloud)
    return {name: torch.from_numpy(array) for name, array in inputs.items()}


def heatmaps_and_shared(model, config, cloud):
    with torch.no_grad():
        shared, *heatmaps = model.trunk(trunk_inputs(config, cloud))
    return heatmaps, shared


def seeded_detector(config, cloud, candidates, path):
    """Random weights, normalised on the cloud, with about `candidates` cells of each group over the threshold."""
    torch.manual_seed(0)
    model = CenterPoint(config.detector)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.normal_(module.bias, std=0.3)
    with torch.no_grad():
        model.regression.dense(heatmaps_and_shared(model, config, cloud)[1])
        heatmaps, _ = heatmaps_and_shared(model.eval(), config, cloud)
        for branch, logits, head in zip(model.trunk.heatmaps, heatmaps, config.detector.head_settings(), strict=True):
            branch[-1].bias += head["min_logit"] - logits.flatten().topk(candidates + 1).values[-2:].mean()
        for group in model.regression.groups:
            for branch in group:
                branch[-1].weight *= 0.2
    safetensors.torch.save_file(model.state_dict(), path)
    return model


def pytorch_boxes(model, config, cloud, to_detector):
    heatmaps, shared = heatmaps_and_shared(model, config, cloud)
    groups = [Candidates(*pair) for pair in zip(heatmaps, config.detector.head_settings(), strict=True)]
    with torch.no_grad():
        rows = model.regression(shared, *(torch.from_numpy(group.cells) for group in groups))
    classes = config.detector.classes
    return [box for group, row in zip(groups, rows, strict=True) for box in group.decode(row, to_detector, classes)]


def largest_difference_m(actual, expected):
    """Between each box and the nearest of its class, in centre, size and the position of its nose."""
    assert sorted(box.label for box in actual) == sorted(box.label for box in expected)

    def lengths(box):
        return np.array([*box.center, *box.size, *box.size[0] / 2 * np.array([np.cos(box.yaw), np.sin(box.yaw)])])

    return max(min(abs(lengths(a) - lengths(e)).max() for a in actual if a.label == e.label) for e in expected)


def _tiny(source, *settings):
    small = "groups=[['car'], ['truck', 'bus']]", "neck_width=18", "head_width=24", "max_candidates=60"
    return [source, *(f"detector.{setting}" for setting in small + settings)]


# A preset and its settings: the full-size designs, narrow, on grids that are not square.
TINY_VOXEL = _tiny(
    "centerpoint-voxel-nuscenes",
    "range_m=[-9.6, -6.4, -5.0, 19.2, 9.6, 3.0]",
    "cell_m=0.2",
    "stages=[{width=24, stride=1, convs=2}, {width=40, convs=1}]",
    "voxels.levels=[{width=8, blocks=1}, {width=20, blocks=1}, {width=20, blocks=1}, {width=33,blocks=1,pad_z=false}]",
    "voxels.output_width=12",
)
TINY_PTV3 = _tiny(
    "ptv3-nuscenes",
    "range_m=[-9.6, -6.4, -3.0, 19.2, 9.6, 1.5]",
    "cell_m=0.4",
    "head_stride=2",
    "stages=[{width=24, stride=1, convs=1}]",
    "voxels.layer_m=0.3",
    "voxels.levels=[{width=16, blocks=1}, {width=32, blocks=1}, {width=16, blocks=1}]",
    "voxels.event_aware_levels=[{width=32, blocks=1}, {width=16, blocks=1}, {width=16, blocks=1}]",
    "voxels.decoder=[{width=32, blocks=1}]",
    "voxels.patch=16",
    "voxels.output_width=24",
)
