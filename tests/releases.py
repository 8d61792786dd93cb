"""Runs an earlier release, from the repository's history, and keeps what its users would have stored."""

import contextlib
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch


def store_with(commit, folder, drive):
    """Fills the folder with that commit's files and its `bundle`; from format 4 on, also `report` and tuning.toml."""
    archive = subprocess.run(["git", "archive", commit], cwd=Path(__file__).parents[1], capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    subprocess.run(["tar", "x"], cwd=folder, input=archive.stdout, check=True)
    # A copy of this process has PyTorch and TVM already, which take as long to import as the compile itself.
    child = multiprocessing.get_context("fork").Process(target=_store, args=(folder, drive))
    child.start()
    child.join()
    assert child.exitcode == 0


def _store(folder, drive):
    torch.set_num_threads(1)  # its pool does not survive a fork
    os.chdir(folder)
    sys.path[:0] = [str(folder / part) for part in ("", "export", "targets", "runtime")]
    for name in [name for name in sys.modules if name.startswith("edgekit")]:
        del sys.modules[name]
    from edgekit import cli
    from edgekit_runtime import zig

    assert all(Path(module.__file__).is_relative_to(folder) for module in (cli, zig))
    zig.C_FLAGS = (*zig.C_FLAGS, "-Xclang", "-O0")  # optimising takes time, and changes no interface
    run = zig.zig  # and so does building Zig's arithmetic helpers, which no release calls
    zig.zig = lambda *words, **options: run(*words, *(*zig.C_FLAGS, "-rtlib=none") * (words[0] == "cc"), **options)
    if not (folder / "edgekit/tune").exists():
        cli.main(["compile", "lidar", "-o", "bundle"])
    _compile_and_tune()
    with pytest.raises(SystemExit):
        cli.main(["accept", "bundle", "--lidar", str(drive), "--frames", "4", "-o", "report"])


def _compile_and_tune():
    """Each layer gets the last of its options, where a search would take minutes to choose."""
    from edgekit.compile import compile_bundle, tuning
    from edgekit_targets import choices
    from edgekit_targets.board import load_board

    class Tuned(choices.Choices):
        @contextlib.contextmanager
        def applied(self):
            with super().applied():
                yield
            texts = {key: choices.text_of([*space.options(1)][-1]) for key, space in self.spaces.items()}
            entries = {key: tuning.Entry(use=text) for key, text in texts.items()}
            tuning.write_entries(Path("tuning.toml"), load_board("host"), entries)

    choices.Choices = Tuned
    compile_bundle("lidar", Path("bundle"), tuning="none")
