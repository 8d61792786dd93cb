"""edgekit demo"""

import contextlib
import shlex
from pathlib import Path
from typing import Annotated

import typer

from edgekit_runtime import EdgekitError, load_sensor

from .accept import accept
from .compile import compile
from .options import DEFAULT_SENSOR
from .run import run

FRAMES = 64  # what p90 needs
PERCENTILE = 90.0
SEED = 3  # a street with all three classes
MARKER = ".edgekit-demo"


def demo(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The folder to write.")] = Path("demo"),
) -> None:
    """Simulate a drive, then compile, run and accept the lidar preset on it."""
    from edgekit.sim import write_drive

    drive, bundle, results, report = (output / name for name in ("drive", "bundle", "results.jsonl", "report"))
    _claim(output, (drive, bundle, results, report))
    scans, poses, labels = drive / "scans", drive / "poses.txt", drive / "labels.jsonl"
    inputs = ["--lidar", scans, "--poses", poses]

    _announce("simulate", "--frames", FRAMES, "--seed", SEED, "-o", drive)
    write_drive(drive, load_sensor(DEFAULT_SENSOR), FRAMES, SEED)
    _announce("compile", "lidar", "-o", bundle)
    compile("lidar", bundle)
    _announce("run", bundle, *inputs, "-o", results)
    run(bundle, results, scans, poses)
    _announce("accept", bundle, *inputs, "--labels", labels, "--percentile", f"{PERCENTILE:g}", "-o", report)
    with contextlib.suppress(typer.Exit):  # a slow machine fails the budget, not the demo
        accept(bundle, report, scans, poses, labels=labels, percentile=PERCENTILE)
    print(f"\nOpen the report in a browser: {(report / 'report.html').absolute()}")


def _claim(output: Path, paths: tuple[Path, ...]) -> None:
    """The demo replaces only what an earlier demo wrote."""
    for path in paths:
        if path.exists() and not (output / MARKER).exists():
            raise EdgekitError(f"{path}: is not from an earlier demo and would be lost; choose another folder")
    output.mkdir(parents=True, exist_ok=True)
    (output / MARKER).touch()


def _announce(*arguments: object) -> None:
    print(f"\n$ edgekit {shlex.join(map(str, arguments))}", flush=True)
