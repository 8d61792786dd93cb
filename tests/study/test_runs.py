from types import SimpleNamespace

import numpy as np
import pytest

from edgekit.config import load_pipeline
from edgekit.io import FrameLabels
from edgekit.study.drives import Shot
from edgekit.study.runs import Run, drive_in_turns, occupied_cells
from edgekit_runtime import Box, Frame

CAR = Box("car", 0.9, (10.0, 0.0, 0.0), (4.0, 2.0, 1.5), 0.0, (0.0, 0.0))


def scripted_run(mode, points, elapsed_ms, boxes, order):
    def push_scan(_points, _pose, t_us):
        order.append(mode)
        return Frame(boxes, "on_time", {"in_window": points * t_us}, 3, 0, 1000 * elapsed_ms, {"eventify": 2000})

    manifest = {"pipeline": {"window": {"mode": mode, "sweeps": 3}}, "classes": ["car"]}
    return Run(SimpleNamespace(manifest=manifest, push_scan=push_scan, reset=lambda: None))


def test_bundles_take_turns_and_are_compared_by_their_whole_frames():
    order = []
    full, thinned = scripted_run("NF", 1000, 12, [CAR], order), scripted_run("1F+(N-1)T", 250, 8, [], order)
    drive_in_turns([full, thinned], [Shot(None, None, 1, None), Shot(None, None, 2, FrameLabels((CAR,)))], 0)
    assert order == ["NF", "1F+(N-1)T", "1F+(N-1)T", "NF"]
    assert thinned.against(full) == {
        "input": "1F+2T",
        "points": 500,
        "dropped": 0.75,
        "latency_ms": 8,
        "gain": 1.5,
        "map": 0,
        "map_change": pytest.approx(-100),
        "map_margin": None,
    }


@pytest.mark.parametrize("preset, cell_m", [("lidar-voxel", (0.4, 0.4, 0.4)), ("lidar", (0.2, 0.2, 6.4))])
def test_occupied_cells_are_counted_within_the_range(preset, cell_m):
    low, high = np.array([[-6.4, -3.2, -2.8], [6.4, 3.2, 3.6]])
    config = load_pipeline(preset, [f"detector.range_m={[*low.tolist(), *high.tolist()]}"]).detector
    cloud = np.random.default_rng(0).uniform(-7, 7, (9000, 3))
    cells = {tuple((point - low) // cell_m) for point in cloud if all(low <= point) and all(point < high)}
    assert occupied_cells(cloud, config) == len(cells)
