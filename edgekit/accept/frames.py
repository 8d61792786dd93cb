"""The part of an acceptance test that takes scans or tensors: compare, replay, judge."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edgekit.io import FrameLabels, Recording
from edgekit.replay import NEVER_NS, Replayer, Request, scan_requests
from edgekit.replay.replayer import MAX_GAP_PERIODS
from edgekit.replay.selftest import replay_self_test
from edgekit_export.reference import Array
from edgekit_runtime.selftest import FRAME_SELF_TESTS, Check

from . import gates
from .agreement import Agreement
from .completion.gates import completion_gates
from .completion.quality import CompletionQuality, check_completion
from .conditions import Conditions
from .finish import FinishLine
from .gates import Gate
from .limits import Limits
from .quality import COMPARED_FRAMES, Progress, Quality, check_scans, check_tensors
from .timing import Timing


@dataclass
class FrameTest:
    """Fills as the test goes on, so that one that is stopped can still be judged."""

    source: Recording | Sequence[Array]
    budget_ms: float
    frames: int  # to time
    timing: Timing
    quality: Quality = field(default_factory=Quality)
    completion: CompletionQuality | None = None
    labels_were_asked_for: bool = True  # and did not merely lie with the scans
    compared_frames: int = COMPARED_FRAMES
    self_test: Sequence[Check] = ()

    @property
    def judges_accuracy(self) -> bool:
        accuracy = self.quality.accuracy
        return bool(accuracy and (self.labels_were_asked_for or accuracy.reference.mean_ap))

    @property
    def recording(self) -> Recording | None:
        return self.source if isinstance(self.source, Recording) else None

    @property
    def planned_s(self) -> float:
        return self.frames / self.recording.sensor.rate_hz if self.recording else 0.0

    @property
    def is_timed(self) -> bool:
        return any(sample.status != "dropped" for sample in self.timing.samples)

    def check(self, replayer: Replayer, labels: Sequence[FrameLabels] | None, progress: Progress) -> None:
        self.self_test = replay_self_test(replayer, FRAME_SELF_TESTS)
        self.quality.agreement = Agreement.at(replayer.manifest["precision"])
        if not isinstance(self.source, Recording):
            self.quality = check_tensors(replayer, self.source)
            return
        self.source.point_counts()  # finds a damaged scan now, and not a minute into the replay
        if replayer.detects:
            self.quality = check_scans(replayer, self.source, labels, self.compared_frames, progress)
        if replayer.completes:
            self.completion = check_completion(replayer, self.source, self.quality, self.compared_frames, progress)

    def time(self, replayer: Replayer, line: FinishLine, conditions: Conditions, progress: Progress) -> None:
        if self.recording:
            results = replayer.replay(self._requests(line), self.recording.sensor, self.budget_ms)
            label = f"Replaying {self.frames:,} frames at sensor rate (about {self.planned_s:,.0f} s)"
        else:  # no sensor sets a rate, so each run starts when the last has ended
            results, label = replayer.replay(self._requests(line)), f"Timing {self.frames:,} runs"
        for result in progress(itertools.islice(results, self.frames), self.frames, label):
            self.timing.add(result)
            conditions.sample()
        line.cross("frames")
        for _ in results:  # load for the other lane
            pass

    def _requests(self, line: FinishLine) -> Iterator[Request]:
        source = self.source
        endless = (
            scan_requests(source, sys.maxsize) if isinstance(source, Recording) else itertools.repeat(Request(source))
        )
        yield from itertools.islice(endless, self.frames - 1)
        yield replace(next(endless), next_arrival_ns=NEVER_NS, wants_layers=True)  # so it is never dropped
        while line.waits_for_other("frames"):
            yield next(endless)

    def time_breaks(self) -> dict[str, int] | None:
        """In one pass over the recording."""
        if not self.recording:
            return None
        periods = np.diff(self.recording.timeline.times_us) * self.recording.sensor.rate_hz / 1e6
        return {"gaps": int((periods > MAX_GAP_PERIODS).sum()), "steps_back": int((periods <= 0).sum())}

    def gates(self, replayer: Replayer, percentile: float, limits: Limits) -> list[Gate]:
        timing, quality, full_work_ms = self.timing, self.quality, self.quality.full_work_ms()
        judged = [gates.latency_gate(timing, self.budget_ms, percentile, full_work_ms)] if self.is_timed else []
        judged += [gates.errors_gate(timing.errors, quality.errors), gates.outputs_gate(quality.agreement)]
        if self.self_test:
            judged.append(gates.self_test_gate(self.self_test))
        if replayer.detects:
            judged.append(gates.boxes_gate(quality.agreement))
        if self.recording and self.is_timed:
            judged += [gates.shedding_gate(timing, limits.degraded_share, full_work_ms), gates.input_gate(timing)]
        if quality.accuracy and self.judges_accuracy:
            judged.append(gates.accuracy_gate(quality.accuracy, replayer.manifest["precision"]))
        if self.completion:
            judged += completion_gates(self.completion, limits.clouds)
        if self.completion and quality.agreement.closeness:
            judged.append(gates.closeness_gate("close_cloud", quality.agreement.closeness.of_clouds()))
        return judged
