"""Builds and runs the programs in c/."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
RUNTIME = HERE.parents[1] / "runtime"
STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Werror")
MEMORY_SANITISERS = "address,undefined,float-cast-overflow"


def call(*command, stdin=None, stream="stdout"):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, stdin=stdin)
    assert result.returncode == 0, result.stdout + result.stderr
    return getattr(result, stream)


def with_fixed_addresses(program):
    """Older sanitisers fail at random under the wide address randomisation of newer kernels."""
    fixed = "setarch", platform.machine(), "-R"
    return (*fixed, program) if subprocess.run([*fixed, "true"], capture_output=True).returncode == 0 else (program,)


def cmake(source, build, *settings, compiler="gcc"):
    call(compiler, "--version")
    call("cmake", "-S", source, "-B", build, f"-DCMAKE_C_COMPILER={compiler}", *settings)
    call("cmake", "--build", build)


def link(name, bundle, folder, *extra):
    options = "-std=c11", "-Wall", "-Werror", *extra, f"-I{bundle}", "-o", folder / name
    call("gcc", *options, HERE / "c" / f"{name}.c", bundle / "libedgekit.a", "-lm", "-pthread")
    return folder / name
