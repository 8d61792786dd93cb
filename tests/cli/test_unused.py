import json
import re

import pytest

import edgekit.compile


def warned_of(result):
    code, _, error = result
    assert code == 0, error
    return re.findall(r"^warning: (\S+) has no effect", error, re.MULTILINE)


def test_run_names_the_options_that_it_cannot_use(command, event_bundle, clip_file, tmp_path):
    arguments = "run", event_bundle, "--events", clip_file, "-o", tmp_path / "out"
    unused = "--sensor", "hdl64e", "--topic", "/points", "--frame-cpus", 0
    assert warned_of(command(*arguments)) == []
    assert warned_of(command(*arguments, *unused)) == list(unused[::2])


def test_inspect_takes_a_sensor_only_for_scans(command, short_drive, clip_file):
    assert warned_of(command("inspect", short_drive / "scans", "--sensor", "hdl64e", "--topic", "/a")) == ["--topic"]
    assert warned_of(command("inspect", clip_file, "--sensor", "hdl64e")) == ["--sensor"]


@pytest.mark.parametrize("option", ["--events", "--lidar", "--sensor"])
def test_compile_names_the_inputs_that_calibrate_nothing(command, event_bundle, short_drive, monkeypatch, option):
    manifest = json.loads((event_bundle / "manifest.json").read_text())
    monkeypatch.setattr(edgekit.compile, "compile_bundle", lambda *_: manifest)
    value = {"--events": "events.raw", "--lidar": short_drive / "scans", "--sensor": "vlp32c"}[option]
    assert warned_of(command("compile", "events", "--precision", "fp16", option, value, "-o", "unused")) == [option]
