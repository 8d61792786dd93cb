"""Builds one graph under many choices of parameters.

Scheduling changes a graph, so each build is a forked process with a copy of it. Builds then also run side by side,
and can be ended at any moment.
"""

import contextlib
import functools
import json
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from edgekit_export.bundle import write_manifest
from edgekit_runtime import EdgekitError
from edgekit_runtime.atomic import NO_ROOM
from edgekit_targets.board import Board
from edgekit_targets.choices import Choices, text_of
from edgekit_targets.kept import keeping

from ..compile.program import Program
from ..table import merged
from .search import DEFAULT, Fault, Picks

MOST_AT_ONCE = 4  # each holds the packed weights
BUNDLE, FAULT, LAYERS = "bundle", "fault.txt", "layers.json"


class Layer(NamedTuple):
    default: str
    costs: dict[str, float]  # of its options
    kept_is_valid: bool


class Builds:
    def __init__(self, program: Program, board: Board, scratch: Path) -> None:
        """Inside the program's tensor scope."""
        self.program, self.board, self.scratch = program, board, scratch
        self.graph, self.fields = program.graph(), program.fields()
        self.width = min(len(os.sched_getaffinity(0)), MOST_AT_ONCE)
        self._objects = scratch / "objects"
        self._objects.mkdir()

    def default(self, threads: int, kept: Picks) -> tuple[Path, dict[str, Layer]]:
        """The untuned bundle, and the layers that have a choice."""
        folder = self.scratch / "default"
        self._run([(folder, DEFAULT, functools.partial(_write_layers, folder / LAYERS, threads, kept))])
        if (folder / FAULT).exists():
            raise EdgekitError((folder / FAULT).read_text(encoding="utf-8"))
        return folder / BUNDLE, {key: Layer(*row) for key, row in json.loads((folder / LAYERS).read_bytes()).items()}

    @contextlib.contextmanager
    def bundles(self, rivals: Sequence[Picks]) -> Iterator[list[Path | Fault]]:
        """They last as long as the block."""
        folders = [self.scratch / f"trial-{index}" for index in range(len(rivals))]
        jobs = [(folder, picks, None) for folder, picks in zip(folders, rivals, strict=True)]
        try:
            for first in range(0, len(jobs), self.width):
                self._run(jobs[first : first + self.width])
            yield [
                Fault((folder / FAULT).read_text(encoding="utf-8")) if (folder / FAULT).exists() else folder / BUNDLE
                for folder in folders
            ]
        finally:
            for folder in folders:
                shutil.rmtree(folder, ignore_errors=True)

    def _run(self, jobs: Sequence[tuple[Path, Picks, functools.partial[None] | None]]) -> None:
        children = [multiprocessing.get_context("fork").Process(target=self._build, args=job) for job in jobs]
        try:
            for child, (folder, *_) in zip(children, jobs, strict=True):
                (folder / BUNDLE).mkdir(parents=True)
                child.start()
            for child, (folder, *_) in zip(children, jobs, strict=True):
                child.join()
                if child.exitcode in NO_ROOM:
                    raise EdgekitError(f"{self.scratch.parents[1]}: {os.strerror(child.exitcode)}")
                if child.exitcode:
                    (folder / FAULT).write_text(f"the compiler stopped with code {child.exitcode}")
        finally:
            for child in filter(lambda child: child.is_alive(), children):
                assert child.pid
                with contextlib.suppress(ProcessLookupError):  # it has no group yet
                    os.killpg(child.pid, signal.SIGKILL)
                child.kill()
                child.join()

    def _build(self, folder: Path, picks: Picks, afterwards: functools.partial[None] | None) -> None:
        os.setpgid(0, 0)  # with the C compilers that it starts
        tempfile.tempdir = str(folder)
        choices = Choices(picks, names_kernels=True)
        try:
            with choices.applied(), keeping(self._objects):
                written = self.program.write(folder / BUNDLE, self.graph, self.board)
            write_manifest(folder / BUNDLE, merged(written, self.fields))
            if afterwards:
                afterwards(choices)
        except (EdgekitError, OSError) as error:
            if isinstance(error, OSError) and error.errno in NO_ROOM:
                sys.exit(error.errno)  # no fault of the picks, which would be struck off
            (folder / FAULT).write_text(str(error), encoding="utf-8")


def _write_layers(path: Path, threads: int, kept: Picks, choices: Choices) -> None:
    layers = {
        key: Layer(
            text_of(space.default()),
            {text_of(parameters): cost for parameters, cost in space.options(threads).items() if cost > 0},
            key in kept and space.find(kept[key]) is not None,
        )
        for key, space in choices.spaces.items()
    }
    path.write_text(json.dumps(layers))
