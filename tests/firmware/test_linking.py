"""Links a bundle as a user does: from a project outside the checkout, after both were moved to paths with spaces."""

import functools
import importlib.util
import platform
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from edgekit_export.reference import run_reference
from tests.onnx_models import Model
from tests.runtime.c_programs import STRICT, call, cmake

SYSROOT = Path("/usr/aarch64-linux-gnu")
ON_X86 = platform.machine() == "x86_64"
EMULATES = SYSROOT.is_dir() and shutil.which("qemu-aarch64")
BOARDS = [
    "host",
    pytest.param("arm64", marks=pytest.mark.skipif(not EMULATES, reason="needs qemu-user and libc6-arm64-cross")),
]


class Moved(NamedTuple):
    folder: Path
    expected: np.ndarray


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    @functools.cache
    def bundle(board, seed=0):
        m, folder = Model(seed), tmp_path_factory.mktemp(board)
        x = m.input(np.arange(2 * 9 * 7, dtype=np.float32).reshape(1, 2, 9, 7))
        m.output(m.op("Tanh", m.conv(m.op("Mul", x, 0.01), 2, 5, relu=False)))
        [expected] = run_reference(m.proto(), m.feeds).values()
        return Moved(m.compile(folder, board).rename(folder / "front lidar"), expected.ravel())

    return bundle


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(Path(__file__).with_name("consumer"), tmp_path / "my firmware")


def compiler(board, folder):
    if board == "host":
        return "gcc"
    script, zig = folder / "aarch64-cc", Path(importlib.util.find_spec("ziglang").origin).with_name("zig")
    script.write_text(f'#!/bin/sh\nexec {shlex.quote(str(zig))} cc -O2 -target aarch64-linux-gnu.2.31 "$@"\n')
    script.chmod(0o755)
    return script


def check(program, expected, board="host", shared=False):
    emulator = ("qemu-aarch64", "-L", SYSROOT) if board != "host" else ()
    np.testing.assert_allclose(np.array(call(*emulator, program).split(), float), expected, atol=1e-5)
    assert ("[libedgekit-" in call("readelf", "--dynamic", program)) == shared


def pkg_config(bundle, *options):
    call("pkg-config", "--version")
    return shlex.split(call("env", f"PKG_CONFIG_PATH={bundle}", "pkg-config", "--cflags", "--libs", *options))


@pytest.mark.parametrize("board", BOARDS)
def test_find_package(moved, board, project, tmp_path):
    bundle, build = moved(board), project / "build"
    cross = ("-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64") if board != "host" else ()
    cmake(project, build, f"-DCMAKE_PREFIX_PATH={bundle.folder}", *cross, compiler=compiler(board, tmp_path))
    check(build / "static", bundle.expected, board)
    check(build / "shared", bundle.expected, board, shared=True)


@pytest.mark.parametrize("package", ["edgekit", "edgekit-static"])
@pytest.mark.parametrize("board", BOARDS)
def test_pkg_config(moved, board, package, project, tmp_path):
    bundle, program = moved(board), project / "program"
    flags = *pkg_config(bundle.folder, package), f"-Wl,-rpath,{bundle.folder}"
    call(compiler(board, tmp_path), "-std=c11", *STRICT, project / "main.c", *flags, "-o", program)
    check(program, bundle.expected, board, shared=package == "edgekit")


@pytest.mark.parametrize("cc", ["musl-gcc", "gcc"])
def test_a_wholly_static_program(moved, cc, project):
    bundle, program = moved("host"), project / "program"
    call(cc, "-static", project / "main.c", *pkg_config(bundle.folder, "--static", "edgekit"), "-o", program)
    check(program, bundle.expected)
    assert "INTERP" not in call("readelf", "--program-headers", program)


def test_two_bundles_in_one_cmake_project(moved, project):
    first, second = moved("host"), moved("host", seed=1)
    cmake(project, project / "build", f"-Dedgekit_DIR={first.folder}", f"-DSECOND={second.folder}")
    for kind in ("static", "shared"):
        check(project / "build" / kind, np.concatenate([second.expected, first.expected]), shared=kind == "shared")


@pytest.mark.skipif(not ON_X86, reason="needs a host that is not Arm")
def test_cmake_names_a_bundle_for_another_processor(moved, project):
    call("cc", "--version")
    command = "cmake", "-S", project, "-B", project / "build", f"-Dedgekit_DIR={moved('arm64').folder}"
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode and "is for aarch64, but this build is for x86_64" in " ".join(result.stderr.split())
