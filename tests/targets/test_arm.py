"""Arm bundles: under emulation, or natively on an Arm machine. tests/benchmarks/test_emulated.py has every preset."""

import json
import subprocess
from pathlib import Path

import pytest

import edgekit
from edgekit.compile import compile_bundle
from edgekit.io import open_recording
from edgekit.replay import Replayer, Request
from edgekit.replay.events import EventReplay, EventRequest, Tick
from edgekit.replay.places.qemu import Qemu
from edgekit.replay.selftest import replay_self_test
from edgekit_export.reference import relative_error, run_reference
from edgekit_runtime.zig import link
from tests.detectors import largest_difference_m
from tests.emulation import ARM, PLACE, arm_python, compare_scans, emulator, needs_arm
from tests.export.test_gather_gemms import CAPACITIES, sparse_model
from tests.export.test_operators import FAMILIES
from tests.onnx_models import Model
from tests.ssla_weights import random_events, seeded_model

pytestmark = needs_arm

DETECT = """
import dataclasses, json, sys, numpy, edgekit_runtime
from edgekit_runtime.selftest import self_test
assert [check.passed for check in self_test(sys.argv[1])] == [True] * 2
with edgekit_runtime.load(sys.argv[1]) as pipeline:
    frame = pipeline.push_scan(numpy.fromfile(sys.argv[2], "float32").reshape(-1, 4))
print(json.dumps([dataclasses.asdict(box) for box in frame.boxes]))
"""


@pytest.fixture(scope="module")
def arm_bundle(mixed_bundle, tmp_path_factory):
    """The LiDAR preset with a tiny completion."""
    bundle = tmp_path_factory.mktemp("arm") / "bundle"
    compile_bundle(mixed_bundle.parent / "mixed.toml", bundle, ARM)
    return bundle


def all_operators():
    m = Model()
    for family in FAMILIES:
        family(m)
    return m


@pytest.mark.parametrize(("build", "settings"), [(all_operators, []), (sparse_model, CAPACITIES)])
def test_the_operators_match_onnx_runtime(build, settings, tmp_path):
    m = build()
    (result,) = Replayer(m.compile(tmp_path, ARM, settings), 2, PLACE).replay(
        [Request(list(m.feeds.values()), wants_outputs=True)]
    )
    errors = {
        name: relative_error(result.outputs[name], a).max() for name, a in run_reference(m.proto(), m.feeds).items()
    }
    assert {name: error for name, error in errors.items() if error > 2e-5} == {}


def test_pillars_and_completion_give_the_hosts_results(mixed_bundle, arm_bundle, short_drive):
    assert {"boxes", "points"} <= compare_scans(mixed_bundle, arm_bundle, short_drive).keys()


def test_voxels_and_attention_give_the_hosts_boxes(short_drive, tmp_path):
    for board in ("host", ARM):
        compile_bundle("lidar-ptv3", tmp_path / board, board)
    assert compare_scans(tmp_path / "host", tmp_path / ARM, short_drive, frames=1)["boxes"]


@pytest.mark.parametrize(("mode", "precision", "tolerance"), [("window", "fp32", 1e-4), ("stream", "fp16", 2e-2)])
def test_the_event_step_matches_the_parallel_form(ssla_bundle, mode, precision, tolerance):
    events, camera = random_events(0, 1500, (37, 23)), edgekit.Camera(37, 23)
    replay = EventReplay(Replayer(ssla_bundle("S", mode, precision=precision, board=ARM), place=PLACE), camera)
    [result] = replay.results([EventRequest(events, [Tick(int(events["t"][-1]), len(events))], wants_head=True)])
    assert abs(result.head - seeded_model("S").raw_head(events, camera.size, mode).numpy()).max() < tolerance


def test_the_minimal_runtime_passes_the_self_test_and_gives_the_hosts_boxes(mixed_bundle, arm_bundle, short_drive):
    scan = open_recording(short_drive)[0]
    done = arm_python("-c", DETECT, arm_bundle, scan.path)
    assert done.returncode == 0, done.stderr
    with edgekit.load(mixed_bundle) as host:
        expected = host.push_scan(scan.points).boxes
    assert largest_difference_m([edgekit.Box(**box) for box in json.loads(done.stdout)], expected) < 0.01


def test_an_older_core_is_refused_by_python_the_runner_and_c(arm_bundle, tmp_path):
    python = arm_python("-m", "edgekit_runtime.selftest", arm_bundle, cpu="cortex-a53")
    assert python.returncode == 2
    assert f"it is for {ARM}, and this processor lacks asimddp; compile it again" in python.stderr

    start = emulator("cortex-a53")
    runner = subprocess.run([*start, arm_bundle / "edgekit-run"], input="", capture_output=True, text=True)
    assert (runner.returncode, "lacks asimddp" in runner.stderr) == (2, True)

    source, program = Path(__file__).with_name("create.c"), tmp_path / "create"
    link("-target", "aarch64-linux-gnu.2.36", f"-I{arm_bundle}", source, arm_bundle / "libedgekit.a", "-o", program)
    assert "asimddp: this processor lacks" in subprocess.run([*start, program], capture_output=True, text=True).stdout


def test_a_cpu_name_brings_no_instruction_that_the_features_leave_out(tmp_path, monkeypatch):
    """A Cortex-A76 has atomics and half-precision arithmetic, which are illegal on a Cortex-A53."""
    m = Model()
    m.output(m.conv(m.input((1, 16, 24, 24)), 16, 32))
    bundle = m.compile(tmp_path, ARM, ['board.features=["asimd"]'])
    emulator("cortex-a53")
    monkeypatch.setattr(Qemu, "model", lambda *_: "cortex-a53")
    assert [check.passed for check in replay_self_test(Replayer(bundle, 2, "qemu"))] == [True]
