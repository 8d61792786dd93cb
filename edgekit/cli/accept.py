"""edgekit accept"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgekit.io import Recording, read_labels
from edgekit_runtime import EdgekitError

from .options import DEFAULT_SENSOR, Labels, OptionalLidar, Poses, SensorName
from .replaying import NO_POSES, Bundle, Place, Tensors, Threads, open_input, show_progress

if TYPE_CHECKING:
    from edgekit.accept.report import Report

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}


def accept(
    bundle: Bundle,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The report's folder.")],
    lidar: OptionalLidar = None,
    poses: Poses = None,
    sensor: SensorName = DEFAULT_SENSOR,
    tensors: Tensors = None,
    labels: Labels = None,
    frame_budget_ms: Annotated[
        float | None, typer.Option(metavar="MS", help="The time for a frame.  [default: the bundle's]")
    ] = None,
    percentile: Annotated[float, typer.Option(metavar="P", help="The share of frames that must keep it, in %.")] = 99.0,
    frames: Annotated[
        int | None, typer.Option(metavar="N", help="How many to time.  [default: as many as the percentile needs]")
    ] = None,
    threads: Threads = 1,
    on: Place = "local",
) -> None:
    """Check a bundle's latency and results on a recording, and write a report.

    Exits with 0 for a pass, 1 for a fail and 3 if the test is inconclusive.
    """
    from edgekit.replay import Replayer

    replayer = Replayer(bundle, threads, on)
    source = open_input(replayer, lidar, poses, sensor, tensors)
    truth = None
    if labels:
        if not isinstance(source, Recording):
            raise EdgekitError(f"{bundle}: is a bundle of one ONNX file, which has no boxes for --labels")
        truth = read_labels(labels, source)

    from edgekit.accept.session import accept_bundle

    given = {"lidar": lidar, "poses": poses, "sensor": lidar and sensor, "tensors": tensors, "labels": labels}
    report = accept_bundle(
        replayer,
        source,
        output,
        labels=truth,
        budget_ms=frame_budget_ms,
        percentile=percentile,
        frames=frames,
        inputs={name: str(value) for name, value in given.items() if value},
        progress=show_progress,
    )
    _print_report(report)
    if lidar and not poses:
        print(NO_POSES)
    print(f"{report.verdict.upper()}: {output / 'report.html'}")
    raise typer.Exit(EXIT_CODES[report.verdict])


def _print_report(report: "Report") -> None:
    for gate in report.gates:
        print(f"{gate.verdict:13}{gate.name}: {gate.message}")
    if accuracy := report.quality.accuracy:
        scores = [f"{name} {score.ap:.3f}" for name, score in accuracy.all_frames.classes.items() if score.labels]
        print(f"AP on {accuracy.all_frames.frames:,} labelled frames: {', '.join(scores) or 'no label in range'}")
