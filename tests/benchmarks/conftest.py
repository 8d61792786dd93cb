import os

import pytest


@pytest.fixture(scope="session")
def board():
    return os.environ.get("EDGEKIT_BENCH_BOARD", "host")
