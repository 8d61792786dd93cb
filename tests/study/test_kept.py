import dataclasses
import math

import numpy as np
import pytest

from edgekit.config import EventifierConfig, load_pipeline
from edgekit.io import FrameLabels
from edgekit.study.drives import simulated_drive, with_pose_noise
from edgekit.study.kept import BACKGROUND, MOVING, STILL, UNKNOWN, KeptShare, point_kinds, scored_pairs, thinned
from edgekit_runtime import Box, Sensor
from edgekit_runtime.stages import Window

SENSOR = Sensor(32, 600, (-25.0, 5.0), ego_box_m=(-5, -1, 5, 1))


def test_points_are_sorted_by_the_speed_of_their_box():
    def box(x, speed_mps):
        return Box("car", 1.0, (x, 0.0, 1.0), (4.0, 2.0, 2.0), math.pi / 2, (0.0, speed_mps))

    truth = FrameLabels((box(10, 3), box(20, 0.1), box(30, math.nan)), (dataclasses.replace(box(40, 3), label="van"),))
    cases = {
        (10, 2.05, 1): MOVING,
        (11.5, 0, 1): BACKGROUND,
        (10, 0, 0.02): BACKGROUND,
        (20, 0, 2.05): STILL,
        (30, 0, 1): UNKNOWN,
        (40, 0, 1): MOVING,
        (0, 60, 1): UNKNOWN,
    }
    assert point_kinds(np.array(list(cases), np.float32), truth).tolist() == list(cases.values())


@pytest.mark.parametrize("beams, kept", [(64, 32), (64, 16), (40, 16)])
def test_thinning_keeps_whole_beams_evenly(beams, kept):
    sensor = Sensor(beams, 100, (-25.0, 5.0), origin_m=(1, 0, 1.5))
    rings = np.arange(beams).repeat(3)
    ranges_m = np.tile([3.0, 20.0, 70.0], beams)
    heights_m = ranges_m * np.tan(np.radians(np.linspace(-25, 5, beams)))[rings]
    left = thinned(np.c_[ranges_m + 1, 0 * rings, heights_m + 1.5, rings], sensor, kept)[:, 3]
    assert len(left) == 3 * kept == 3 * len(set(left)) and np.ptp(np.diff(np.unique(left))) <= 1


def test_shares_are_those_of_the_window_and_grow_with_motion_noise_and_thinning():
    drive = simulated_drive(SENSOR, 2, seed=1)
    drive[3].points[:50] = np.nan
    pairs = scored_pairs(drive, SENSOR)

    def shares(poses=drive, beams=None):
        share = KeptShare(SENSOR, EventifierConfig(), beams)
        share.add(pairs, poses)
        return share.shares()

    window, events, points = Window(SENSOR, load_pipeline("lidar", ["window.sweeps=1"]).window_settings()), 0, 0
    for shot in drive:
        cloud = window.push(shot.points, shot.pose, shot.t_us)
        if shot.truth:
            events, points = events + window.counts.points_events, points + len(cloud)
    clean = shares()
    assert clean["all"] == pytest.approx(events / points)
    assert clean["moving"] > clean["background"]
    assert shares(with_pose_noise(drive, 0, 0, seed=0)) == clean
    assert shares(with_pose_noise(drive, 0.1, 0.2, seed=0))["all"] > clean["all"] < shares(beams=16)["all"]
