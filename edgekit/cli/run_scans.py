"""The part of `edgekit run` that takes scans."""

import sys
from collections import Counter

from edgekit.io import Recording
from edgekit.replay import Replayer, scan_requests
from edgekit.results import Writer
from edgekit.results.json_lines import scan_line

from .progress import show_progress
from .replaying import NO_POSES, Outcome, list_counts


def run_scans(recording: Recording, realtime: bool, writer: Writer, replayer: Replayer) -> Outcome:
    budget_ms = replayer.manifest["budget"]["frame_ms"] if realtime else None
    requests = scan_requests(recording, len(recording), writer.wants_clouds)
    results = replayer.replay(requests, recording.sensor, budget_ms)
    if sys.stderr.isatty():
        results = show_progress(results, len(recording), "Running")
    statuses, points, latencies_ms, boxes = Counter[str](), Counter[str](), [], 0
    given_up, restarts = Counter[str](), Counter[str]()
    for result in results:
        writer.add_scan(result, scan_line(result, realtime))
        points["completed"] += result.completed_points or 0
        statuses[result.frame.status] += 1
        given_up[result.frame.gave_up] += bool(result.frame.level)
        restarts[(result.frame.restart or "").replace("_", " ")] += bool(result.frame.restart)
        points.update(result.frame.points)
        boxes += len(result.frame.boxes)
        if result.frame.status != "dropped":
            latencies_ms.append(result.latency_ms)
        peak_rss_bytes, paused_ns, end_ns = result.peak_rss_bytes, result.paused_ns, result.end_ns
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
    if realtime:
        lines += filter(None, [replayer.place.held_back("scans", paused_ns, end_ns)])
    if restarts.total():
        lines.append(f"the sweep window started again after: {list_counts(restarts)}")
    if recording.poses is None and replayer.detects:
        lines.append(NO_POSES)
    return Outcome([*lines, *recording.notes], "error" in statuses)
