import functools
from pathlib import Path

import pytest

from edgekit.io import Scan
from tests.flights import flight


@pytest.fixture(scope="session")
def simulated():
    """Two scans of different streets."""

    @functools.cache
    def scans(sensor, height_m=None, tilt_deg=0.0):
        shots = (flight(sensor, seed, 1, height_m, tilt_deg)[0][0] for seed in range(2))
        return [Scan(frame, Path("scan.bin"), shot.points, shot.pose, 0) for frame, shot in enumerate(shots)]

    return scans
