"""What the timed replay measured: a few numbers for each frame."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgekit.replay import Result

QUEUE = "queue"
PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "max": 100}


@dataclass(frozen=True, slots=True)
class Sample:
    status: str
    arrival_ms: float
    latency_ms: float  # infinite if the frame was dropped
    stage_ms: tuple[float, ...]  # the wait in the queue, then each step


@dataclass
class Timing:
    steps: Sequence[str]
    samples: list[Sample] = field(default_factory=list)
    errors: Counter[str] = field(default_factory=Counter)
    degraded: int = 0  # also those that were late, which is the status that they got
    paused_ms: float = 0.0
    peak_rss_bytes: int = 0

    def add(self, result: Result) -> None:
        frame = result.frame
        stage_ms = (result.start_ns - result.arrival_ns) / 1e6, *(us / 1000 for us in frame.step_us.values())
        self.samples.append(Sample(frame.status, result.arrival_ns / 1e6, result.latency_ms, stage_ms))
        self.errors.update([result.error] if result.error else [])
        self.degraded += frame.points["over_capacity"] > 0
        self.paused_ms, self.peak_rss_bytes = result.paused_ns / 1e6, result.peak_rss_bytes

    @property
    def statuses(self) -> Counter[str]:
        return Counter(sample.status for sample in self.samples)

    @property
    def latencies_ms(self) -> list[float]:
        return [sample.latency_ms for sample in self.samples]

    @property
    def ran(self) -> list[Sample]:
        """The frames that were not dropped. The last frame never is."""
        return [sample for sample in self.samples if math.isfinite(sample.latency_ms)]

    def stage_percentiles_ms(self) -> dict[str, dict[str, float]]:
        columns = np.array([sample.stage_ms for sample in self.ran]).T
        return {name: percentiles(column) for name, column in zip((QUEUE, *self.steps), columns, strict=True)}

    def slowest_step(self, budget_ms: float) -> tuple[str, float]:
        """The step that took the most time in the late frames (or in all, if none ran late), and its mean there."""
        samples = [sample for sample in self.ran if sample.latency_ms > budget_ms] or self.ran
        means_ms = np.mean([sample.stage_ms[1:] for sample in samples], axis=0)
        return self.steps[means_ms.argmax()], float(means_ms.max())

    def summary(self) -> dict[str, Any]:
        return {
            "frames": len(self.samples),
            "statuses": dict(self.statuses),
            "frame_ms": percentiles([sample.latency_ms for sample in self.ran]),
            "stage_ms": self.stage_percentiles_ms(),
            "input_wait_ms": self.paused_ms,
            "peak_rss_bytes": self.peak_rss_bytes,
        }


def percentiles(values: Any) -> dict[str, float]:
    return {name: float(np.percentile(values, at, method="inverted_cdf")) for name, at in PERCENTILES.items()}
