import json
import shutil

import numpy as np
import pytest

from edgekit.cli import main
from edgekit_runtime.bundle import sha256_of
from tests.onnx_models import Model


@pytest.fixture
def command(capsys):
    """Runs edgekit, and gives its exit code and what it printed on stdout and on stderr."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def own_drive(short_drive, tmp_path):
    return shutil.copytree(short_drive, tmp_path / "drive")


@pytest.fixture
def own_bundle(lidar_bundle, tmp_path):
    return shutil.copytree(lidar_bundle, tmp_path / "bundle")


@pytest.fixture
def reseal():
    """Makes a bundle's manifest accept a file that the test has changed."""

    def update(bundle, name):
        manifest = json.loads((bundle / "manifest.json").read_text())
        manifest["checksums"][name] = sha256_of(bundle / name)
        (bundle / "manifest.json").write_text(json.dumps(manifest))

    return update


@pytest.fixture(scope="session")
def onnx_case(tmp_path_factory):
    """A bundle that looks rows up in a table, its inputs as a file, and the expected output."""
    folder, model = tmp_path_factory.mktemp("onnx"), Model()
    table, rows = model.normal(50, 7), np.arange(30_000) % 50  # larger than a pipe, in both directions
    model.output(model.op("Add", model.op("Gather", table, model.input(rows, "n")), model.input((7,))))
    np.savez(folder / "in.npz", **model.feeds)
    return model.compile(folder), folder / "in.npz", {model.outputs[0]: table[rows] + model.feeds["in1"]}
