import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder that holds the real recordings (data/) and the reference outputs (golden/)."""
    folder = os.environ.get("EDGEKIT_TEST_DATA")
    if not folder:
        pytest.skip("EDGEKIT_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def lidar_bundle(tmp_path_factory):
    """The shipped preset, compiled for this machine. Tests must not change it."""
    from edgekit.compile import compile_bundle

    folder = tmp_path_factory.mktemp("preset") / "bundle"
    compile_bundle("lidar", folder)
    return folder


@pytest.fixture(scope="session")
def event_bundle(tmp_path_factory):
    """The shipped event preset, compiled for this machine. Tests must not change it."""
    from edgekit.compile import compile_bundle

    folder = tmp_path_factory.mktemp("event-preset") / "bundle"
    compile_bundle("events", folder)
    return folder


@pytest.fixture(scope="session")
def short_drive(tmp_path_factory):
    """Four simulated scans in scans/, with poses.txt and labels.jsonl. Tests must not change it."""
    from edgekit import load_sensor
    from edgekit.sim import write_drive

    folder = tmp_path_factory.mktemp("simulated") / "drive"
    write_drive(folder, load_sensor("hdl64e"), frames=4, seed=1)
    return folder
