"""Builds and runs the programs in c/."""

import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
RUNTIME = HERE.parents[1] / "runtime"
STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Werror")


def call(*command, stdin=None):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, stdin=stdin)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def cmake(source, build, *settings):
    call("gcc", "--version")
    call("cmake", "-S", source, "-B", build, "-DCMAKE_C_COMPILER=gcc", *settings)
    call("cmake", "--build", build)


def link(name, bundle, folder, *extra):
    options = "-std=c11", "-Wall", "-Werror", *extra, f"-I{bundle}", "-o", folder / name
    call("gcc", *options, HERE / "c" / f"{name}.c", bundle / "libedgekit.a", "-lm", "-pthread")
    return folder / name
