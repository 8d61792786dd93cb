import math

import numpy as np
import pytest

from edgekit.cli import main
from edgekit.io import open_recording, read_labels
from edgekit.score.detection import count_points
from edgekit.sim import simulate_drive, write_drive
from edgekit_runtime import EdgekitError, Sensor
from edgekit_runtime.sensors import SENSORS

SMALL = Sensor(24, 601, (-20.0, 4.0))
UPSIDE_DOWN = Sensor(31, 777, (-5.0, 25.0), 12.5, 7.0, 2.4, mount_rpy_deg=(180.0, 5.0, 40.0), origin_m=(0.3, 0.1, 0.2))


def in_world(pose, xyz):
    return np.asarray(xyz) @ pose[:3, :3].T + pose[:3, 3]


def test_a_seed_fixes_the_drive():
    first, again, other = (list(simulate_drive(SMALL, 2, seed))[1] for seed in (1, 1, 2))
    assert np.array_equal(first.points, again.points) and first.boxes == again.boxes
    assert first.boxes != other.boxes


@pytest.mark.parametrize("sensor", [*SENSORS.values(), UPSIDE_DOWN])
def test_scans_follow_the_profile_and_the_labels(sensor):
    scan = list(simulate_drive(sensor, 2, 5))[1]
    assert scan.points.dtype == np.float32 and scan.t_us == round(1e6 / sensor.rate_hz)
    assert 0.3 < len(scan.points) / (sensor.beams * sensor.columns) <= 1
    assert 0.5 < scan.points[:, 3].max() / sensor.intensity_max <= 1
    x, y, z = (scan.points[:, :3] - sensor.origin_m).T
    elevations = np.degrees(np.arctan2(z, np.hypot(x, y)))
    assert sensor.vfov_deg[0] - 2 < elevations.min() and np.percentile(elevations, 99) < sensor.vfov_deg[1] + 2
    assert np.allclose(scan.pose[:3, :3] @ scan.pose[:3, :3].T, np.eye(3))

    cars = [box for box in scan.boxes if box.label == "car" and math.hypot(*box.center[:2]) < 30]
    assert cars and np.mean([count_points(box, scan.points) > 0 for box in cars]) > 0.9
    below_eye_m = [in_world(scan.pose, sensor.origin_m)[2] - in_world(scan.pose, box.center)[2] for box in cars]
    assert 0.3 < np.median(below_eye_m) < 2.2


def test_velocities_and_poses_explain_how_boxes_move():
    before, after = simulate_drive(SMALL, 2, 4)
    later = in_world(after.pose, [box.center for box in after.boxes + after.hidden])
    near = [box for box in before.boxes if math.hypot(*box.center[:2]) < 50]
    assert max(math.hypot(*box.velocity) for box in near) > 1
    for box in near:
        expected = in_world(before.pose, np.add(box.center, 0.1 * np.array([*box.velocity, 0])))
        assert np.linalg.norm((later - expected)[:, :2], axis=1).min() < 0.05


def test_the_command_writes_what_the_readers_read(tmp_path):
    with pytest.raises(SystemExit, match="0"):
        main(["simulate", "-o", str(tmp_path), "--sensor", "vlp32c", "--frames", "3", "--seed", "7"])
    recording = open_recording(tmp_path / "scans", tmp_path / "poses.txt", "vlp32c")
    labels = read_labels(tmp_path / "labels.jsonl", recording)
    for read, truth, made in zip(recording, labels, simulate_drive(SENSORS["vlp32c"], 3, 7), strict=True):
        assert np.array_equal(read.points, made.points) and np.allclose(read.pose, made.pose)
        wanted = [box.center for box in made.boxes if box.label not in ("van", "truck")]
        assert np.allclose([box.center for box in truth.boxes], wanted, atol=1e-5)


def test_a_shorter_drive_replaces_a_longer_one(tmp_path):
    write_drive(tmp_path, SMALL, 3, 0)
    write_drive(tmp_path, SMALL, 1, 0)
    assert [path.name for path in (tmp_path / "scans").iterdir()] == ["000000.bin"]


def test_a_users_recording_is_not_replaced(tmp_path):
    (tmp_path / "labels.jsonl").write_text("mine")
    with pytest.raises(EdgekitError, match="neither empty"):
        write_drive(tmp_path, SMALL, 1, 0)
    assert (tmp_path / "labels.jsonl").read_text() == "mine"
