import dataclasses

import numpy as np
import pytest

from edgekit import Sensor
from edgekit.io import open_recording
from edgekit.io.survey import check_recording, contradictions

SENSOR = Sensor(40, 1024, (-24.0, 4.0), intensity_max=255)
CAMERA_AXES = [[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]]


def harmful(scans, sensor=SENSOR, change=lambda points: points, uses_intensity=True):
    changed = [dataclasses.replace(scan, points=np.float32(change(scan.points)), pose=None) for scan in scans]
    return " ".join(item.text for item in contradictions(changed, sensor, uses_intensity) if item.is_harmful)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda points: points * (1000, 1000, 1000, 1), "millimetres"),
        (lambda points: points * (100, 100, 100, 1), "centimetres"),
        (lambda points: points + np.array([4000, 2000, 30, 0]), "as in a map"),
        (lambda points: points * (1, -1, -1, 1), "-z is up"),
        (lambda points: points @ np.transpose(CAMERA_AXES), "-y is up"),
        (lambda points: points * (1, 1, 1, 22), "intensity_max is 255"),
        (lambda points: points / (1, 1, 1, 255), "intensity_max is 255"),
    ],
)
def test_what_would_give_wrong_boxes_is_named(simulated, change, cause):
    assert cause in harmful(simulated(SENSOR), change=change)


def test_a_given_height_is_compared_with_the_ground(simulated):
    assert "5.0 m over" in harmful(simulated(SENSOR, 5), dataclasses.replace(SENSOR, height_m=1.8)).replace(
        "4.9", "5.0"
    )
    assert not harmful(simulated(SENSOR), dataclasses.replace(SENSOR, height_m=1.8))


def test_what_does_no_harm_is_only_noted(simulated):
    other = dataclasses.replace(SENSOR, intensity_max=1, vfov_deg=(-5, 30), levelling="mount")
    found = contradictions(simulated(SENSOR, 5, 20), other, uses_intensity=False)
    assert len(found) == 3 and not any(item.is_harmful for item in found)


def test_flights_walls_noise_and_few_points_raise_no_alarm(simulated):
    rng, scans = np.random.default_rng(0), simulated(SENSOR)
    assert not contradictions([*simulated(SENSOR, 5, 20), *simulated(SENSOR, 15, 30)], SENSOR, True)
    wall = np.c_[np.full(9000, 8.0), rng.uniform((-20, -3), (20, 1), (9000, 2))]
    slabs = [rng.normal(0, (20, 20, 1), (9000, 3)) for _ in range(4)] + [
        rng.uniform((-50, -50, -2), (50, 50, 1), (9000, 3))
    ]
    for points in (
        wall,
        *slabs,
        rng.normal(0, 20, (9000, 3)),
        np.full((9000, 3), np.nan),
        np.ones((9000, 3)),
        1e4 * wall[:50],
    ):
        assert not harmful(scans, change=lambda _, points=points: points)


@pytest.mark.parametrize(
    ("scans", "sensor"),
    [
        ("kitti_raw_0005/2011_09_26/2011_09_26_drive_0005_sync", "hdl64e"),
        ("kitti_object/training/velodyne", "hdl64e"),
        ("argoverse1/lidar", "argoverse"),
        ("nuscenes", "nuscenes"),
    ],
)
def test_real_recordings_raise_no_alarm_until_they_are_turned_over(shared, scans, sensor):
    recording = open_recording(shared / "data" / scans, sensor=sensor)
    assert check_recording(recording, uses_intensity=True) == []
    assert "-z is up" in harmful([recording[0]], recording.sensor, lambda points: points * (1, -1, -1, 1))
