"""edgekit run"""

import contextlib
import functools
import itertools
import json
import shlex
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from edgekit.io import EventRecording, Recording, box_to_dict, open_events
from edgekit.io.clouds import replace_clouds, write_cloud
from edgekit_runtime import Camera, EdgekitError
from edgekit_runtime.atomic import is_stdout, replace_file

from .options import DEFAULT_SENSOR, CameraName, Events, EventSize, OptionalLidar, Poses, SensorName
from .replaying import (
    NO_POSES,
    Bundle,
    EventCpus,
    FrameCpus,
    Outcome,
    Period,
    Place,
    Priority,
    Tensors,
    Threads,
    list_counts,
    open_camera,
    open_input,
    read_placement,
    refuse_without,
    show_progress,
)

if TYPE_CHECKING:
    from edgekit.replay import Replayer, Result
    from edgekit.replay.rerun_file import EventLog, ScanLog

EXIT_FAIL = 1
Job = Callable[[IO[str], "Replayer"], Outcome]


def run(
    bundle: Bundle,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FILE", help="JSON lines, or an .npz file for tensors.")
    ],
    lidar: OptionalLidar = None,
    poses: Poses = None,
    sensor: SensorName = DEFAULT_SENSOR,
    events: Events = None,
    event_size: EventSize = None,
    camera: CameraName = None,
    period_ms: Period = None,
    tensors: Tensors = None,
    realtime: Annotated[
        bool, typer.Option("--realtime", help="Replay at sensor rate, and degrade, drop or shed to keep the budgets.")
    ] = False,
    threads: Threads = 1,
    frame_cpus: FrameCpus = None,
    event_cpus: EventCpus = None,
    priority: Priority = 0,
    on: Place = "local",
    clouds: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write each scan's completed scene, as a PLY file.")
    ] = None,
    rerun: Annotated[
        Path | None, typer.Option(metavar="FILE.rrd", help="Also write the input and results for the Rerun viewer.")
    ] = None,
) -> None:
    """Run a bundle on a recording, and write a JSON line for each scan, or for each period of events."""
    from edgekit.replay import Replayer

    replayer = Replayer(bundle, threads, on, read_placement(frame_cpus, event_cpus, priority))
    source = open_input(replayer, lidar, poses, sensor, tensors, events)
    refuse_without(events, "--events", {"--event-size": event_size, "--camera": camera, "--period-ms": period_ms})
    if clouds:
        _check_clouds(replayer, clouds, output, lidar)
    if rerun:
        _check_rerun(rerun, output, clouds, realtime, tensors)
    scans = source.timeline.paths if isinstance(source, Recording) else []
    profiles = [Path(name) for name in (sensor, camera) if name]
    for written in filter(None, [output, rerun]):
        check_not_input(written, itertools.chain([poses, tensors, events, *profiles], scans, bundle.iterdir()))
    terminal = sys.stderr if is_stdout(output) else sys.stdout
    if isinstance(source, list):
        if realtime:
            raise EdgekitError("--realtime paces scans; to time a bundle of one ONNX file, use `edgekit accept`")
        print(_run_tensors(replayer, source, output, tensors), file=terminal)
        return

    recording = open_events(events, event_size) if events else None
    event_input = (recording, open_camera(recording, camera)) if recording else None
    logs = _rerun_logs(rerun, replayer, source, event_input) if rerun else contextlib.nullcontext((None, None))
    # The clouds are put in place first, because only that can still be refused.
    new_clouds = replace_clouds(clouds, scans) if clouds else contextlib.nullcontext()
    with (
        replace_file(output) as path,
        logs as (scan_log, event_log),
        new_clouds as folder,
        path.open("w", encoding="utf-8") as file,
    ):
        jobs: list[Job] = []
        if source is not None:
            jobs.append(functools.partial(_run_scans, source, realtime, folder, scan_log))
        if event_input:
            from .run_events import run_events

            jobs.append(functools.partial(run_events, *event_input, period_ms, realtime, event_log))
        together = realtime and len(jobs) == 2 and replayer.has_scheduler
        outcomes = _run_together(replayer, jobs, file) if together else [job(file, replayer) for job in jobs]
    for sentence in sorted(replayer.refused):
        print(sentence, file=terminal)
    for summary, _ in outcomes:
        print(f"{output}:", "\n".join(summary), file=terminal)
    if clouds:
        print(f"{clouds}: the completed scenes, as PLY files named after the scans", file=terminal)
    if rerun:
        print(f"{rerun}: open it with: rerun {shlex.quote(str(rerun))}", file=terminal)
    if any(failed for _, failed in outcomes):
        raise typer.Exit(EXIT_FAIL)


def _run_together(replayer: "Replayer", jobs: Sequence[Job], file: IO[str]) -> Sequence[Outcome]:
    """The lines for events come after those for scans, as when one replay follows the other."""
    from edgekit.replay.together import replay_together

    with tempfile.TemporaryFile("w+", encoding="utf-8") as later:
        outcomes = replay_together(replayer, functools.partial(jobs[0], file), functools.partial(jobs[1], later))
        later.seek(0)
        shutil.copyfileobj(later, file)
    return outcomes


def _check_clouds(replayer: "Replayer", clouds: Path, output: Path, lidar: Path | None) -> None:
    if not replayer.completes:
        raise EdgekitError(
            f"{replayer.bundle}: has no scene completion, which --clouds needs; "
            "compile the preset completion, or a pipeline with a [completion] table"
        )
    refuse_without(lidar, "--lidar", {"--clouds": clouds})
    folder, file = clouds.resolve(), output.resolve()
    if folder.is_relative_to(file) or (file.parent == folder and file.suffix.lower() == ".ply"):
        raise EdgekitError(f"{output}: is in the way of --clouds {clouds}; choose another output")


def _check_rerun(rerun: Path, output: Path, clouds: Path | None, realtime: bool, tensors: Path | None) -> None:
    if realtime:
        raise EdgekitError("--rerun would disturb the timing of --realtime; make two runs")
    if tensors:
        raise EdgekitError("--rerun needs --lidar or --events")
    if rerun.suffix.lower() != ".rrd":
        raise EdgekitError(f"{rerun}: --rerun writes an .rrd file; give it that ending")
    if any(other.resolve().is_relative_to(rerun.resolve()) for other in filter(None, [output, clouds])):
        raise EdgekitError(f"{rerun}: is in the way of another output; choose another file")


@contextlib.contextmanager
def _rerun_logs(
    path: Path, replayer: "Replayer", scans: Recording | None, events: tuple[EventRecording, Camera] | None
) -> Iterator[tuple["ScanLog | None", "EventLog | None"]]:
    """Clocks that overlap keep their offset. Others start together."""
    from edgekit.replay.clocks import Clocks
    from edgekit.replay.rerun_file import EventLog, ScanLog, rerun_file

    offset_us = (Clocks.of(scans, events[0], events[1].size).offset_us if scans and events else None) or 0
    manifest = replayer.manifest
    with rerun_file(path) as stream:
        yield (
            ScanLog(stream, manifest["classes"] if replayer.detects else [], max(-offset_us, 0)) if scans else None,
            EventLog(stream, manifest["events"]["classes"], events[1], max(offset_us, 0)) if events else None,
        )


def check_not_input(output: Path, inputs: Iterable[Path | None]) -> None:
    if output.is_file() and any(path and path.exists() and path.samefile(output) for path in inputs):
        raise EdgekitError(f"{output}: is an input, which would be lost; choose another output")


def _run_tensors(replayer: "Replayer", inputs: Sequence[np.ndarray], output: Path, source: Path | None) -> str:
    from edgekit.io.tensors import write_tensors
    from edgekit.replay import Request

    with replace_file(output) as path:
        [result] = replayer.replay([Request(inputs, wants_outputs=True)])
        if result.error:
            raise EdgekitError(f"{source}: {result.error}")
        write_tensors(path, result.outputs)
    shapes = ", ".join(f"{name} {array.shape}" for name, array in result.outputs.items())
    return f"{output}: {shapes}, in {result.latency_ms:.2f} ms"


def _run_scans(
    recording: Recording,
    realtime: bool,
    clouds: Path | None,
    log: "ScanLog | None",
    file: IO[str],
    replayer: "Replayer",
) -> Outcome:
    from edgekit.replay import scan_requests

    budget_ms = replayer.manifest["budget"]["frame_ms"] if realtime else None
    requests = scan_requests(recording, len(recording), bool(clouds or log))
    results = replayer.replay(requests, recording.sensor, budget_ms)
    if sys.stderr.isatty():
        results = show_progress(results, len(recording), "Running")
    statuses, points, latencies_ms, boxes = Counter[str](), Counter[str](), [], 0
    given_up, restarts = Counter[str](), Counter[str]()
    for result in results:
        line = _line(result, realtime)
        if clouds and result.frame.status not in ("dropped", "error"):
            line["cloud"]["file"] = write_cloud(clouds, result.scan.path, result.frame.completed)
        print(json.dumps(line), file=file)
        if log:
            log.add(result)
        points["completed"] += result.completed_points or 0
        statuses[result.frame.status] += 1
        given_up[result.frame.gave_up] += bool(result.frame.level)
        restarts[(result.frame.restart or "").replace("_", " ")] += bool(result.frame.restart)
        points.update(result.frame.points)
        boxes += len(result.frame.boxes)
        if result.frame.status != "dropped":
            latencies_ms.append(result.latency_ms)
        peak_rss_bytes = result.peak_rss_bytes
        del result  # or its scan and cloud would stay while the next are read
    found = [f"{boxes:,} boxes"] if replayer.detects else []
    if replayer.completes:
        found.append(f"{points['completed'] // len(latencies_ms):,} completed points a frame")
    lines = [
        ", ".join([f"{len(recording):,} frames", *found]),
        f"statuses: {list_counts(statuses)}",
        f"points: {points['invalid']:,} invalid, {points['over_capacity']:,} dropped for lack of capacity",
        f"median: {sorted(latencies_ms)[len(latencies_ms) // 2]:.1f} ms a frame; "
        f"peak memory of the runner: {peak_rss_bytes / 1e6:.0f} MB",
    ]
    lines += [f"{count:,} frames with {loss}" for loss, count in given_up.most_common() if count]
    if restarts.total():
        lines.append(f"the sweep window started again after: {list_counts(restarts)}")
    if recording.poses is None and replayer.detects:
        lines.append(NO_POSES)
    return Outcome(lines, "error" in statuses)


def _line(result: "Result", realtime: bool) -> dict[str, Any]:
    scan, frame = result.scan, result.frame
    line = {
        "kind": "lidar",
        "frame": scan.frame,
        "t_us": scan.t_us,
        "status": frame.status,
        "boxes": [box_to_dict(box) for box in frame.boxes],
        "points": {"input": len(scan.points), **frame.points},
    }
    if result.completed_points is not None:
        line["cloud"] = {"points": result.completed_points}
    losses = [f"to keep the budget: {frame.gave_up}"] if frame.level else []
    if frame.points["over_capacity"]:
        losses.append(f"{frame.points['over_capacity']} points were dropped for lack of capacity")
    if result.error or losses:
        line["reason"] = result.error or "; ".join(losses)
    line |= {name: value for name, value in (("level", frame.level), ("restart", frame.restart)) if value}
    if realtime:
        line["latency_ms"] = None if frame.status == "dropped" else round(result.latency_ms, 3)
    return line
