import sys
from pathlib import Path

from tests.runtime.c_programs import call


def test_the_runtime_says_where_its_examples_are():
    folder = Path(call(sys.executable, "-m", "edgekit_runtime.examples").strip())
    assert (folder / "vehicle.service").is_file()
