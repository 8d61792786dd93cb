"""The size of the core, and how long `full` takes to load. Files are in the page cache."""

import statistics
import sys

import pytest

from edgekit_runtime.zig import link
from edgekit_targets import toolchain
from edgekit_targets.board import known_boards
from tests.benchmarks.figures import size, span
from tests.benchmarks.recipes import FULL
from tests.benchmarks.test_interfaces import c_program
from tests.benchmarks.timing import QUICK, process

RUNS = 1 if QUICK else 11
LOAD = """
import sys, time
start = time.perf_counter()
import edgekit_runtime
pipeline = edgekit_runtime.load(sys.argv[1], "hdl64e", threads=2, realtime=True, camera="gen4")
print(time.perf_counter() - start)
"""


@pytest.mark.parametrize("name", ["x86-avx2", "x86-avx512", "arm64"])
def test_size_of_the_core(record, name, tmp_path):
    """All of it, stripped, including the stages that a given bundle leaves out."""
    board, library = known_boards()[name], tmp_path / "core.so"
    options = "-target", f"{board.arch}-linux-gnu.{board.glibc}", "-shared", "-s", "-Wl,--no-gc-sections"
    link(*options, *toolchain.core_objects(board), *toolchain.LIBRARIES, "-o", library)
    record.goal(f"The C core for `{name}`, stripped", library.stat().st_size, 300e3, 150e3, size)


@pytest.mark.parametrize("library", ["libedgekit.a", "libedgekit.so"])
@pytest.mark.parametrize("recipe", [FULL])
def test_loading_from_c(record, recipe, library, tmp_path):
    """The whole life of a process, so that the dynamic loader counts."""
    run = process(c_program("load.c", recipe.bundle, tmp_path, library=library), runs=RUNS)
    record.goal(f"Loading `full` from C, with `{library}`", run.seconds, 0.1, 0.02, span)


@pytest.mark.parametrize("recipe", [FULL])
def test_importing_and_loading_from_python(record, recipe):
    """Without the interpreter's own start and end."""
    seconds = statistics.median(float(process(sys.executable, "-c", LOAD, recipe.bundle).output) for _ in range(RUNS))
    record.goal("Importing the Python runtime and loading `full`", seconds, 0.3, 0.15, span)
