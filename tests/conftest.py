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
