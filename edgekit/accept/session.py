"""An acceptance test from start to end."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from edgekit.io import FrameLabels, Recording
from edgekit.replay import Replayer
from edgekit_export.reference import Array
from edgekit_runtime import EdgekitError
from edgekit_runtime.atomic import replace_folder

from .completion.gates import Limits, check_limits
from .events.session import EventInput, accept_events
from .frames import accept_frames
from .gates import check_budget
from .page import write_page
from .percentile import MAX_FRAMES, frames_needed
from .quality import Progress
from .report import Report, is_report, write_json, write_junit
from .trace import write_trace

MIN_PERCENTILE, MAX_PERCENTILE = 50, 99.999


def accept_bundle(
    replayer: Replayer,
    source: Recording | Sequence[Array] | None,
    output: Path,
    *,
    events: EventInput | None = None,
    labels: Sequence[FrameLabels] | None = None,
    cloud_limits: Limits | None = None,
    budget_ms: float | None = None,
    percentile: float = 99.0,
    frames: int | None = None,
    inputs: Mapping[str, str] | None = None,
    progress: Progress = lambda items, _count, _label: iter(items),
) -> Report:
    """Writes the report's folder whatever the verdict. `inputs` names the files for the report."""
    _check_settings(percentile, frames)
    check_limits(cloud_limits := cloud_limits or {})
    if source is not None:
        budget_ms = replayer.manifest["budget"]["frame_ms"] if budget_ms is None else budget_ms
        check_budget("--frame-budget-ms", budget_ms)
    with replace_folder(output, is_report) as folder:
        frame_test = event_test = None
        if source is not None and budget_ms:
            count = frames or frames_needed(percentile)
            frame_test = accept_frames(replayer, source, labels, budget_ms, percentile, count, cloud_limits, progress)
        if events:
            event_test = accept_events(replayer, events, percentile, frames, progress)
        report = Report(replayer, inputs or {}, percentile, frame_test, event_test)
        for write in (write_json, write_junit, write_trace, write_page):
            write(folder, report)
    return report


def _check_settings(percentile: float, frames: int | None) -> None:
    if not MIN_PERCENTILE <= percentile <= MAX_PERCENTILE:
        raise EdgekitError(f"--percentile must be from {MIN_PERCENTILE} to {MAX_PERCENTILE}, not {percentile:g}")
    if frames is not None and not 1 <= frames <= MAX_FRAMES:
        raise EdgekitError(f"--frames must be from 1 to {MAX_FRAMES:,}, not {frames:,}")
