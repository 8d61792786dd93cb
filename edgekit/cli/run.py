"""edgekit run"""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from edgekit.io import Recording, box_to_dict
from edgekit_runtime import EdgekitError
from edgekit_runtime.atomic import is_stdout, replace_file

from .options import DEFAULT_SENSOR, OptionalLidar, Poses, SensorName
from .replaying import NO_POSES, Bundle, Place, Tensors, Threads, open_input, show_progress

if TYPE_CHECKING:
    from edgekit.replay import Replayer, Result

EXIT_FAIL = 1


def run(
    bundle: Bundle,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FILE", help="JSON lines for scans, an .npz file for tensors.")
    ],
    lidar: OptionalLidar = None,
    poses: Poses = None,
    sensor: SensorName = DEFAULT_SENSOR,
    tensors: Tensors = None,
    realtime: Annotated[
        bool, typer.Option("--realtime", help="Replay at sensor rate, mark late frames and drop stale scans.")
    ] = False,
    threads: Threads = 1,
    on: Place = "local",
) -> None:
    """Run a bundle on a recording, and write a JSON line for each scan."""
    from edgekit.replay import Replayer

    replayer = Replayer(bundle, threads, on)
    source = open_input(replayer, lidar, poses, sensor, tensors)
    scans = source.timeline.paths if isinstance(source, Recording) else []
    _check_not_input(output, [poses, tensors, Path(sensor), *scans, *bundle.iterdir()])
    terminal = sys.stderr if is_stdout(output) else sys.stdout
    if isinstance(source, Recording):
        lines, failed = _run_scans(replayer, source, output, realtime)
    elif realtime:
        raise EdgekitError("--realtime paces scans; to time a bundle of one ONNX file, use `edgekit accept`")
    else:
        lines, failed = [_run_tensors(replayer, source, output, tensors)], False
    print(*lines, sep="\n", file=terminal)
    if failed:
        raise typer.Exit(EXIT_FAIL)


def _check_not_input(output: Path, inputs: Iterable[Path | None]) -> None:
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


def _run_scans(replayer: "Replayer", recording: Recording, output: Path, realtime: bool) -> tuple[list[str], bool]:
    """Returns the summary, and whether a frame ended in an error."""
    from edgekit.replay import scan_requests

    budget_ms = replayer.manifest["budget"]["frame_ms"] if realtime else None
    results = replayer.replay(scan_requests(recording, len(recording)), recording.sensor, budget_ms)
    if sys.stderr.isatty():
        results = show_progress(results, len(recording), "Running")
    statuses, points, latencies_ms, boxes = Counter[str](), Counter[str](), [], 0
    with replace_file(output) as path, path.open("w", encoding="utf-8") as file:
        for result in results:
            print(json.dumps(_line(result, realtime)), file=file)
            statuses[result.frame.status] += 1
            points.update(result.frame.points)
            boxes += len(result.frame.boxes)
            if result.frame.status != "dropped":
                latencies_ms.append(result.latency_ms)
    lines = [
        f"{output}: {len(recording):,} frames, {boxes:,} boxes",
        "statuses: " + ", ".join(f"{count:,} {status}" for status, count in statuses.most_common()),
        f"points: {points['invalid']:,} invalid, {points['over_capacity']:,} dropped for lack of capacity",
        f"median: {sorted(latencies_ms)[len(latencies_ms) // 2]:.1f} ms a frame; "
        f"peak memory of the runner: {result.peak_rss_bytes / 1e6:.0f} MB",
    ]
    if recording.poses is None:
        lines.append(NO_POSES)
    return lines, "error" in statuses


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
    if result.error or frame.points["over_capacity"]:
        line["reason"] = result.error or f"{frame.points['over_capacity']} points were dropped for lack of capacity"
    if realtime:
        line["latency_ms"] = None if frame.status == "dropped" else round(result.latency_ms, 3)
    return line
