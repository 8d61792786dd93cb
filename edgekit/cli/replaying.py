"""What `run` and `accept` share: their options, the choice of input, and progress."""

import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import numpy as np
import typer

from edgekit.io import Recording, open_recording
from edgekit_runtime import EdgekitError
from edgekit_runtime.pipeline import MAX_THREADS

if TYPE_CHECKING:
    from edgekit.replay import Replayer

LOG_INTERVAL_S = 15
NO_POSES = "no --poses: each scan was detected alone, without earlier sweeps, so velocities are unreliable"

Item = TypeVar("Item")

Bundle = Annotated[Path, typer.Argument(metavar="BUNDLE", help="A folder that `edgekit compile` wrote.")]
Tensors = Annotated[
    Path | None, typer.Option("--tensors", metavar="FILE.npz", help="Inputs by name, for a bundle of one ONNX file.")
]
Threads = Annotated[int, typer.Option(min=1, max=MAX_THREADS, metavar="N", help="Results do not depend on it.")]
Place = Annotated[str, typer.Option("--on", metavar="WHERE", help="Where the bundle runs.")]


def open_input(
    replayer: "Replayer", lidar: Path | None, poses: Path | None, sensor: str, tensors: Path | None
) -> Recording | list[np.ndarray]:
    """The kind of input that the bundle takes."""
    if replayer.manifest["kind"] == "onnx":
        from edgekit.io.tensors import read_tensors

        if lidar or poses or not tensors:
            raise EdgekitError(f"{replayer.bundle}: is a bundle of one ONNX file; give it --tensors FILE.npz alone")
        return read_tensors(tensors, replayer.manifest["inputs"])
    if tensors or not lidar:
        raise EdgekitError(f"{replayer.bundle}: takes scans; give it --lidar PATH, and no --tensors")
    return open_recording(lidar, poses, sensor)


def show_progress(items: Iterable[Item], count: int, label: str) -> Iterator[Item]:
    """A bar on a terminal. A log gets the label, and then a line now and then."""
    with typer.progressbar(items, length=count, label=label, file=sys.stderr, show_pos=True) as bar:
        logged_s = time.monotonic()
        for done, item in enumerate(bar, 1):
            yield item
            if not sys.stderr.isatty() and time.monotonic() > logged_s + LOG_INTERVAL_S:
                print(f"  {done:,} of {count:,}", file=sys.stderr)
                logged_s = time.monotonic()
