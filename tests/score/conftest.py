import json
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def official():
    """What nuscenes-devkit 1.2.0 and KITTI's C++ evaluation gave for the submissions of the seeded cases.

    A nuScenes class has its four APs and five errors; a KITTI row has easy, moderate and hard.
    """
    return json.loads(Path(__file__).with_name("official_figures.json").read_text())
