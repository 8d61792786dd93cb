"""The failures of docs/checks.md that no other file has a test for, and the check of that page."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import edgekit
from edgekit import Camera, EdgekitError
from edgekit.compile import compile_bundle
from edgekit.config import load_pipeline
from edgekit.io import open_events, open_recording, read_event_labels
from edgekit.io.survey import check_recording
from edgekit_export.torch_export import export_onnx
from edgekit_runtime.event_stages import EventFilter
from edgekit_runtime.native import ffi, host_library, pointer
from edgekit_runtime.stages import PARTS, SLACK, CloudView

TESTS = Path(__file__).parent


def test_each_report_names_tests_that_exist():
    rows = re.findall(r"^\| (\d+) \|.*\|(.*)\|$", (TESTS.parent / "docs/checks.md").read_text(), re.MULTILINE)
    assert [int(number) for number, _ in rows] == list(range(1, 32))
    for number, cell in rows:
        named = re.findall(r"`(\S+)::(\w+)`", cell)
        assert named and 2 * len(named) == cell.count("`"), number
        for file, test in named:
            assert test in [getattr(node, "name", "") for node in ast.parse((TESTS / file).read_text()).body], number


class Pool(torch.nn.Module):
    """Its export keeps the last of the rows that share a cell, and not the largest."""

    def forward(self, rows, cells):
        grid, places = rows.new_zeros(9, 2), cells[:, None].expand_as(rows)
        if torch.onnx.is_in_onnx_export():
            return (grid.scatter(0, places, rows),)
        return (grid.scatter_reduce(0, places, rows, "amax"),)


def test_a_scatter_that_exports_wrongly_is_caught_on_duplicates_at_another_size():
    traced = {"rows": np.ones((3, 2), np.float32), "cells": np.arange(3)}
    checked = {"rows": np.arange(10, 0, -1, dtype=np.float32).reshape(5, 2), "cells": np.array([0, 1, 1, 4, 4])}
    with pytest.raises(EdgekitError, match="export differs from PyTorch in 'grid'"):
        export_onnx(Pool(), [traced, checked], ["grid"], dict.fromkeys(traced, "n"))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_network_that_gives_nan_is_an_error_and_the_next_frame_is_whole(lidar_bundle, short_drive, value):
    def spoil(_step, _kernel, name):
        if name == "select" and faults:
            heatmap.flat[-1] = faults.pop()

    faults, points = [value], open_recording(short_drive)[0].points
    with edgekit.load(lidar_bundle, on_begin=spoil) as pipeline:
        place = [port["name"] for port in pipeline.manifest["outputs"]].index("heatmap_0")
        heatmap = pipeline._ports.outputs[place]
        spoilt, whole = pipeline.push_scan(points), pipeline.push_scan(points)
    assert (spoilt.status, spoilt.boxes, whole.status) == ("error", [], "on_time") and whole.boxes

    config, raw = load_pipeline("events").events, np.full((4, 7), -20, np.float32)
    raw[3, 4] = value
    with pytest.raises(EdgekitError, match="NaN or infinity"):
        front_end = EventFilter(Camera(16, 16), config.front_end.settings())
        front_end.boxes(raw, np.ones(4, bool), config.decoder_settings(), config.classes)


def test_floats_beside_each_bound_stay_inside_the_voxels():
    low, high, shape = np.float32([-76.8, -3.2, -5]), np.float32([76.8, 6.4, 3]), (30, 480, 40)
    steps = np.arange(-3, 4, dtype=np.int32)
    axes = ((bounds.view(np.int32)[:, None] + steps).view(np.float32) for bounds in np.column_stack([low, high]))
    xyz = np.stack(np.meshgrid(*axes), -1).reshape(-1, 3)
    grid = {"min_m": low.tolist(), "max_m": high.tolist(), "cell_m": 0.32}
    grid |= dict(zip(("rows", "columns", "layers"), shape, strict=True))
    cloud, cells = CloudView(np.pad(xyz, [(0, 0), (0, 3)])), np.empty(len(xyz) + SLACK, np.int32)
    host_library().edgekit_locate(ffi.new("edgekit_grid *", grid), cloud.struct, pointer("int32_t", cells), 0, PARTS)
    corners = np.ravel_multi_index(np.meshgrid(*([0, side - 1] for side in shape)), shape)
    assert set(cells[: len(xyz)]) == {-1, *corners.ravel()}


def test_the_width_of_a_point_is_never_guessed_and_a_ring_is_no_feature(lidar_bundle, short_drive, tmp_path):
    values = np.arange(20, dtype=np.float32)  # five points of four floats, or four of five
    for name, width in (("a.bin", 4), ("a.pcd.bin", 5)):
        values.tofile(tmp_path / name)
        np.testing.assert_array_equal(open_recording(tmp_path / name)[0].points, values.reshape(-1, width)[:, :4])
    np.pad(open_recording(short_drive)[0].points[:80_000], [(0, 0), (0, 1)]).tofile(tmp_path / "a.bin")
    with pytest.raises(EdgekitError, match=r"a\.bin: .*five floats.*\.pcd\.bin"):
        check_recording(open_recording(tmp_path / "a.bin"), uses_intensity=False)
    with edgekit.load(lidar_bundle) as pipeline:
        assert "age" in pipeline.manifest["pipeline"]["detector"]["features"]


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("events.raw", lambda path, _: open_events(path)),
        ("labels.jsonl", lambda path, _: read_event_labels(path)),
        ("poses.txt", lambda path, drive: open_recording(drive, path)),
        ("model.onnx", lambda path, _: compile_bundle(path, path.with_name("bundle"))),
        ("epoch_20.pth", lambda path, _: compile_bundle("lidar", path.with_name("bundle"), weights={"detector": path})),
        ("last.ckpt", lambda path, _: compile_bundle("events", path.with_name("bundle"), weights={"events": path})),
    ],
)
def test_a_placeholder_for_any_file_is_named(short_drive, tmp_path, name, use):
    (tmp_path / name).write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n")
    with pytest.raises(EdgekitError, match=f"{name}.*Git LFS"):
        use(tmp_path / name, short_drive)
