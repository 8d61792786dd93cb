import platform
import re

import pytest

from edgekit_runtime.native import host_library
from edgekit_targets.board import known_boards
from tests.conftest import made_once
from tests.runtime.c_programs import HERE, cmake

X86 = platform.machine() == "x86_64"
CPUS = ["native", "baseline", *(["x86_64_v3"] if X86 and known_boards()["x86-avx2"].runs_here() else [])]


@pytest.fixture(params=CPUS)
def library(request):
    """The core in each vector form that this machine runs; `baseline` is the portable one."""
    return host_library(request.param)


@pytest.fixture(scope="session")
def sanitised(tmp_path_factory):
    """Gives the folder of the core, and of the programs that need no bundle, as built with these sanitisers."""

    def built(sanitisers, cpu_flags="-march=native"):
        settings = f"-DEDGEKIT_SANITIZE={sanitisers}", f"-DEDGEKIT_CPU_FLAGS={cpu_flags}", "-DCMAKE_C_FLAGS=-O1"
        name = re.sub(r"\W", "-", sanitisers + cpu_flags)
        return made_once(tmp_path_factory, name, lambda folder: cmake(HERE / "c", folder, *settings))

    return built
