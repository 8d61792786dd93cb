"""What the timed replay of events measured."""

from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgekit.replay.events import COUNTS, EventResult, EventTotals, count_errors

from ..timing import PERCENTILES, percentiles

_NO_HEAD = np.empty(0, np.float32)


class PackedResults(Sequence[EventResult]):
    """Results without their boxes, in a tenth of the memory: an hour has 180,000."""

    _WIDTH = 6 + len(COUNTS)

    def __init__(self) -> None:
        self._values = array("q")
        self._outcomes: list[tuple[str, str | None]] = []  # the few distinct statuses and errors

    def append(self, result: EventResult) -> None:
        if (outcome := (result.status, result.error)) not in self._outcomes:
            self._outcomes.append(outcome)
        times_ns = result.slowest_ns, result.due_ns, result.start_ns, result.end_ns
        counts = [result.counts[name] for name in COUNTS]
        self._values.fromlist([result.t_us, self._outcomes.index(outcome), *times_ns, *counts])

    def __len__(self) -> int:
        return len(self._values) // self._WIDTH

    def __getitem__(self, index: Any) -> Any:
        at = range(len(self))[index]
        if isinstance(at, range):
            return [self[i] for i in at]
        row = self._values[at * self._WIDTH : (at + 1) * self._WIDTH]
        status, error = self._outcomes[row[1]]
        return EventResult(row[0], status, [], error, _NO_HEAD, dict(zip(COUNTS, row[6:], strict=True)), *row[2:6])


@dataclass
class EventTiming:
    period_us: int
    results: PackedResults = field(default_factory=PackedResults)
    totals: EventTotals = field(default_factory=EventTotals)
    peaks_bytes: "array[int]" = field(default_factory=lambda: array("q"))  # the runner's, at each result

    def add(self, result: EventResult) -> None:
        self.peaks_bytes.append(self.totals.peak_rss_bytes)
        self.results.append(result)

    @property
    def duration_s(self) -> float:
        return self.results[-1].due_ns / 1e9

    @property
    def errors(self) -> Counter[str]:
        return count_errors(self.results)

    @property
    def reads_ms(self) -> list[float]:
        """Of the results that were not dropped."""
        return [result.read_ms for result in self.results if result.status != "dropped"]

    @property
    def box_latencies_ms(self) -> list[float]:
        """From each tick to boxes that include its events: for a dropped tick, those of the next that ran."""
        ready_ns, latencies_ms = self.results[-1].end_ns, []  # only a test that was stopped ends in a dropped tick
        for result in reversed(self.results):
            ready_ns = ready_ns if result.status == "dropped" else result.end_ns
            latencies_ms.append((ready_ns - result.due_ns) / 1e6)
        return latencies_ms[::-1]

    def summary(self) -> dict[str, Any]:
        totals, duration_s = self.totals, self.duration_s
        return {
            "results": len(self.results),
            "statuses": dict(Counter(result.status for result in self.results)),
            "duration_s": duration_s,
            "counts": totals.counts,
            "events_per_s": totals.counts["received"] / duration_s,
            "event_us": {name: totals.percentile_us(at) for name, at in PERCENTILES.items()},
            "boxes_ms": percentiles(self.box_latencies_ms),
            "read_ms": percentiles(self.reads_ms),
            "input_wait_ms": totals.paused_ns / 1e6,
            "preempted_ms": totals.preempted_ns / 1e6,
            "peak_rss_bytes": totals.peak_rss_bytes,
        }
