from edgekit.completion_config import CompletionConfig
from edgekit.config import PRESETS
from edgekit.io import open_recording
from edgekit.models.rapidlidar_weights import read_completion_weights
from edgekit.sim import write_drive
from edgekit_runtime import load_sensor
from tests.completion_scoring import KITTI_RAW, score_drive, summary


def test_the_defaults_are_the_shipped_settings():
    assert read_completion_weights(PRESETS / "completion.safetensors")[0].config == CompletionConfig()


def test_it_beats_the_trivial_answers_on_a_simulated_street(completion_bundle, tmp_path):
    write_drive(tmp_path, load_sensor("hdl64e"), 20, seed=1)
    recording = open_recording(tmp_path / "scans", tmp_path / "poses.txt")
    fewest, _, gain = summary(score_drive(completion_bundle, recording, [10]))
    assert fewest >= 180_000 and gain >= 0.25


def test_it_beats_the_trivial_answers_on_kitti(completion_bundle, shared):
    recording = open_recording(shared / KITTI_RAW / "velodyne_points/data", shared / KITTI_RAW / "oxts")
    fewest, _, gain = summary(score_drive(completion_bundle, recording, [10]))
    assert fewest >= 180_000 and gain >= 0.25
