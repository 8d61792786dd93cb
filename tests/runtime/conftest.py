import platform

import pytest

from edgekit_runtime.native import host_library
from edgekit_targets.board import known_boards

X86 = platform.machine() == "x86_64"
CPUS = ["native", "baseline", *(["x86_64_v3"] if X86 and known_boards()["x86-avx2"].runs_here() else [])]


@pytest.fixture(params=CPUS)
def library(request):
    """The core in each vector form that this machine runs; `baseline` is the portable one."""
    return host_library(request.param)
