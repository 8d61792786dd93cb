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
