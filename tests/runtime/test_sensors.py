"""Sensor profiles in TOML files."""

import numpy as np
import pytest

from edgekit import EdgekitError, Sensor, load_sensor
from edgekit.config import load_pipeline
from edgekit_runtime.stages import Window


@pytest.fixture
def profile(tmp_path):
    def load(text):
        (tmp_path / "roof.toml").write_text(text)
        return load_sensor(tmp_path / "roof.toml")

    return load


def test_a_beam_table_gives_the_beams_and_their_field(profile):
    expected = Sensor(3, 1800, (-20, 4), intensity_max=255, beam_deg=(4, -20, -1.5))
    assert profile('base = "vlp32c"\nbeam_deg = [4, -20, -1.5]') == expected
    assert profile("columns = 1800\nintensity_max = 255\nbeam_deg = [4, -20, -1.5]") == expected


def test_kittis_car_is_masked_only_by_its_own_profile():
    # Its bonnet, a mirror and the echoes of its roof; then a car alongside and a person ahead.
    own, others = [(2.5, 0.5), (1.5, -1.1), (-1.2, 1.5), (-1.0, -1.5)], [(0.0, -1.7), (2.9, 0.0)]
    points, settings = np.float32([(x, y, -0.7) for x, y in own + others]), load_pipeline("lidar").window_settings()
    for sensor, kept in (("kitti", others), ("hdl64e", own + others)):
        np.testing.assert_allclose(Window(load_sensor(sensor), settings).push(points, None, 0)[:, :2], kept)


def test_the_mounting_and_the_clock_describe_a_body(profile):
    sensor = profile('base = "hdl32e"\nmount_xyz_m = [1, 0, 2]\nclock_offset_us = -2e3\nlevelling = "Pose"')
    assert (sensor.clock_offset_us, sensor.levelling, sensor.has_body_poses) == (-2000, "pose", True)
    assert sensor.body_from_scan @ (0, 5, 0, 1) == pytest.approx((6, 0, 2, 1))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("beams = 4\nbeam_deg = [1, 2]", "beam_deg must be 4 numbers"),
        ("beam_deg = [1, 200]", "within \\+-90"),
        ('beam_deg = "1, 2"', "beam_deg must list"),
        ("beam_deg = []", "beam_deg must list"),
        ('levelling = "posed"', "did you mean 'pose'"),
        ('leveling = "pose"', "did you mean 'levelling'"),
        ("clock_offset_us = 0.25", "whole microseconds"),
        ('check = "no"', "true or false"),
    ],
)
def test_a_bad_key_is_named(profile, line, cause):
    with pytest.raises(EdgekitError, match=f"roof.toml: .*{cause}"):
        profile(f'base = "hdl64e"\n{line}')
