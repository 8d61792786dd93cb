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
