"""What the timed replay of events measured."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from edgekit.replay.events import EventResult, EventTotals, count_errors

from ..timing import PERCENTILES, percentiles


@dataclass
class EventTiming:
    period_us: int
    results: list[EventResult] = field(default_factory=list)  # without their boxes
    totals: EventTotals = field(default_factory=EventTotals)

    def add(self, result: EventResult) -> None:
        self.results.append(replace(result, boxes=[]))

    @property
    def errors(self) -> Counter[str]:
        return count_errors(self.results)

    @property
    def ran(self) -> list[EventResult]:
        """The results that were not dropped. The last never is."""
        return [result for result in self.results if result.status != "dropped"]

    @property
    def box_latencies_ms(self) -> list[float]:
        """From each tick to boxes that include its events: for a dropped tick, those of the next that ran."""
        ready_ns, latencies_ms = 0, []
        for result in reversed(self.results):
            ready_ns = ready_ns if result.status == "dropped" else result.end_ns
            latencies_ms.append((ready_ns - result.due_ns) / 1e6)
        return latencies_ms[::-1]

    def summary(self) -> dict[str, Any]:
        totals, duration_s = self.totals, self.results[-1].due_ns / 1e9
        return {
            "results": len(self.results),
            "statuses": dict(Counter(result.status for result in self.results)),
            "duration_s": duration_s,
            "counts": totals.counts,
            "events_per_s": totals.counts["received"] / duration_s,
            "event_us": {name: totals.percentile_us(at) for name, at in PERCENTILES.items()},
            "boxes_ms": percentiles(self.box_latencies_ms),
            "read_ms": percentiles([result.read_ms for result in self.ran]),
            "input_wait_ms": totals.paused_ns / 1e6,
            "preempted_ms": totals.preempted_ns / 1e6,
            "peak_rss_bytes": totals.peak_rss_bytes,
        }
