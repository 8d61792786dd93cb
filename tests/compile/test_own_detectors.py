"""Bundles of another project's checkpoint, and of a user's own ONNX network."""

import json
import math

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import edgekit
from edgekit.accept.agreement import Agreement
from edgekit.accept.reference import LidarReference
from edgekit.compile import compile_bundle
from edgekit.compile.front_end import FrontEnd
from edgekit.config import load_pipeline
from edgekit.io import Scan
from edgekit.io.json_labels import box_to_dict
from edgekit_export.torch_export import export_onnx
from edgekit_runtime import EdgekitError
from edgekit_runtime.stages import Candidates, Window
from tests.checkpoints import assert_same_boxes, recorded, recorded_boxes, save_checkpoint, seeded_sweeps

SENSOR = edgekit.load_sensor("nuscenes")
PIPELINE = """
[detector]
weights = "mine.onnx"
groups = [["cone", "post"]]
range_m = [-4.8, -9.6, -2.0, 4.8, 6.4, 3.0]
cell_m = 0.4
features = ["z", "center_dx", "center_dy"]
head_stride = 2
velocity = false
max_candidates = 20
"""
ROWS, COLUMNS = 40, 24


def last_boxes(bundle):
    """Also checks them as `accept` does."""
    with edgekit.load(bundle, sensor=SENSOR) as pipeline:
        reference, agreement = LidarReference(bundle, pipeline.manifest, SENSOR), Agreement()
        for points, pose, t_us in seeded_sweeps():
            boxes = pipeline.push_scan(points, pose, t_us).boxes
            reference.push(Scan(frame=0, path=bundle, points=points, pose=pose, t_us=t_us), reset=False)
        frame, outputs = reference.detect(), pipeline.outputs()
        agreement.add_outputs(outputs, frame.outputs(outputs))
    for group in frame.groups(boxes):
        agreement.add_boxes(0, *group)
    assert agreement.boxes_matched == len(boxes) and max(agreement.output_errors.values()) < 1e-3
    return boxes


def test_a_checkpoint_compiles_to_its_own_projects_boxes(tmp_path):
    case = recorded()["original-circle"]
    weights = {"detector": save_checkpoint(case, tmp_path / "epoch_20.pth")}
    manifest = compile_bundle(case["pipeline"], tmp_path / "bundle", weights=weights, settings=case["settings"])
    assert manifest["detector_source"]["size"] == "(width, length, height)"
    assert_same_boxes(last_boxes(tmp_path / "bundle"), recorded_boxes(case))


class Mine(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.shared = nn.Linear(3, 16), nn.Conv2d(16, 16, 3, 2, 1)
        self.heatmap = nn.Conv2d(16, 2, 3, padding=1)
        self.boxes = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 8, 1))

    def forward(self, features, cells):
        rows = self.encoder(features)
        grid = rows.new_zeros(ROWS * COLUMNS, 16).scatter_reduce(0, cells[:, None].expand_as(rows), rows, "amax")
        shared = self.shared(grid.reshape(1, ROWS, COLUMNS, 16).permute(0, 3, 1, 2)).relu()
        return self.heatmap(shared), self.boxes(shared)


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    model, example = Mine(), {"features": np.ones((5, 3), np.float32), "cells": np.arange(5)}
    return model, export_onnx(model, [example], ["heatmap_0", "regression_0"], dict.fromkeys(example, "n"))[0]


def write_pipeline(folder, exported):
    onnx.save(exported, folder / "mine.onnx")
    (folder / "mine.toml").write_text(PIPELINE)
    return folder / "mine.toml"


def test_an_onnx_network_runs_between_the_front_end_and_the_decoder(network, tmp_path):
    model, exported = network
    compile_bundle(source := write_pipeline(tmp_path, exported), tmp_path / "bundle")
    config = load_pipeline(source)
    window = Window(SENSOR, config.window_settings())
    cloud = [window.push(*sweep) for sweep in seeded_sweeps()][-1]
    inputs = FrontEnd(config.detector, len(cloud))(cloud)
    with torch.no_grad():
        heatmap, dense = model(torch.from_numpy(inputs["features"]), torch.from_numpy(inputs["cells"]).long())
    chosen = Candidates(heatmap, config.detector.head_settings()[0])
    expected = chosen.decode(dense.flatten(2)[0].T[chosen.cells], window.to_detector, config.detector.classes)
    boxes = last_boxes(tmp_path / "bundle")
    assert_same_boxes(boxes, expected)
    assert math.isnan(boxes[0].velocity[0]) and '"velocity": null' in json.dumps(box_to_dict(boxes[0]))


def renamed(model, old, new):
    return onnx.parser.parse_model(onnx.printer.to_text(model).replace(old, new))


def with_fixed_count(model):
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 5
    return model


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda model: renamed(model, "cells", "coords"), [], "unknown input 'coords'.*cells, features"),
        (lambda model: renamed(model, "regression_0", "boxes"), [], "no output 'regression_0'"),
        (with_fixed_count, [], r"input 'features' is float \[5, 3\]"),
        (None, ["detector.features=['z']"], r"input 'features' is float \[N, 3\].*\[N, 1\]"),
        (None, ["detector.velocity=true"], r"output 'regression_0' is float32 \[1, 8, 20, 12\].*\[1, 10, 20, 12\]"),
        (None, ["detector.head_stride=4"], "output 'heatmap_0'"),
        (None, ["detector.cell_m=0.2"], "ONNX Runtime cannot run it"),
    ],
)
def test_a_network_that_does_not_fit_is_refused_by_name(network, change, settings, message, tmp_path):
    model = onnx.load_from_string(network[1].SerializeToString())
    with pytest.raises(EdgekitError, match=f"mine.onnx: .*{message}"):
        compile_bundle(write_pipeline(tmp_path, change(model) if change else model), tmp_path / "b", settings=settings)
    assert not (tmp_path / "b").exists()


def test_a_pipeline_without_a_network_takes_no_other_weights(network, tmp_path):
    with pytest.raises(EdgekitError, match="describes no network"):
        compile_bundle(write_pipeline(tmp_path, network[1]), tmp_path / "b", weights={"detector": tmp_path / "w.pth"})
