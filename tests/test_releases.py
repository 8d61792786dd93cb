"""What earlier releases stored must keep working. Each is taken from the repository's history."""

import contextlib
import dataclasses
import functools
import json
import tomllib

import numpy as np
import pytest

import edgekit
from edgekit.cli import main
from edgekit.compile import compile_bundle
from edgekit.config import load_pipeline
from edgekit.io import open_recording
from edgekit.models.centerpoint import CenterPoint
from edgekit.models.checkpoints import load_detector
from edgekit.models.rapidlidar_weights import read_completion_weights
from edgekit.models.ssla_weights import read_event_weights
from edgekit_runtime.bundle import read_manifest
from edgekit_targets.board import load_board
from tests.detectors import largest_difference_m
from tests.releases import store_with

RELEASES = {
    "bundle format 1": "7a7e76d",
    "bundle format 2": "d4f22bc",
    "bundle format 3": "7c3c2e0",
    "bundle format 4": "d8f15a9",
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory, short_drive):
    @functools.cache
    def by(commit):
        store_with(commit, folder := tmp_path_factory.mktemp("release"), short_drive)
        return folder

    return by


@pytest.fixture(params=RELEASES.values(), ids=RELEASES)
def old_bundle(request, stored):
    return stored(request.param) / "bundle"


@pytest.fixture(scope="module")
def last(stored):
    return stored([*RELEASES.values()][-1])


@pytest.fixture(scope="module")
def recompiled(last):
    """Today's preset with the last release's tuning file, and with the weights that all the releases shipped."""
    weights = {"detector": last / "edgekit/presets/lidar.safetensors"}
    compile_bundle("lidar", last / "recompiled", weights=weights, tuning=last / "tuning.toml")
    return last / "recompiled"


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code


def test_an_old_bundle_gives_the_boxes_of_its_weights(old_bundle, recompiled, short_drive):
    points = open_recording(short_drive)[0].points
    with edgekit.load(old_bundle, threads=2) as old, edgekit.load(recompiled) as new:
        boxes = old.push_scan(points).boxes
        assert [box.label for box in boxes] == [box.label for box in new.push_scan(points).boxes] != []
        assert old.push_scan(np.rec.fromarrays(points.T.astype(float), names="x,y,z,intensity")).boxes == boxes
        assert old.counters()["frames_on_time"] == 2
        assert edgekit.Eventifier(library=old.library).push(points.astype(float), None).unreferenced == len(points)


def test_an_old_bundle_says_what_it_cannot_do(old_bundle, short_drive, caplog):
    points = open_recording(short_drive)[0].points
    uneven = dataclasses.replace(edgekit.load_sensor("hdl64e"), beam_deg=np.linspace(-24.9, 2, 64))
    with edgekit.load(old_bundle, uneven, threads=2) as old:
        version, boxes = old.manifest["format_version"], old.push_scan(points).boxes
        assert boxes and ("too old for beam_deg" in caplog.text) == (version < 4)
        if version >= 3:
            old.offer_scan(points)
            assert old.next_frame().boxes == boxes and old.layers()
        calls = {
            "layers": (3, old.layers),
            "begin_scan": (4, lambda: old.begin_scan(points) or old.reset()),
            "de-skewing": (4, lambda: old.push_scan(points, np.eye(4), 0, offsets_s=np.zeros(len(points)))),
            "push_pose": (4, lambda: old.push_pose(np.eye(4), 0)),
        }
        for feature, (first_version, call) in calls.items():
            lacks = pytest.raises(edgekit.EdgekitError, match=f"too old for {feature}")
            with lacks if version < first_version else contextlib.nullcontext():
                call()


def test_an_old_bundle_runs_and_is_accepted(old_bundle, last, short_drive, tmp_path, capsys):
    with edgekit.load(old_bundle) as old:
        boxes = old.push_scan(open_recording(short_drive)[0].points).boxes
    assert command("inspect", old_bundle) == 0
    assert command("run", old_bundle, "--lidar", short_drive, "-o", tmp_path / "results.jsonl") == 0
    assert ("too old for levelling" in capsys.readouterr().out) == (old.manifest["format_version"] < 4)
    assert len(json.loads((tmp_path / "results.jsonl").read_text().splitlines()[0])["boxes"]) == len(boxes)
    options = "--lidar", short_drive, "--frames", 4, "--baseline", last / "report", "-o", tmp_path / "report"
    assert command("accept", old_bundle, *options) in (1, 3)
    report = json.loads((tmp_path / "report" / "report.json").read_text())
    assert [gate["verdict"] for gate in report["gates"] if gate["name"] == "same_boxes"] == ["pass"]
    assert report["baseline"]["changes"]


def test_an_old_tuning_file_sets_its_layers_and_changes_no_box(last, recompiled, short_drive):
    record = read_manifest(recompiled)["tuning"]
    assert record["layers"] == tomllib.loads((last / "tuning.toml").read_text())["layers"] != {}
    points = open_recording(short_drive)[0].points
    with edgekit.load(last / "bundle") as old, edgekit.load(recompiled) as new:
        assert largest_difference_m(new.push_scan(points).boxes, old.push_scan(points).boxes) < 0.01


def test_old_weights_fit_todays_presets(last):
    presets = last / "edgekit/presets"
    for name in ("lidar", "lidar-voxel", "lidar-ptv3"):
        config = load_pipeline(name).detector
        assert load_detector(CenterPoint(config), config, presets / f"{name}.safetensors") == {"format": "edgekit"}
    assert read_completion_weights(presets / "completion.safetensors", load_pipeline("completion").completion)
    model, settings = read_event_weights(presets / "events.safetensors")
    config = load_pipeline("events").events.over(settings)
    assert (config.size, len(config.classes)) == (model.size, model.class_count)


def test_old_pipeline_and_board_files_open(last):
    pipelines = [load_pipeline(path) for path in (last / "edgekit/presets").glob("*.toml")]
    boards = {path.stem: load_board(str(path)).name for path in (last / "boards").glob("*.toml")}
    assert len(pipelines) > 20 and len(boards) > 10 and [*boards] == [*boards.values()]
