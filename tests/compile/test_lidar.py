"""LiDAR bundles through the Python runtime."""

import numpy as np
import pytest

import edgekit
from edgekit.compile import compile_bundle
from edgekit.config import load_pipeline
from edgekit.models.centerpoint import CenterPoint
from edgekit.models.weights import load_weights
from edgekit.sim import simulate_drive
from edgekit_runtime.stages import Window
from tests.detectors import largest_difference_m, pytorch_boxes, seeded_detector
from tests.onnx_models import LOCAL_BOARDS

SENSOR = edgekit.load_sensor("hdl64e")
SMALL_NUSCENES = [
    "detector.range_m=[-16.0, -9.6, -5.0, 25.6, 12.8, 3.0]",
    "detector.groups=[['car'], ['truck', 'bus']]",
    "detector.pillar_width=20",
    "detector.stages=[{width=24, convs=2}, {width=40, convs=2}, {width=56, convs=2}]",
    "detector.neck_width=18",
    "detector.head_width=24",
    "detector.max_candidates=60",
]


@pytest.fixture(scope="module")
def drive():
    return list(simulate_drive(SENSOR, 3, seed=5))


def assert_same_boxes_as_pytorch(bundle, model, config, drive, sensor=SENSOR):
    window = Window(sensor, config.window_settings())
    with edgekit.load(bundle, sensor=sensor) as pipeline:
        for scan in drive:
            cloud = window.push(scan.points, scan.pose, scan.t_us)
            expected = pytorch_boxes(model, config, cloud, window.to_detector)
            assert largest_difference_m(pipeline.push_scan(scan.points, scan.pose, scan.t_us).boxes, expected) < 0.01


def test_the_preset_gives_pytorchs_boxes(lidar_bundle, drive):
    config = load_pipeline("lidar")
    model = CenterPoint(config.detector).eval()
    load_weights(model, config.detector.weights)
    assert_same_boxes_as_pytorch(lidar_bundle, model, config, drive)


@pytest.mark.parametrize("board", [board for board in LOCAL_BOARDS if board != "x86-sse4"])
def test_grouped_heads_on_a_grid_that_is_not_square(board, drive, tmp_path):
    config, weights = load_pipeline("centerpoint-nuscenes", SMALL_NUSCENES), tmp_path / "seeded.safetensors"
    cloud = Window(SENSOR, config.window_settings()).push(drive[0].points, None, 0)
    model = seeded_detector(config, cloud, 20, weights)
    compile_bundle("centerpoint-nuscenes", tmp_path / "bundle", board, {"detector": weights}, SMALL_NUSCENES)
    assert_same_boxes_as_pytorch(tmp_path / "bundle", model, config, drive)


def test_full_sweeps_need_no_eventifier_and_pillars_may_be_padded(drive, tmp_path):
    settings = ["window.mode=NF", "window.clear_older_m=5", "detector.max_cell_points=20", "detector.empty_slots=true"]
    config = load_pipeline("lidar", settings)
    model = CenterPoint(config.detector).eval()
    load_weights(model, config.detector.weights)
    kernels = {name for _, name in compile_bundle("lidar", tmp_path, settings=settings)["kernels"]}
    assert "pad_rows" in kernels and "window_eventify" not in kernels
    assert_same_boxes_as_pytorch(tmp_path, model, config, drive[:2])


def boxes_of(bundle, scans, **settings):
    with edgekit.load(bundle, **settings) as pipeline:
        return [pipeline.push_scan(*scan).boxes for scan in scans]


def test_threads_nan_points_and_earlier_scans_change_no_bit(lidar_bundle, drive):
    scans = [(scan.points, scan.pose, scan.t_us) for scan in drive]
    expected = boxes_of(lidar_bundle, scans)
    assert all(expected)
    assert boxes_of(lidar_bundle, scans, threads=3) == expected
    dirty = [(np.insert(points, [0, 777, 777], np.nan, axis=0), *rest) for points, *rest in scans]
    assert boxes_of(lidar_bundle, dirty) == expected
    first, other, again = boxes_of(lidar_bundle, [(drive[i].points,) for i in (0, 2, 0)])
    assert first == again != other


def test_empty_and_oversized_scans_give_a_status_and_counts(lidar_bundle, drive):
    with edgekit.load(lidar_bundle) as pipeline:
        for points in (np.zeros((0, 4)), np.full((9, 4), np.nan), drive[0].points + 500):
            frame = pipeline.push_scan(points)
            assert (frame.status, frame.boxes) == ("empty_input", [])
        scattered = np.random.default_rng(0).uniform([-52, -52, -2], [52, 52, 1], (700_000, 3))
        frame = pipeline.push_scan(scattered)
        assert (frame.status, frame.points["over_capacity"]) == ("degraded", 700_000 - frame.points["in_window"])
        assert pipeline.push_scan(drive[0].points).boxes == boxes_of(lidar_bundle, [(drive[0].points,)])[0]
        assert (pipeline.counters()["frames"], pipeline.counters()["frames_empty_input"]) == (5, 3)


@pytest.mark.parametrize(
    ("realtime", "tick_ms", "status"), [(True, 20, "late"), (True, 10, "on_time"), (False, 20, "on_time")]
)
def test_only_a_real_time_frame_over_its_budget_is_late(lidar_bundle, drive, realtime, tick_ms, status):
    steps = []

    def note(step, kernel, _name):
        steps.extend([step] * (kernel is None))

    def clock_ns():
        return len(steps) * tick_ms * 1_000_000

    with edgekit.load(lidar_bundle, realtime=realtime, clock_ns=clock_ns, on_end=note) as pipeline:
        frame = pipeline.push_scan(drive[0].points)
    assert frame.status == status
    assert set(frame.step_us.values()) == {1000 * tick_ms}


def test_hooks_see_each_step_and_kernel_in_order(lidar_bundle, drive):
    begun, ended = [], []
    hooks = {"on_begin": lambda *call: begun.append(call), "on_end": lambda *call: ended.append(call)}
    with edgekit.load(lidar_bundle, **hooks) as pipeline:
        frame = pipeline.push_scan(drive[0].points)
    assert [step for step, kernel, _ in begun if kernel is None] == list(frame.step_us)
    assert [name for _, _, name in ended if name] == pipeline.kernels
