"""edgekit demo"""

import contextlib
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from edgekit_runtime import EdgekitError

from .accept import accept
from .compile import compile
from .run import run

FRAMES = 32  # which the replay loops, as p90 needs 64
COMPARED_FRAMES = 8
PERCENTILE = 90.0
SEED = 3  # a street with all three classes
SENSOR = "hdl64e"
EVENT_SECONDS, EVENT_SEED = 2, 3
NICENESS = 5  # of the simulators, so that they take only what the compiler leaves
MARKER = ".edgekit-demo"


def demo(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The folder to write.")] = Path("demo"),
) -> None:
    """Simulate a drive and an event camera, then compile, run and accept the whole chain on them.

    \b
    Examples:
      edgekit demo
      edgekit demo -o /tmp/demo
    """
    paths = tuple(output / name for name in ("drive", "scene", "bundle", "results.jsonl", "report"))
    _claim(output, paths)
    drive, scene, bundle, results, report = paths
    scans, poses, labels = drive / "scans", drive / "poses.txt", drive / "labels.jsonl"
    events, event_labels = scene / "events.dat", scene / "labels.jsonl"
    inputs = ["--lidar", scans, "--poses", poses, "--sensor", SENSOR, "--events", events]

    with (
        _in_background("simulate", "--frames", FRAMES, "--seed", SEED, "-o", drive),
        _in_background("simulate", "--kind", "events", "--seconds", EVENT_SECONDS, "--seed", EVENT_SEED, "-o", scene),
    ):
        _announce("compile", "full", "-o", bundle)
        compile("full", bundle)
    _announce("run", bundle, *inputs, "-o", results)
    run(bundle, results, scans, poses, SENSOR, events)
    judging = ["--labels", labels, "--event-labels", event_labels, "--percentile", f"{PERCENTILE:g}"]
    _announce("accept", bundle, *inputs, *judging, "--compare", COMPARED_FRAMES, "-o", report)
    with contextlib.suppress(typer.Exit):  # a slow machine fails the budget, not the demo
        accept(
            bundle,
            report,
            scans,
            poses,
            SENSOR,
            events,
            labels=labels,
            event_labels=event_labels,
            percentile=PERCENTILE,
            compare=COMPARED_FRAMES,
        )
    print(f"\nOpen the report in a browser: {(report / 'report.html').absolute()}")


def _claim(output: Path, paths: tuple[Path, ...]) -> None:
    """The demo replaces only what an earlier demo wrote."""
    if output.is_file():
        raise EdgekitError(f"{output}: is a file, but the demo writes a folder")
    for path in paths:
        if path.exists() and not (output / MARKER).exists():
            raise EdgekitError(f"{path}: is not from an earlier demo and would be lost; choose another folder")
    output.mkdir(parents=True, exist_ok=True)
    (output / MARKER).touch()


@contextlib.contextmanager
def _in_background(*arguments: object) -> Iterator[None]:
    """Runs an edgekit command beside the block, and waits for it at the end."""
    _announce(*arguments, end=" &")
    command = [sys.executable, "-P", "-m", "edgekit", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            os.setpriority(os.PRIO_PROCESS, process.pid, os.getpriority(os.PRIO_PROCESS, 0) + NICENESS)
            yield
            errors = process.communicate()[1].strip().removeprefix("error: ")
        finally:
            process.terminate()
    if process.returncode:
        raise EdgekitError(errors or f"{arguments[0]} ended with status {process.returncode}")


def _announce(*arguments: object, end: str = "") -> None:
    print(f"\n$ edgekit {shlex.join(map(str, arguments))}{end}", flush=True)
