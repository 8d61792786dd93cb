"""edgekit accept"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgekit.io import FrameLabels, Recording, open_event_dataset, open_events, read_labels
from edgekit.io.readers import is_bag
from edgekit_runtime import EdgekitError

from .options import DEFAULT_SENSOR, CameraName, Events, EventSize, Labels, OptionalLidar, Poses, SensorName, Topics
from .progress import show_progress
from .replaying import (
    Bundle,
    EventCpus,
    FrameCpus,
    Period,
    Place,
    Priority,
    Tensors,
    Threads,
    list_counts,
    open_camera,
    open_input,
    read_placement,
)
from .unused import refuse_without, warn_unless

if TYPE_CHECKING:
    from edgekit.accept.events.session import EventInput, EventSettings
    from edgekit.accept.report import Report

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}
_TRIVIAL = "[default: the best trivial answer's]"


def accept(
    bundle: Bundle,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The report's folder.")],
    lidar: OptionalLidar = None,
    poses: Poses = None,
    sensor: SensorName = DEFAULT_SENSOR,
    events: Events = None,
    event_size: EventSize = None,
    camera: CameraName = None,
    period_ms: Period = None,
    tensors: Tensors = None,
    labels: Labels = None,
    frame_budget_ms: Annotated[
        float | None, typer.Option(metavar="MS", help="The time for a frame.  [default: the bundle's]")
    ] = None,
    event_budget_us: Annotated[
        float | None, typer.Option(metavar="US", help="The time for an event.  [default: the bundle's]")
    ] = None,
    box_budget_ms: Annotated[
        float | None,
        typer.Option(metavar="MS", help="From an event to its boxes.  [default: 1, or 5 event budgets if more]"),
    ] = None,
    min_map: Annotated[float | None, typer.Option(metavar="AP", help="The least COCO mAP on labelled events.")] = None,
    max_chamfer_m: Annotated[
        float | None, typer.Option(metavar="M", help=f"From completed scenes to the map.  {_TRIVIAL}")
    ] = None,
    max_jsd_3d: Annotated[float | None, typer.Option(metavar="JSD", help=f"The same for JSD 3D.  {_TRIVIAL}")] = None,
    max_jsd_bev: Annotated[float | None, typer.Option(metavar="JSD", help=f"The same for JSD BEV.  {_TRIVIAL}")] = None,
    max_degraded_percent: Annotated[
        float | None, typer.Option(metavar="P", help="Of frames, with the dropped ones.  [default: 1]")
    ] = None,
    max_shed_percent: Annotated[float | None, typer.Option(metavar="P", help="Of events.  [default: 1]")] = None,
    max_memory_mb: Annotated[float | None, typer.Option(metavar="MB", help="The runner's peak resident size.")] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="REPORT", help="An earlier report. Fails if this one is worse beyond noise.")
    ] = None,
    percentile: Annotated[float, typer.Option(metavar="P", help="The share that must keep a budget, in %.")] = 99.0,
    frames: Annotated[
        int | None, typer.Option(metavar="N", help="Results to time.  [default: as many as the percentile needs]")
    ] = None,
    compare: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Scans to compare with the reference; a quarter are completed too.  [default: 32]"
        ),
    ] = None,
    threads: Threads = None,
    frame_cpus: FrameCpus = None,
    event_cpus: EventCpus = None,
    priority: Priority = 0,
    on: Place = "local",
    event_labels: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Boxes for the events, when --labels is for the scans.")
    ] = None,
    topics: Topics = None,
) -> None:
    """Check a bundle's latency and results on a recording, and write a report.

    \b
    Examples:
      edgekit accept bundle --lidar SCANS --poses POSES --sensor hdl64e -o report
      edgekit accept bundle --lidar SCANS --labels LABELS --frame-budget-ms 50 -o report
      edgekit accept pi-bundle --lidar drive.mcap --on ssh://pi@board -o report
      edgekit accept event-bundle --events EVENTS.raw -o report

    Exits with 0 for a pass, 1 for a fail and 3 if the test is inconclusive. Ctrl-C keeps what was measured.
    """
    from edgekit.replay import Replayer

    replayer = Replayer(bundle, threads, on, read_placement(frame_cpus, event_cpus, priority))
    source = open_input(replayer, lidar, poses, sensor, tensors, events, topics)
    scans = source if isinstance(source, Recording) else None
    event_options = {"--event-size": event_size, "--camera": camera, "--period-ms": period_ms, "--min-map": min_map}
    event_options |= {"--event-budget-us": event_budget_us, "--box-budget-ms": box_budget_ms}
    event_options |= {"--max-shed-percent": max_shed_percent, "--event-cpus": event_cpus}
    refuse_without(events, "--events", {**event_options, "--event-labels": event_labels})
    refuse_without(lidar, "--lidar", {"--max-degraded-percent": max_degraded_percent, "--compare": compare})
    refuse_without(lidar or tensors, "--lidar or --tensors", {"--frame-cpus": frame_cpus})
    warn_unless(lidar or tensors, "without --lidar or --tensors", {"--frame-budget-ms": frame_budget_ms})
    if labels and isinstance(source, list):
        raise EdgekitError(f"{bundle}: is a bundle of one ONNX file, which has no boxes for --labels")
    if labels and lidar and not replayer.detects and not events:
        raise EdgekitError(f"{bundle}: has no detector, and so no boxes for --labels")
    cloud_options = {"--max-chamfer-m": max_chamfer_m, "--max-jsd-3d": max_jsd_3d, "--max-jsd-bev": max_jsd_bev}
    refuse_without(replayer.completes, "a bundle with scene completion", cloud_options)
    refuse_without(scans and scans.poses is not None, "--poses", cloud_options)
    truth = None
    if scans and replayer.detects:
        truth = read_labels(labels, scans) if labels else _found_labels(scans)
    elif labels and event_labels:
        raise EdgekitError("--labels and --event-labels would both be for the events; give one")
    else:
        labels, event_labels = None, event_labels or labels

    from edgekit.accept.baseline import Baseline
    from edgekit.accept.events.session import EventSettings
    from edgekit.accept.limits import Limits
    from edgekit.accept.session import accept_bundle

    clouds = {"chamfer_m": max_chamfer_m, "jsd_3d": max_jsd_3d, "jsd_bev": max_jsd_bev}
    event_input = None
    if events:
        settings = EventSettings.checked(replayer, event_budget_us, box_budget_ms, period_ms, min_map)
        event_input = _open_events(events, event_labels, event_size, camera, settings, topics)
        refuse_without(event_input.dataset is not None, "labelled events", {"--min-map": min_map})
    given = {"lidar": lidar, "poses": poses, "sensor": scans and (scans.sensor_name or sensor), "tensors": tensors}
    given |= {"events": events, "camera": camera}
    given |= (
        {"labels": labels or scans.labels, "event_labels": event_labels}
        if scans and truth
        else {"labels": event_labels}
    )
    report = accept_bundle(
        replayer,
        source,
        output,
        events=event_input,
        labels=truth,
        labels_were_asked_for=labels is not None,
        limits=Limits.checked(max_degraded_percent, max_shed_percent, max_memory_mb, clouds),
        baseline=Baseline.read(baseline) if baseline else None,
        budget_ms=frame_budget_ms,
        percentile=percentile,
        frames=frames,
        compared_frames=compare,
        inputs={name: str(value) for name, value in given.items() if value},
        progress=show_progress,
    )
    _print_report(report)
    print(f"{report.verdict.upper()}: {output / 'report.html'}")
    raise typer.Exit(EXIT_CODES[report.verdict])


def _found_labels(scans: Recording) -> list[FrameLabels] | None:
    """Nobody asked for them, so they cannot stop the test."""
    try:
        return read_labels(scans.labels, scans) if scans.labels else None
    except EdgekitError as error:
        scans.notes.append(f"the labels beside the scans are not used: {error}")
        return None


def _open_events(
    path: Path,
    labels: Path | None,
    size: str | None,
    camera_name: str | None,
    settings: "EventSettings",
    topics: list[str] | None,
) -> "EventInput":
    from edgekit.accept.events.session import EventInput

    if path.is_dir() and not is_bag(path):
        dataset = open_event_dataset(path, labels, size)
        busiest = max((item.recording for item in dataset.recordings), key=lambda file: file.path.stat().st_size)
        return EventInput(busiest, dataset, open_camera(busiest, camera_name), settings)
    recording = open_events(path, size, topics)
    camera = open_camera(recording, camera_name)
    if labels is None:
        return EventInput(recording, None, camera, settings)
    dataset = open_event_dataset(path, labels, camera.size, topics=topics)
    return EventInput(dataset.recordings[0].recording, dataset, camera, settings)


def _print_report(report: "Report") -> None:
    for gate in report.gates:
        print(f"{gate.verdict:13}{gate.name}: {gate.message}")
    for flag in report.flags:
        print(f"{'flag':13}{flag.name}: {flag.message}")
    if report.lanes_note:
        print(report.lanes_note)
    if report.frames and (restarts := report.frames.timing.restarts):
        print(f"the sweep window started again after: {list_counts(restarts).replace('_', ' ')}")
    if jitter := report.conditions.jitter:
        print(
            f"the idle machine: sleeps end {jitter.wake_us['p99']:,.0f} us late at p99; a spinning thread stands still "
            f"for {jitter.stalled_share:.2%} of the time, and {jitter.longest_stall_us:,.0f} us at worst"
        )
    if report.frames and (accuracy := report.frames.quality.accuracy):
        scores = [f"{name} {score.ap:.3f}" for name, score in accuracy.all_frames.classes.items() if score.labels]
        print(f"AP on {accuracy.all_frames.frames:,} labelled frames: {', '.join(scores) or 'no label in range'}")
    for caveat in report.caveats:
        print(f"{'note':13}{caveat}")
