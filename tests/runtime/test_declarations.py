import subprocess
import sys

import pytest

from edgekit_runtime import declarations
from edgekit_runtime.native import ffi


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def assert_loads():
    assert declarations.load_ffi().sizeof("edgekit_frame") == ffi.sizeof("edgekit_frame")


def test_a_second_import_parses_nothing(cache):
    code = "import sys, edgekit_runtime.native; print('pycparser' in sys.modules)"
    assert [subprocess.check_output([sys.executable, "-c", code], text=True) for _ in range(2)] == ["True\n", "False\n"]


def test_a_damaged_cache_is_replaced(cache):
    assert_loads()
    [path] = (cache / "edgekit").iterdir()
    whole = path.read_bytes()
    for damaged in (b"", whole[:999], bytes(len(whole)), whole.replace(b"\\x01", b"\\x02", 1)):
        path.write_bytes(damaged)
        assert_loads()
        assert path.read_bytes() == whole


def test_a_cache_that_cannot_be_written_is_no_error(cache):
    cache.write_text("a file in the folder's place")
    assert_loads()
