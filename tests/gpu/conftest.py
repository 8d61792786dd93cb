import ctypes
import functools
import gc
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest

from edgekit_export.gpu.program import SOURCE_FILE, GpuProgram
from edgekit_targets.board import Gpu
from edgekit_targets.cuda import nvrtc
from tests.gpu import engines
from tests.gpu.machine import real_gpu, write_board

# Few multiprocessors, so that small tensors already get large tiles, and blocks get several work items.
SMALL_GPU = Gpu(arch="sm_86", cuda="12.6", multiprocessors=1)


@dataclass
class Fake:
    folder: Path
    state: engines.DriverState
    board: str

    def settings(self, arch=86, version=12060):
        return "FAKE_CUDA", f"{arch} {version} {self.folder}"


@pytest.fixture(scope="session", autouse=True)
def _each_source_compiled_once():
    with mock.patch.object(nvrtc, "_compile_module", functools.cache(nvrtc._compile_module)):
        yield


@pytest.fixture(scope="session")
def fake_driver(tmp_path_factory):
    """Loaded, so that bundles find it by its name. It has no device until a test gives it one."""
    if real_gpu():
        pytest.skip("this machine has a real driver")
    folder = tmp_path_factory.mktemp("fake-cuda")
    state = engines.DriverState.in_dll(ctypes.CDLL(str(engines.build_driver(folder))), "fake_cuda")
    return Fake(folder, state, write_board(folder / "small-gpu.toml", SMALL_GPU))


def after_each_compile(monkeypatch, action):
    def compile_kernels(program, folder, plan, original=GpuProgram.compile):
        result = original(program, folder, plan)
        action(program, (folder / SOURCE_FILE).read_text())
        return result

    monkeypatch.setattr(GpuProgram, "compile", compile_kernels)


@pytest.fixture
def fake(fake_driver, monkeypatch):
    """With a device. The test must not misuse it, or leave anything on it."""
    monkeypatch.setenv(*fake_driver.settings())
    ctypes.memset(ctypes.byref(fake_driver.state), 0, ctypes.sizeof(fake_driver.state))
    yield fake_driver
    gc.collect()
    assert (fake_driver.state.misuses, fake_driver.state.objects, fake_driver.state.retained) == (0, 0, 0)


@pytest.fixture
def gpu_board(request, tmp_path, monkeypatch):
    """A board whose bundles run here: on the real GPU if there is one, and else on the emulation."""
    if real_gpu():
        return write_board(tmp_path / "this-gpu.toml", real_gpu())
    fake = request.getfixturevalue("fake")
    after_each_compile(monkeypatch, lambda _, source: engines.emulate(source, fake.folder))
    return fake.board


@pytest.fixture
def opencl(fake, monkeypatch):
    """Makes PoCL run the kernels of the fake driver's board."""
    engine = engines.OpenCl()
    fake.state.engine = engine.engine
    after_each_compile(
        monkeypatch, lambda program, text: (engines.register(text, fake.folder), engine.add(program.functions))
    )
    return engine
