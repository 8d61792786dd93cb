import os

import pytest

from edgekit.io import open_recording
from tests.benchmarks.drives import SENSOR


@pytest.fixture(scope="session")
def board():
    return os.environ.get("EDGEKIT_BENCH_BOARD", "host")


@pytest.fixture(scope="module")
def kitti(shared):
    folder = shared / "data" / "kitti_raw_0005"
    return folder / "2011_09_26" / "2011_09_26_drive_0005_sync", folder / "poses_kissicp_DERIVED.txt"


@pytest.fixture(scope="module")
def scans(kitti):
    return list(open_recording(*kitti, SENSOR))
