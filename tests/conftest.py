import fcntl
import gc
import hashlib
import os
from pathlib import Path

import pytest

from edgekit_targets.kept import keeping

pytest_plugins = ["pytester", "tests.system_tools"]

# PyTorch and TVM leave a million objects, and looking through them at the usual rate takes a tenth of the time.
gc.set_threshold(100_000)


@pytest.fixture(scope="session", autouse=True)
def _kept(request, tmp_path_factory):
    """Each network is traced once and each kernel compiled once. Benchmarks time those steps, so they keep nothing."""
    if request.config.getoption("benchmark_only"):
        yield
    else:
        with keeping(made_once(tmp_path_factory, "kept", lambda _: None)):
            yield


@pytest.fixture(scope="session")
def shared():
    """The folder that holds the real recordings (data/) and the reference outputs (golden/)."""
    folder = os.environ.get("EDGEKIT_TEST_DATA")
    if not folder:
        pytest.skip("EDGEKIT_TEST_DATA is not set")
    return Path(folder)


def made_once(tmp_path_factory, name, make):
    """A folder that `make` has filled. Parallel workers share it."""
    root = tmp_path_factory.getbasetemp()
    folder = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / name
    with Path(f"{folder}.lock").open("a+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not lock.seek(0, os.SEEK_END):
            folder.mkdir(exist_ok=True)
            make(folder)
            lock.write("made")
    return folder


def compiled_preset(tmp_path_factory, name):
    from edgekit.compile import compile_bundle

    return (
        made_once(tmp_path_factory, f"{name}-preset", lambda folder: compile_bundle(name, folder / "bundle")) / "bundle"
    )


@pytest.fixture(scope="session")
def lidar_bundle(tmp_path_factory):
    """The shipped preset, compiled for this machine. Tests must not change it."""
    return compiled_preset(tmp_path_factory, "lidar")


@pytest.fixture(scope="session")
def event_bundle(tmp_path_factory):
    """The shipped event preset, compiled for this machine. Tests must not change it."""
    return compiled_preset(tmp_path_factory, "events")


@pytest.fixture(scope="session")
def completion_bundle(tmp_path_factory):
    """The shipped completion preset, compiled for this machine. Tests must not change it."""
    return compiled_preset(tmp_path_factory, "completion")


@pytest.fixture(scope="session")
def full_bundle(tmp_path_factory):
    """The shipped preset of the whole chain, compiled for this machine. Tests must not change it."""
    return compiled_preset(tmp_path_factory, "full")


@pytest.fixture(scope="session")
def mixed_bundle(tmp_path_factory):
    """The LiDAR preset, then a tiny untrained completion with the published rules. Its weights lie beside it."""
    from edgekit.compile import compile_bundle
    from edgekit.models.rapidlidar_weights import write_completion_weights
    from tests.rapidlidar_weights import PAPER, changed, seeded_model

    sizes = {"voxel_m": (4, 4, 0.75), "widths": (8, 16, 16, 16), "latent": 16, "heads": 2, "samples": 1, "rounds": 1}
    sizes |= {"displacement_widths": (16, 16), "residual_widths": (16, 16), "input_points": 500, "queries": 5001}

    def make(folder):
        write_completion_weights(folder / "completion.safetensors", seeded_model(changed(PAPER, s_max_m=2, **sizes)))
        (folder / "mixed.toml").write_text('base = "lidar"\n[completion]\nweights = "completion.safetensors"\n')
        compile_bundle(folder / "mixed.toml", folder / "bundle")

    return made_once(tmp_path_factory, "mixed", make) / "bundle"


@pytest.fixture(scope="session")
def short_drive(tmp_path_factory):
    """Four simulated scans in scans/, with poses.txt and labels.jsonl. Tests must not change it."""
    from edgekit import load_sensor
    from edgekit.sim import write_drive

    folder = tmp_path_factory.mktemp("simulated") / "drive"
    write_drive(folder, load_sensor("hdl64e"), frames=4, seed=1)
    return folder


@pytest.fixture(scope="session")
def ssla_bundle(tmp_path_factory):
    """Compiles seeded weights as an imported checkpoint, so without a front end. Tests must not change the result."""
    import safetensors.torch

    from edgekit.compile import compile_bundle
    from tests.ssla_weights import seeded_model

    def compiled(size, mode, *settings, precision="fp32", board="host"):
        settings = ["events.max_window_events=30000", *(["events.mode=stream"] * (mode == "stream")), *settings]

        def make(folder):
            weights = {"events": folder / "weights.safetensors"}
            safetensors.torch.save_file(seeded_model(size).state_dict(), weights["events"])
            compile_bundle("events", folder / "bundle", board, weights, settings, precision)

        key = hashlib.sha256(repr([settings, precision, board]).encode()).hexdigest()[:8]
        return made_once(tmp_path_factory, f"ssla-{size}-{key}", make) / "bundle"

    return compiled


@pytest.fixture(scope="session")
def clip():
    """A simulated third of a second at 346x260."""
    from edgekit.sim.events import simulate_clip

    return simulate_clip(3, 300_000, clutter=0.2)


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    from tests.sshd import running_sshd

    keys = tmp_path_factory.mktemp("sshd")
    with running_sshd(keys) as port:
        yield keys, port


@pytest.fixture
def ssh_board(sshd, tmp_path_factory, monkeypatch):
    """An empty account on this machine's loopback address, which `ssh_board.url` names."""
    from tests.sshd import Board

    board = Board(*sshd, tmp_path_factory.mktemp("board"))
    monkeypatch.setenv("PATH", str(board.folder / "bin"), prepend=os.pathsep)
    return board
