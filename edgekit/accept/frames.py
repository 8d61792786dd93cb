"""The part of an acceptance test that takes scans or tensors: compare, replay, judge."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from edgekit.io import FrameLabels, Recording
from edgekit.replay import Replayer, Request, scan_requests
from edgekit_export.reference import Array

from . import gates
from .completion.gates import Limits, completion_gates
from .completion.quality import CompletionQuality, check_completion
from .gates import Gate
from .quality import Progress, Quality, check_scans, check_tensors
from .timing import Timing


@dataclass(frozen=True)
class FrameTest:
    recording: Recording | None
    budget_ms: float
    gates: Sequence[Gate]
    timing: Timing
    quality: Quality
    completion: CompletionQuality | None


def accept_frames(
    replayer: Replayer,
    source: Recording | Sequence[Array],
    labels: Sequence[FrameLabels] | None,
    budget_ms: float,
    percentile: float,
    frames: int,
    cloud_limits: Limits,
    progress: Progress,
) -> FrameTest:
    completion = None
    if isinstance(source, Recording):
        source.point_counts()  # finds a damaged scan now, and not a minute into the replay
        quality = check_scans(replayer, source, labels, progress) if replayer.detects else Quality()
        if replayer.completes:
            completion = check_completion(replayer, source, quality, progress)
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
    if replayer.detects:
        judged.append(gates.boxes_gate(quality.agreement))
    if isinstance(source, Recording):
        judged += [gates.shedding_gate(timing), gates.input_gate(timing)]
    if quality.accuracy:
        judged.append(gates.accuracy_gate(quality.accuracy))
    if completion:
        judged += completion_gates(completion, cloud_limits)
    return FrameTest(source if isinstance(source, Recording) else None, budget_ms, judged, timing, quality, completion)
