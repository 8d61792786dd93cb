import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor

from edgekit_runtime import zig


def test_a_library_builds_none_of_zigs_own_runtimes(tmp_path, monkeypatch):
    monkeypatch.setenv("ZIG_GLOBAL_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "root.c").write_text("#include <math.h>\nint root(int x) { return cbrt(x) + 0.5; }")
    zig.link("-shared", tmp_path / "root.c", "-lm", "-o", tmp_path / "root.so")
    assert ctypes.CDLL(tmp_path / "root.so").root(27) == 3
    assert not list((tmp_path / "cache").glob("**/*_rt.a"))


def test_an_object_that_calls_an_arithmetic_helper_gets_it(tmp_path):
    (tmp_path / "wide.c").write_text("int wide(int a, int b) { return ((__int128)a << 70) / ((__int128)b << 65 | 1); }")
    zig.link("-shared", tmp_path / "wide.c", "-o", tmp_path / "wide.so")
    assert ctypes.CDLL(tmp_path / "wide.so").wide(3, 5) == 19
    assert b"__divti3" not in (tmp_path / "wide.so").read_bytes()  # which this process might have lent it


def test_two_that_want_the_same_folder_build_it_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    builds, second = [], threading.Event()

    def build(folder):
        builds.append(folder)
        second.set() if len(builds) > 1 else second.wait(0.2)

    with ThreadPoolExecutor(2) as pool:
        [folder] = set(pool.map(lambda _: zig.cached("thing", [], build), range(2)))
    assert len(builds) == 1 and list((tmp_path / "edgekit").iterdir()) == [folder]
