"""Every trained preset for a GPU, which is too slow for CI. It needs none: without one, the kernels are emulated."""

import pytest

from edgekit.compile import compile_bundle
from edgekit_runtime.selftest import self_test
from edgekit_targets.board import load_board
from edgekit_targets.cuda import nvrtc
from tests.gpu.conftest import fake, fake_driver, gpu_board  # noqa: F401
from tests.gpu.test_machine_code import stack_bytes

pytestmark = pytest.mark.long


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("preset", ["full", "lidar-voxel", "lidar-ptv3"])
def test_a_preset_passes_its_self_test_and_compiles_for_each_jetson(benchmark, gpu_board, preset, precision, tmp_path):  # noqa: F811
    benchmark.pedantic(compile_bundle, (preset, tmp_path / "bundle", gpu_board), {"precision": precision})
    checks = self_test(tmp_path / "bundle")
    print(f"\n{preset} in {precision}:", *checks, sep="\n  ")
    assert checks and all(check.passed for check in checks)
    for board in ("jetson-xavier-nx", "jetson-orin-nano"):
        [module] = nvrtc.compile_modules([(tmp_path / "bundle" / "kernels.cu").read_text()], load_board(board).gpu)
        sizes = stack_bytes(module)
        print(f"  {board}: {sum(map(bool, sizes))} of {len(sizes)} kernels spill, at most {max(sizes)} bytes")
        assert max(sizes) <= 16, "the assembler may give up a few words to fit one more block, but no array"
