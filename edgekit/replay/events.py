"""Replays events through a bundle's edgekit-run."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

import numpy as np

from edgekit_runtime import Camera, EventBox
from edgekit_runtime.events import Events, read_event_boxes
from edgekit_runtime.native import constants, ffi, struct_fields
from edgekit_runtime.sensors import SENSORS

from .replayer import NEVER_NS, Replayer, read_bytes, read_struct

MAX_LATE_SHARE = 0.01  # of a period's events
NOTED_PREEMPTED_SHARE = 0.002
START_NS = 1_000_000  # an arrival at 0 would mean "now" to the core
FATES = ("received", "processed", "filtered", "shed")
COUNTS = (*FATES, "over_capacity", "late")


class Tick(NamedTuple):
    """A replay_tick: a time at which the boxes are read."""

    t_us: int
    after: int  # this many of the request's events
    patience_ns: int = NEVER_NS


@dataclass(frozen=True, eq=False)
class EventRequest:
    events: Events
    ticks: Sequence[Tick]
    t_us: int = 0  # for pacing: a sensor time that is not after the first event's,
    at_ns: int = START_NS  # and that time on the replay's clock
    reset: bool = False
    wants_head: bool = False


@dataclass(frozen=True, eq=False, slots=True)
class EventResult:
    t_us: int
    status: str
    boxes: list[EventBox]
    error: str | None
    head: np.ndarray  # a row for each cell, if it was wanted
    counts: dict[str, int]  # of the events since the result before
    slowest_ns: int  # of those events
    due_ns: int  # on the replay's clock
    start_ns: int
    end_ns: int

    @property
    def latency_ms(self) -> float:
        """From the tick to readable boxes, so from the arrival of the last event that they can include."""
        return math.inf if self.status == "dropped" else (self.end_ns - self.due_ns) / 1e6

    @property
    def read_ms(self) -> float:
        return (self.end_ns - self.start_ns) / 1e6


@dataclass(frozen=True, eq=False)
class EventTotals:
    counts: dict[str, int] = field(default_factory=dict)  # of edgekit_event_counts, with those of its filters
    latencies: np.ndarray = field(default_factory=lambda: np.zeros(0))  # the processed events in each bin, if paced
    edges_ns: np.ndarray = field(default_factory=lambda: np.zeros(0))
    paused_ns: int = 0
    peak_rss_bytes: int = 0
    preempted_ns: int = 0

    @classmethod
    def from_c(cls, reply: Any) -> "EventTotals":
        fields = struct_fields(reply.counts) | struct_fields(reply.counts.filters)
        counts = {name: value for name, value in fields.items() if isinstance(value, int) and name != "struct_size"}
        bins = (np.frombuffer(ffi.buffer(a), np.int64).copy() for a in (reply.counts.latencies, reply.latency_edges_ns))
        return cls(counts, next(bins), next(bins), reply.paused_ns, reply.peak_rss_bytes, reply.preempted_ns)

    def interference(self, duration_ns: int) -> str | None:
        """A sentence, if other programs had enough of the processor to make the latencies theirs."""
        share = self.preempted_ns / duration_ns
        if share < NOTED_PREEMPTED_SHARE:
            return None
        return f"other programs had the runner's processor for {min(share, 1):.1%} of the time; give it a free core"

    def latency_us(self, rank: int) -> float:
        """An upper bound on the latency of the rank-th quickest event, from 1. Shed events rank last, as infinite."""
        at = np.searchsorted(self.latencies.cumsum(), rank)
        if at == len(self.latencies):
            return math.inf
        slowest_ns = self.counts["max_latency_ns"]
        return (slowest_ns if at == len(self.latencies) - 1 else min(int(self.edges_ns[at]), slowest_ns)) / 1000

    def percentile_us(self, percentile: float) -> float | None:
        """Of the processed events."""
        timed = int(self.latencies.sum())
        return self.latency_us(math.ceil(timed * percentile / 100)) if timed else None


class EventReplay:
    """With a budget, events are paced by their times and may be shed; without, all are processed as they come."""

    def __init__(self, replayer: Replayer, camera: Camera, budget_us: float | None = None) -> None:
        self.replayer, self.camera, self.budget_us = replayer, camera, budget_us
        self.classes: Sequence[str] = replayer.manifest["events"]["classes"]
        self.totals = EventTotals()  # of the requests that have been answered

    def results(self, requests: Iterable[EventRequest]) -> Iterator[EventResult]:
        """A result for each tick, from a new runner."""
        budget_ns = None if self.budget_us is None else math.ceil(self.budget_us * 1000)
        any_sensor = next(iter(SENSORS.values()))  # a bundle that takes scans too cannot start without one
        with self.replayer.connect(any_sensor, budget_ns, self.camera) as (to_runner, from_runner):
            waiting = iter(requests)
            request = next(waiting, None)
            while request:
                _write_request(to_runner, request)
                # Reading ahead would take the processor from a runner that is being timed.
                following = next(waiting, None) if budget_ns is None else None
                results = [self._read_result(from_runner, tick) for tick in request.ticks]
                self.totals = EventTotals.from_c(read_struct(from_runner, "replay_event_reply"))
                yield from results
                request = following or next(waiting, None)

    def _read_result(self, pipe: IO[bytes], tick: Tick) -> EventResult:
        reply, row_values = read_struct(pipe, "replay_tick_reply"), constants.EDGEKIT_BOX_CHANNELS + len(self.classes)
        boxes = read_event_boxes(read_bytes(pipe, reply.box_count * ffi.sizeof("edgekit_event_box")), self.classes)
        head = np.frombuffer(read_bytes(pipe, reply.head_cells * row_values * 4), np.float32).reshape(-1, row_values)
        error = read_bytes(pipe, reply.error_bytes).decode() or None
        counts = {name: getattr(reply, name) for name in COUNTS}
        status = "error" if error else "dropped" if reply.dropped else period_status(counts)
        times_ns = reply.slowest_ns, reply.due_ns, reply.start_ns, reply.end_ns
        return EventResult(tick.t_us, status, boxes, error, head, counts, *times_ns)


def count_errors(results: Iterable[EventResult]) -> Counter[str]:
    return Counter(result.error for result in results if result.error)


def period_status(counts: dict[str, int]) -> str:
    if counts["shed"] or counts["over_capacity"]:
        return "degraded"
    return "late" if counts["late"] > MAX_LATE_SHARE * counts["processed"] else "on_time"


def _write_request(pipe: IO[bytes], request: EventRequest) -> None:
    header = ffi.new("replay_event_request *", {"t_us": request.t_us, "at_ns": request.at_ns})
    header.kind, header.events, header.ticks = constants.REPLAY_EVENTS, len(request.events), len(request.ticks)
    header.flags = constants.REPLAY_RESET * request.reset | constants.REPLAY_WANTS_OUTPUTS * request.wants_head
    pipe.write(ffi.buffer(header))
    pipe.write(request.events.view(np.uint8).data)
    pipe.write(np.array(request.ticks, np.int64).tobytes())
    pipe.flush()
