import json
import subprocess
import sys

import numpy as np
import pytest

from edgekit import cli


def run(*arguments):
    return subprocess.run([sys.executable, "-m", "edgekit", *map(str, arguments)], capture_output=True, text=True)


def test_scans(tmp_path):
    for name, count in (("0.bin", 3), ("1.bin", 0), ("2.bin", 4)):
        np.zeros((count, 4), np.float32).tofile(tmp_path / name)
    facts = json.loads(run("inspect", tmp_path, "--json").stdout)
    assert (facts["frames"], facts["points"]) == (3, 7)


def test_a_bundle_shows_its_manifest(tmp_path):
    manifest = {"format": "edgekit-bundle", "format_version": 1, "board": {"name": "host"}}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    assert json.loads(run("inspect", tmp_path, "--json").stdout) == manifest
    assert run("inspect", tmp_path).stdout == "format: edgekit-bundle\nformat_version: 1\nboard:\n  name: host\n"


@pytest.mark.parametrize("name", ["[red]" + "long " * 30, "x" * 300], ids=["missing", "os-error"])
def test_bad_input_is_one_plain_line(tmp_path, name):
    result = run("inspect", tmp_path / name)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith(f"error: {tmp_path / name}") and result.stderr.count("\n") == 1


def test_ctrl_c_exits_130(tmp_path, monkeypatch):
    def interrupt(path):
        raise KeyboardInterrupt

    monkeypatch.setattr(cli.inspect, "open_recording", interrupt)
    with pytest.raises(SystemExit, match="130"):
        cli.main(["inspect", str(tmp_path)])


def test_version():
    assert run("--version").stdout.startswith("edgekit 0.")
