"""What `run` and `accept` share: their options and the choice of input."""

import itertools
import re
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np
import typer

from edgekit.io import EventRecording, Recording
from edgekit.io.events.time_units import DOUBT
from edgekit.io.survey import check_for_bundle
from edgekit_runtime import Camera, EdgekitError, Placement, load_camera
from edgekit_runtime.pipeline import MAX_THREADS

from .options import open_lidar, warn_of_unused_inputs

if TYPE_CHECKING:
    from edgekit.replay import Replayer

NO_POSES = "no --poses: each scan was detected alone, without earlier sweeps, so velocities are unreliable"


Bundle = Annotated[Path, typer.Argument(metavar="BUNDLE", help="A folder that `edgekit compile` wrote.")]
Tensors = Annotated[
    Path | None, typer.Option("--tensors", metavar="FILE.npz", help="Inputs by name, for a bundle of one ONNX file.")
]
Threads = Annotated[
    int | None,
    typer.Option(
        min=1, max=MAX_THREADS, metavar="N", help="Results do not depend on it.  [default: the board's cores]"
    ),
]
Period = Annotated[
    float | None,
    typer.Option("--period-ms", metavar="MS", help="The sensor time between results for events.  [default: 20]"),
]
Place = Annotated[
    str, typer.Option("--on", metavar="WHERE", help="Where the bundle runs: local, qemu or ssh://USER@BOARD.")
]
FrameCpus = Annotated[
    str | None, typer.Option("--frame-cpus", metavar="LIST", help="The processors for scans, such as 0,2-3.")
]
EventCpus = Annotated[str | None, typer.Option("--event-cpus", metavar="LIST", help="The processors for events.")]
Priority = Annotated[int, typer.Option(metavar="N", help="Real-time priority from 1 to 98, if the system grants it.")]


class Outcome(NamedTuple):
    summary: list[str]
    failed: bool  # a result has the status "error"


def read_placement(frame_cpus: str | None, event_cpus: str | None, priority: int) -> Placement:
    def cpus(option: str, text: str | None) -> tuple[int, ...]:
        spans = (
            []
            if text is None
            else [re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", part.strip()) for part in text.split(",")]
        )
        found = [range(int(span[1]), int(span[2] or span[1]) + 1) if span else range(0) for span in spans]
        if not all(found):
            raise EdgekitError(f"{option} must list processors as in 0,2-3, not '{text}'")
        return tuple(itertools.chain(*found))

    return Placement(cpus("--frame-cpus", frame_cpus), cpus("--event-cpus", event_cpus), priority)


def open_input(
    replayer: "Replayer",
    lidar: Path | None,
    poses: Path | None,
    sensor: str,
    tensors: Path | None,
    events: Path | None,
    topics: list[str] | None = None,
) -> Recording | list[np.ndarray] | None:
    """Checks that the bundle takes these kinds of input, and opens the scans or tensors, if any."""
    kind, takes_events = replayer.manifest["kind"], bool(replayer.manifest.get("events"))
    warn_of_unused_inputs(lidar, poses, events, sensor, topics)
    if kind == "onnx":
        from edgekit.io.tensors import read_tensors

        if lidar or poses or events or not tensors:
            raise EdgekitError(f"{replayer.bundle}: is a bundle of one ONNX file; give it --tensors FILE.npz alone")
        return read_tensors(tensors, replayer.manifest["inputs"])
    if kind == "events":
        if lidar or poses or tensors or not events:
            raise EdgekitError(f"{replayer.bundle}: takes camera events; give it --events PATH alone")
    elif takes_events:
        if tensors or not (lidar or events) or (poses and not lidar):
            raise EdgekitError(
                f"{replayer.bundle}: takes scans and events; give it --lidar PATH, --events PATH or both"
            )
    elif tensors or events or not lidar:
        raise EdgekitError(f"{replayer.bundle}: takes scans; give it --lidar PATH, and no --tensors or --events")
    if not lidar:
        return None
    recording = open_lidar(lidar, poses, sensor, topics)
    recording.notes.extend(check_for_bundle(recording, replayer.manifest))
    return recording


def open_camera(recording: EventRecording, name: str | None) -> Camera:
    """The profile, which also gives the size of a recording that does not state it."""
    for note in recording.notes:
        if note.startswith(DOUBT):  # now, because in the wrong unit the replay may take hours
            print(f"warning: {recording.path}: {note}", file=sys.stderr)
    if name is None:
        return Camera(*recording.required_size())
    try:
        camera = load_camera(name, recording.size)
    except EdgekitError as error:
        raise EdgekitError(f"--camera: {error}") from None
    assert camera
    return camera


def list_counts(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common() if count)
