"""An event detector's part of an acceptance test: check, replay, judge."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from edgekit.io import EventDataset, EventRecording
from edgekit.replay import Replayer
from edgekit.replay.events import EventReplay
from edgekit.replay.schedule import checked_period_us, first_ticks, looped_stretches, periodic_requests
from edgekit_runtime import Camera, EdgekitError

from ..gates import Gate, check_budget, errors_gate
from ..percentile import MAX_FRAMES, frames_needed
from ..quality import Progress
from . import gates
from .quality import EventQuality, check_samples, check_stream, self_test_error
from .timing import EventTiming

MIN_REPLAY_US = 3_000_000
SPARE_LATE_RESULTS = 2  # the budget for boxes is shorter than a hiccup of the operating system
MIN_BOX_BUDGET_MS, BOX_BUDGET_IN_EVENT_BUDGETS = 1.0, 5


@dataclass(frozen=True)
class EventSettings:
    """dataclasses.asdict is the report's entry."""

    event_budget_us: float
    box_budget_ms: float
    period_us: int
    min_map: float

    @classmethod
    def checked(
        cls,
        replayer: Replayer,
        event_budget_us: float | None = None,
        box_budget_ms: float | None = None,
        period_ms: float | None = None,
        min_map: float | None = None,
    ) -> "EventSettings":
        """With the defaults filled in."""
        event_budget_us = replayer.manifest["budget"]["event_us"] if event_budget_us is None else event_budget_us
        check_budget("--event-budget-us", event_budget_us, per_ms=1000)
        if box_budget_ms is None:
            box_budget_ms = max(MIN_BOX_BUDGET_MS, BOX_BUDGET_IN_EVENT_BUDGETS * event_budget_us / 1000)
        else:
            check_budget("--box-budget-ms", box_budget_ms)
        if min_map is not None and not 0 <= min_map <= 1:
            raise EdgekitError(f"--min-map must be from 0 to 1, not {min_map:g}")
        return cls(event_budget_us, box_budget_ms, checked_period_us(period_ms), min_map or 0.0)


@dataclass(frozen=True)
class EventInput:
    recording: EventRecording  # the one that is timed
    dataset: EventDataset | None  # a folder, or that recording with its labels
    camera: Camera
    settings: EventSettings


@dataclass(frozen=True)
class EventTest:
    source: EventInput
    gates: Sequence[Gate]
    timing: EventTiming
    quality: EventQuality

    @property
    def notes(self) -> list[str]:
        """What was wrong with the input, or left out of it."""
        source, accuracy = self.source, self.quality.accuracy
        notes = source.dataset.notes if source.dataset is not None else list(source.recording.notes)
        if accuracy and accuracy.labels_of_other_classes:
            notes.append(f"{accuracy.labels_of_other_classes:,} labels are of classes that the bundle lacks")
        return notes

    def facts(self, manifest: dict[str, Any]) -> dict[str, Any]:
        """The entry "events" of report.json."""
        source, accuracy = self.source, self.quality.accuracy
        return {
            "size": manifest["events"]["size"],
            "mode": manifest["events"]["mode"],
            "recording": str(source.recording.path),
            "camera": dataclasses.asdict(source.camera),
            "settings": dataclasses.asdict(source.settings),
            "timing": self.timing.summary(),
            "accuracy": dataclasses.asdict(accuracy) if accuracy else None,
            "notes": self.notes,
        }


def accept_events(
    replayer: Replayer, source: EventInput, percentile: float, results: int | None, progress: Progress
) -> EventTest:
    settings, dataset, unpaced = source.settings, source.dataset, EventReplay(replayer, source.camera)
    if dataset is not None and dataset.path.is_dir():
        quality = check_samples(unpaced, dataset, progress)
    else:
        labels = None if dataset is None else dataset.recordings[0].labels
        quality = check_stream(unpaced, source.recording, labels, progress)

    least = min(math.ceil(MIN_REPLAY_US / settings.period_us), MAX_FRAMES)
    results = results or max(least, frames_needed(percentile, SPARE_LATE_RESULTS))
    paced, timing = EventReplay(replayer, source.camera, settings.event_budget_us), EventTiming(settings.period_us)
    requests = periodic_requests(looped_stretches(source.recording, source.camera.size), settings.period_us)
    label = f"Replaying events at sensor rate for {results:,} results ({results * settings.period_us / 1e6:,.0f} s)"
    for result in progress(paced.results(first_ticks(requests, results)), results, label):
        timing.add(result)
    timing.totals = paced.totals

    judged = [
        gates.latency_gate(timing, settings.event_budget_us, percentile),
        gates.shedding_gate(timing),
        gates.boxes_gate(timing, settings.box_budget_ms, percentile),
        errors_gate(timing.errors, quality.errors, "event_errors", "result"),
        gates.self_test_gate(self_test_error(replayer), replayer.manifest["precision"]),
        gates.input_gate(timing),
    ]
    if quality.accuracy:
        judged.append(gates.accuracy_gate(quality.accuracy, settings.min_map))
    return EventTest(source, judged, timing, quality)
