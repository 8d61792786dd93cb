"""Listing and probing boards, their limits when compiling, the checks when loading, and the self-test."""

import json
import os
import platform
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import edgekit
from edgekit.replay import Replayer
from edgekit_runtime.placement import board_defaults
from edgekit_runtime.selftest import self_test
from edgekit_targets.board import known_boards, load_board
from tests.cli.conftest import named
from tests.onnx_models import Model

CLOCKED = "--set", "board.cores=2", "--set", "board.clock_mhz=1000", "--set", "board.fma_per_cycle=1"


@pytest.fixture
def product(tmp_path):
    """An ONNX file of 40 x 64 x 512 multiply-adds, and 64 x 512 more for each of a count of rows."""
    m = Model()
    m.output(*(m.op("MatMul", m.input((40, 64), count), m.normal(64, 512)) for count in (None, "rows")))
    (tmp_path / "m.onnx").write_bytes(m.proto().SerializeToString())
    return tmp_path / "m.onnx"


@pytest.fixture
def small_bundle(onnx_case, tmp_path):
    return shutil.copytree(onnx_case[0], tmp_path / "bundle", symlinks=True)


def edit_manifest(bundle, change):
    manifest = json.loads((bundle / "manifest.json").read_text())
    change(manifest)
    (bundle / "manifest.json").write_text(json.dumps(manifest))


def test_the_table_has_every_board(command):
    code, out, _ = command("boards")
    assert code == 0
    assert [line.split()[0] for line in out.split("\n\n")[0].splitlines()[1:]] == list(known_boards())
    assert re.search(r"raspberry-pi-5 +cortex-a76 +NEON, dot, fp16 +4 x 2.4 GHz", out)


def test_this_machine_is_probed_into_a_file_that_loads(command, tmp_path):
    assert command("boards", "--probe", "-o", tmp_path / "mine.toml")[0] == 0
    board, host = load_board(str(tmp_path / "mine.toml")), load_board("host")
    assert (set(board.features), board.memory_mib) == (set(host.features), host.memory_mib)
    assert board.glibc == platform.libc_ver()[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["jetson-orin"], "did you mean 'jetson-orin-nx' or"),
        (["rk3588", "--probe"], "not both"),
        (["--probe", "-o", "x"], ".toml"),
    ],
)
def test_bad_arguments(command, arguments, message):
    code, _, error = command("boards", *arguments)
    assert (code, message in error) == (2, True)


def test_arithmetic_is_counted_and_only_a_stated_budget_refuses(command, product, tmp_path):
    options = (
        product,
        "-o",
        tmp_path / "bundle",
        "--set",
        "capacity.rows=1000",
        *CLOCKED,
        "--set",
        "board.separate_adders=false",
    )
    code, out, _ = command("compile", *options)
    least, most, lanes = 40 * 64 * 512, 1040 * 64 * 512, load_board("host").vector_lanes
    demands = json.loads((tmp_path / "bundle" / "manifest.json").read_text())["demands"]
    assert (code, demands["least_multiplies"], demands["most_multiplies"]) == (0, least, most)
    assert f"2 cores: at least {least / (2e6 * lanes):.3f} ms with any input" in out
    assert Replayer(tmp_path / "bundle").threads == min(2, len(os.sched_getaffinity(0)))

    code, _, error = command("compile", *options, "--set", "budget.frame_ms=0.01")
    assert (code, "no frame can keep the budget of 0.01 ms" in error) == (2, True)
    code, out, _ = command(
        "compile", *options, "--set", "board.clock_mhz=1", "--set", "board.cores=1", "--set", "board.vector_lanes=4"
    )
    assert (code, "no frame can keep the budget of 100 ms" in out) == (0, True)


def test_what_exceeds_the_memory_is_refused(command, product, tmp_path):
    code, _, error = command(
        "compile", product, "-o", tmp_path / "bundle", "--board", "raspberry-pi-4", "--set", "capacity.rows=2000000"
    )
    assert (code, (tmp_path / "bundle").exists()) == (2, False)
    assert re.search(r"does not fit the 4,096 MiB of raspberry-pi-4: it needs .* 4,\d+.\d MiB for buffers", error)


def test_the_self_test_passes_in_process_and_through_the_runner(command, full_bundle):
    code, out, _ = command("selftest", full_bundle)
    checks = self_test(full_bundle)
    assert [check.output for check in checks] == ["heatmap_0", "completion_raw", "event_head"]
    assert (code, out.splitlines()) == (0, [*(f"pass  {check}" for check in checks), "PASS"])


def test_wrong_outputs_fail_the_self_test_and_acceptance(command, accept, small_bundle, onnx_case, reseal):
    arrays = dict(np.load(small_bundle / "selftest.npz"))
    np.savez(small_bundle / "selftest.npz", **{k: a * 1.01 if "output" in k else a for k, a in arrays.items()})
    code, _, error = command("selftest", small_bundle)
    assert (code, "selftest.npz is missing or damaged" in error) == (2, True)
    reseal(small_bundle, "selftest.npz")
    assert command("selftest", small_bundle)[0] == 1
    code, gates = accept(small_bundle, "--tensors", onnx_case[1], "--frames", 3)
    assert (code, named(gates, "fail")) == (1, ["self_test"])
    edit_manifest(small_bundle, lambda manifest: manifest.update(self_test_tolerance=0.02))
    assert command("selftest", small_bundle)[0] == 0


def refusals(command, bundle):
    """What Python and the command line say."""
    with pytest.raises(edgekit.EdgekitError) as raised:
        edgekit.load(bundle)
    code, _, error = command("selftest", bundle)
    assert code == 2
    return str(raised.value), error


def patch_library(bundle, reseal, old, new):
    """With a manifest that agrees, so that only the loader or the core can notice."""
    library = (bundle / "libedgekit.so").resolve()
    data = library.read_bytes()
    assert old in data
    library.unlink()
    library.write_bytes(data.replace(old, new))
    reseal(bundle, library.name)


def test_a_manifest_without_a_key_is_damaged(command, small_bundle):
    edit_manifest(small_bundle, lambda manifest: manifest.pop("library"))
    assert all("damaged, with no 'library'" in message for message in refusals(command, small_bundle))


def test_a_bundle_for_a_newer_glibc_is_refused(command, small_bundle, reseal):
    patch_library(small_bundle, reseal, b"GLIBC_2.17\0", b"GLIBC_2.99\0")
    for message in refusals(command, small_bundle):
        assert re.search(r"needs glibc 2\.99.*--set board\.glibc", message)


def test_the_core_itself_refuses_damaged_weights(command, small_bundle, onnx_case, reseal):
    weight = numpy_helper.to_array(onnx.load(small_bundle / "model.onnx").graph.initializer[0])[0].tobytes()
    patch_library(small_bundle, reseal, weight, bytes([weight[0] ^ 1]) + weight[1:])
    assert all("the library is damaged" in message for message in refusals(command, small_bundle))


@pytest.mark.skipif(
    not known_boards()["x86-avx2"].runs_here() or not shutil.which("qemu-x86_64"), reason="needs qemu-user"
)
def test_an_old_x86_is_refused_by_the_runner_and_c(small_bundle, tmp_path):
    start, program = ["qemu-x86_64", "-cpu", "Nehalem"], tmp_path / "create"
    runner = subprocess.run([*start, small_bundle / "edgekit-run"], input="", capture_output=True, text=True)
    assert (runner.returncode, "lacks avx2" in runner.stderr) == (2, True)
    source = Path(__file__).parents[1] / "targets" / "create.c"
    subprocess.run(["cc", f"-I{small_bundle}", source, small_bundle / "libedgekit.a", "-lm", "-o", program], check=True)
    assert "avx2: this processor lacks" in subprocess.run([*start, program], capture_output=True, text=True).stdout
    assert subprocess.run([program]).returncode == 0


@pytest.mark.parametrize(
    ("board", "usable", "expected"),
    [
        ("rk3588", range(8), (4, [4, 5, 6, 7])),
        ("rk3588", range(2), (2, [])),
        ("jetson-orin-nx", range(4), (4, [])),  # in a low power mode
        ("x86-avx2", range(8), (1, [])),
    ],
)
def test_the_profile_gives_the_threads_and_their_processors(board, usable, expected):
    assert board_defaults({"board": load_board(board).model_dump()}, lambda: usable) == expected


def test_fast_processors_are_used_unless_others_are_named(small_bundle):
    fast = max(os.sched_getaffinity(0))
    edit_manifest(small_bundle, lambda manifest: manifest["board"].update(cores=1, fast_cpus=[fast]))

    def joined(placement):
        with edgekit.load(small_bundle, placement=placement) as pipeline:
            pipeline.join_lane("frames")
            return os.sched_getaffinity(0)

    other = min(os.sched_getaffinity(0))
    with ThreadPoolExecutor(1) as pool:  # the pinning ends with its thread
        assert pool.submit(joined, None).result() == {fast}
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(joined, edgekit.Placement([other])).result() == {other}


def test_a_board_is_probed_over_ssh(command, ssh_board):
    code, out, error = command("boards", "--on", ssh_board.url)
    assert (code, out) == (0, command("boards", "--probe")[1]), error
