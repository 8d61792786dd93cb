"""An acceptance test from start to end: compare, replay, judge, report."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

from edgekit.io import FrameLabels, Recording
from edgekit.replay import Replayer, Request, scan_requests
from edgekit_export.reference import Array
from edgekit_runtime import EdgekitError
from edgekit_runtime.atomic import replace_folder

from . import gates
from .page import write_page
from .percentile import MAX_FRAMES, frames_needed
from .quality import Progress, check_scans, check_tensors
from .report import Report, is_report, write_json, write_junit, write_trace
from .timing import Timing

MIN_PERCENTILE, MAX_PERCENTILE = 50, 99.999
MAX_BUDGET_MS = 3_600_000


def accept_bundle(
    replayer: Replayer,
    source: Recording | Sequence[Array],
    output: Path,
    *,
    labels: Sequence[FrameLabels] | None = None,
    budget_ms: float | None = None,
    percentile: float = 99.0,
    frames: int | None = None,
    inputs: Mapping[str, str] | None = None,
    progress: Progress = lambda items, _count, _label: iter(items),
) -> Report:
    """Writes the report's folder whatever the verdict. `inputs` names the files for the report."""
    budget_ms = replayer.manifest["budget"]["frame_ms"] if budget_ms is None else budget_ms
    _check_settings(budget_ms, percentile, frames)
    frames = frames or frames_needed(percentile)
    with replace_folder(output, is_report) as folder:
        if isinstance(source, Recording):
            source.point_counts()  # finds a damaged scan now, and not a minute into the replay
            quality = check_scans(replayer, source, labels, progress)
            results = replayer.replay(scan_requests(source, frames), source.sensor, budget_ms)
            label = f"Replaying {frames:,} frames at sensor rate (about {frames / source.sensor.rate_hz:,.0f} s)"
        else:
            quality = check_tensors(replayer, source)
            # No sensor sets a rate, so each run starts when the last has ended.
            results, label = replayer.replay(itertools.repeat(Request(source), frames)), f"Timing {frames:,} runs"
        timing = Timing(replayer.manifest["steps"])
        for result in progress(results, frames, label):
            timing.add(result)

        judged = [
            gates.latency_gate(timing, budget_ms, percentile),
            gates.errors_gate(timing.errors, quality.errors),
            gates.outputs_gate(quality.agreement),
        ]
        if isinstance(source, Recording):
            judged += [gates.boxes_gate(quality.agreement), gates.shedding_gate(timing), gates.input_gate(timing)]
        if quality.accuracy:
            judged.append(gates.accuracy_gate(quality.accuracy))

        recording = source if isinstance(source, Recording) else None
        report = Report(replayer, inputs or {}, recording, budget_ms, percentile, judged, timing, quality)
        for write in (write_json, write_junit, write_trace, write_page):
            write(folder, report)
    return report


def _check_settings(budget_ms: float, percentile: float, frames: int | None) -> None:
    if not 0 < budget_ms <= MAX_BUDGET_MS:
        raise EdgekitError(f"--frame-budget-ms must be above 0 and at most {MAX_BUDGET_MS:,}, not {budget_ms:g}")
    if not MIN_PERCENTILE <= percentile <= MAX_PERCENTILE:
        raise EdgekitError(f"--percentile must be from {MIN_PERCENTILE} to {MAX_PERCENTILE}, not {percentile:g}")
    if frames is not None and not 1 <= frames <= MAX_FRAMES:
        raise EdgekitError(f"--frames must be from 1 to {MAX_FRAMES:,}, not {frames:,}")
