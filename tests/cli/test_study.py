import json

import pytest

from edgekit.config import load_pipeline
from edgekit.study.command import fairness_notes
from edgekit.study.networks import TRAINED_MODES, find_backbones
from edgekit.train import loop

TINY = """
base = "lidar-voxel"
[window]
sweeps = 2
trained_modes = ["NF"]
[detector]
range_m = [-12.8, -12.8, -1.6, 12.8, 12.8, 3.2]
cell_m = 1.6
stages = [{ width = 16, stride = 1, convs = 1 }]
neck_width = 16
head_stride = 1
head_width = 16
[detector.voxels]
layer_m = 4.8
levels = [{ width = 16, blocks = 1 }]
event_aware_levels = [{ width = 32, blocks = 1 }]
output_width = 16
"""


def test_a_stopped_study_resumes_and_fills_every_table(command, tmp_path, monkeypatch):
    (tmp_path / "tiny.toml").write_text(TINY)
    (tmp_path / "sensor.toml").write_text("beams = 32\ncolumns = 400\nvfov_deg = [-25, 5]\n")
    output, train_detector = tmp_path / "out", loop.train_detector
    arguments = "study", tmp_path / "tiny.toml", "-o", output, "--sensor", tmp_path / "sensor.toml"
    arguments += "--steps", 2, "--drives", 2

    def train_and_stop(config, *others, **options):
        assert config.window.trained_modes == TRAINED_MODES
        train_detector(config, *others, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(loop, "train_detector", train_and_stop)
        assert command(*arguments)[0] == 130
    (output / "study.md").write_text("mine")
    code, _, error = command(*arguments)
    assert code == 2 and "study.md: was not written by a study" in error
    (output / "study.md").rename(output / "notes.md")

    code, printed, progress = command(*arguments)
    assert code == 0, progress
    assert "plain: already trained" in progress and "event-aware: Training" in progress
    assert (output / "notes.md").read_text() == "mine"
    assert printed.startswith((output / "study.md").read_text(encoding="utf-8"))
    assert printed.count("\n## ") == printed.count("(simulated)") == 6

    study = json.loads((output / "study.json").read_text(), parse_constant=pytest.fail)
    assert study["backbones"]["event-aware"]["parameters"] > study["backbones"]["plain"]["parameters"]
    for backbone in study["backbones"]:
        points = {row["input"]: row["points"] for row in study["inputs"] if row["backbone"] == backbone}
        assert points["2F"] > points["1F+1T"] > points["2T"] == points["2R"]
    [line] = (row["kept"] for row in study["models"] if row["model"] == "line")
    assert line["all"] == pytest.approx(points["2T"] / points["2F"], abs=0.02)
    assert study["pose_noise"][0]["kept"] == line and study["pose_noise"][-1]["kept"]["all"] > line["all"]
    assert [row["beams"] for row in study["thinned_reference"]] == [32, 16]
    assert [row["input"] for row in study["waymo"]] == ["3F", "1F+2T"]
    assert 2 * 64 * 2650 < study["waymo"][0]["points"] <= 3 * 64 * 2650
    assert study["notes"] == []


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["completion"], "no other stage"),
        (["lidar", "--set", "window.sweeps=1"], "2 or more"),
        (["lidar", "--weights", "mine.safetensors"], "BACKBONE=FILE"),
        (["lidar", "--weights", "event-aware=lidar"], "unknown backbone 'event-aware'"),
        (["lidar", "--weights", "plain=mine.onnx"], "not ONNX files"),
        (["lidar", "--weights", "plain=missing"], "missing: no such file"),
        (["lidar-voxel", "--weights", "event-aware=lidar"], "lidar.safetensors"),
        (["lidar", "--labels", "labels.jsonl"], "--labels needs --lidar"),
        (["lidar", "--lidar", "scans"], "needs --labels"),
        (["lidar", "--lidar", "scans", "--labels", "labels.jsonl", "--test-share", "30"], "at most 1"),
    ],
)
def test_bad_input_is_refused_before_any_training(command, tmp_path, arguments, message):
    code, _, error = command("study", *arguments, "-o", tmp_path / "out")
    assert code == 2 and message in error and not list(tmp_path.iterdir())


def test_a_folder_of_the_users_is_refused(command, tmp_path):
    (tmp_path / "study.json").write_text("mine")
    code, _, error = command("study", "lidar", "-o", tmp_path)
    assert code == 2 and "neither empty nor" in error and (tmp_path / "study.json").read_text() == "mine"


def test_the_backbones_differ_only_in_their_levels():
    plain, aware = find_backbones("lidar-ptv3", ["detector.voxels.event_aware=true"], {})
    assert plain.config == load_pipeline("lidar-ptv3")
    assert aware.config == load_pipeline("lidar-ptv3", ["detector.voxels.event_aware=true"])


def test_unequal_training_and_missing_rows_are_pointed_out():
    assert "One backbone was trained here and one given" in fairness_notes(["plain", "event-aware"], {"plain": 0})[-1]
    assert [backbone.name for backbone in find_backbones("lidar", [], {})] == ["plain"]
    assert "no event-aware backbone" in fairness_notes(["plain"], {})[0]
