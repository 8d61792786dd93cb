"""Benchmarks record rows through `record`. They reach the page that EDGEKIT_BENCH_PAGE names, if it names one."""

import os
import platform
from datetime import date
from importlib import metadata
from pathlib import Path

import cpuinfo
import pytest

from edgekit_runtime.native import host_library
from tests.benchmarks import builds, drives, page
from tests.benchmarks.figures import Recorder, number
from tests.benchmarks.timing import QUICK

LIBRARIES = "onnxruntime openvino torch numba numpy spconv evt3 faery evlib plyfile pypcd4 pyarrow rosbags mcap"
LIBRARIES += " ouster-sdk apache-tvm"


def _recipes(item):
    from tests.benchmarks.recipes import Recipe

    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return [value for value in values if isinstance(value, Recipe)]


def _records(item):
    return "record" in getattr(item, "fixturenames", ())


def _follows_board(item):
    return "board" in item.fixturenames or bool(_recipes(item))


def pytest_make_parametrize_id(val):
    return getattr(val, "slug", None)


def pytest_collection_modifyitems(items):
    for item in filter(_records, items):
        if builds.BOARD != "host" and not _follows_board(item):
            item.add_marker(pytest.mark.skip(reason="it does not depend on the board"))


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """pytest-benchmark times each as a whole, so its own table shows where the run's time went."""
    if not _records(pyfuncitem):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
    pyfuncitem.funcargs["benchmark"].pedantic(pyfuncitem.obj, kwargs=arguments)
    return True


@pytest.fixture(scope="session")
def built_ahead(request):
    items = [item for item in request.session.items if _records(item) and not item.get_closest_marker("skip")]
    has_data = bool(os.environ.get("EDGEKIT_TEST_DATA"))
    builds.build_ahead(
        recipe for item in items if has_data or "shared" not in item.fixturenames for recipe in _recipes(item)
    )
    os.sync()  # or the bundles would be written out during the first timings


@pytest.fixture(scope="session")
def page_path(tmp_path_factory):
    if os.environ.get("EDGEKIT_BENCH_PAGE") and not QUICK:
        path = Path(os.environ["EDGEKIT_BENCH_PAGE"]).absolute()
    else:
        text = (builds.ROOT / "docs" / "performance.md").read_text(encoding="utf-8")
        (path := tmp_path_factory.mktemp("page") / "performance.md").write_text(page.emptied(text), encoding="utf-8")
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    versions = [f"{name} {installed[name]}" for name in LIBRARIES.split() if name in installed]
    peak_per_s = max(host_library().edgekit_measure_peak() for _ in range(20))
    cells = {"Cores": len(os.sched_getaffinity(0)), "Peak of a core": f"{number(2 * peak_per_s / 1e9)} GFLOP/s"}
    cells |= {"Last run": date.today(), "Versions": ", ".join([f"Python {platform.python_version()}", *versions])}
    info = cpuinfo.get_cpu_info()
    family = f", family {info['family']}" if "family" in info else ""
    Recorder(path)("machine", {"Processor": info.get("brand_raw", info["arch"]) + family}, cells)
    return path


@pytest.fixture
def record(benchmark, built_ahead, page_path):
    recorder = Recorder(page_path, builds.BOARD)
    benchmark.extra_info["rows"] = recorder.recorded
    return recorder


@pytest.fixture(scope="session")
def board():
    return builds.BOARD


@pytest.fixture(scope="session")
def scans(shared):
    return drives.kitti_scans()
