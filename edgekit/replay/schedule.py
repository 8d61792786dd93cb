"""Turns a recording's events into requests: where its clock breaks, and when the boxes are read."""

import bisect
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.io import EventRecording
from edgekit.io.events.recording import Size, join_events
from edgekit_runtime import EdgekitError
from edgekit_runtime.events import EVENT_DTYPE, Events
from edgekit_runtime.native import constants

from .events import START_NS, EventRequest, Tick
from .replayer import NEVER_NS

DEFAULT_PERIOD_MS = 20.0
MIN_PERIOD_MS, MAX_PERIOD_MS = 0.1, 60_000
# A longer silence is a hole or a corrupt time. Only its start is replayed, in which the boxes expire.
MAX_SILENCE_US, KEPT_SILENCE_US = 60_000_000, 1_000_000
# A file with more breaks than this, and with fewer events to a break, is not in order of time.
FREE_BREAKS, MIN_EVENTS_PER_BREAK = 100, 1000
REQUEST_EVENTS, REQUEST_TICKS = 2**16, 256
MIN_LOOP_US = 1000
MAX_KEPT_EVENTS = 2**22  # a longer recording is read again for each loop
NO_TIME = -(2**63)
_NO_EVENTS = np.empty(0, EVENT_DTYPE)


@dataclass(frozen=True, eq=False)
class Stretch:
    """Events with no break in time between them."""

    events: Events
    clock_us: np.ndarray  # after each event, the newest time; as in the core, events outside the sensor have none
    before_us: int  # the newest time before them, or NO_TIME
    after_break: bool  # the first event is the recording's first, or leaps forward or back

    @property
    def start_us(self) -> int:
        return int(self.clock_us[0]) if self.after_break else self.before_us

    @property
    def end_us(self) -> int:
        return int(self.clock_us[-1])


def checked_period_us(period_ms: float | None) -> int:
    period_ms = DEFAULT_PERIOD_MS if period_ms is None else period_ms
    if not MIN_PERIOD_MS <= period_ms <= MAX_PERIOD_MS:
        raise EdgekitError(f"--period-ms must be from {MIN_PERIOD_MS} to {MAX_PERIOD_MS:,}, not {period_ms:g}")
    return round(period_ms * 1000)


def stretches(chunks: Iterable[Events], size: Size) -> Iterator[Stretch]:
    newest_us, after_break = NO_TIME, False
    for events in _gathered(chunks):
        while len(events):
            clock_us = _steady_clock(events, size, int(events["t"][0]) if after_break else newest_us)
            if len(clock_us):
                yield Stretch(events[: len(clock_us)], clock_us, newest_us, after_break)
                newest_us = int(clock_us[-1])
            events = events[len(clock_us) :]
            after_break = len(events) > 0


def _gathered(chunks: Iterable[Events]) -> Iterator[Events]:
    """Each request interrupts the runner, so small chunks are joined."""
    held: list[Events] = []
    count = 0
    for chunk in chunks:
        held.append(chunk)
        count += len(chunk)
        if count >= REQUEST_EVENTS // 2:
            yield join_events(held) if len(held) > 1 else chunk
            held, count = [], 0
    yield join_events(held)


def _steady_clock(events: Events, size: Size, newest_us: int) -> np.ndarray:
    """The newest time after each event, up to the first break."""
    inside = (events["x"] < size[0]) & (events["y"] < size[1])
    times_us = np.concatenate([[newest_us], events["t"]])
    if inside.all() and (times_us[1:] >= times_us[:-1]).all() and int(times_us[-1]) - newest_us <= MAX_SILENCE_US:
        return times_us[1:]  # as nearly always, and several times quicker
    times_us[1:][~inside] = NO_TIME
    clock_us = np.maximum.accumulate(times_us)
    # Unsigned, because corrupt times may be further apart than int64 holds.
    leaps = np.diff(clock_us).view(np.uint64) > MAX_SILENCE_US
    resets = (clock_us - times_us)[1:].view(np.uint64) > constants.EDGEKIT_MAX_REORDER_US
    breaks = leaps | (resets & inside)
    return clock_us[1 : 1 + breaks.argmax()] if breaks.any() else clock_us[1:]


def recorded_stretches(recording: EventRecording, size: Size) -> Iterator[Stretch]:
    """Notes the holes on the recording, and refuses one that is out of order throughout."""
    events = breaks = holes = 0
    for stretch in stretches(recording.chunks(REQUEST_EVENTS), size):
        events += len(stretch.events)
        if stretch.after_break and stretch.before_us != NO_TIME:
            breaks += 1
            holes += stretch.start_us > stretch.before_us
        if breaks > max(FREE_BREAKS, events / MIN_EVENTS_PER_BREAK):
            raise EdgekitError(
                f"{recording.path}: its time leaps forward or back {breaks:,} times in the first {events:,} events; "
                "they must be in order of time, in microseconds"
            )
        yield stretch
    if holes:
        recording.note(
            f"{holes:,} of its silences are longer than {MAX_SILENCE_US / 1e6:g} s; "
            f"only the first {KEPT_SILENCE_US / 1e6:g} s of each has results"
        )


def looped_stretches(recording: EventRecording, size: Size) -> Iterator[Stretch]:
    """The recording for ever, each loop going on in time from the last. Nothing if it has no usable event."""
    count, span_us, first_us, last_us = 0, 0, NO_TIME, NO_TIME
    for stretch in recorded_stretches(recording, size):
        count, span_us = count + len(stretch.events), span_us + stretch.end_us - stretch.start_us
        first_us, last_us = stretch.start_us if first_us == NO_TIME else first_us, stretch.end_us
    if last_us == NO_TIME:
        return
    seam_us = max(span_us // count, MIN_LOOP_US - span_us, 1)
    kept = list(recording.chunks(REQUEST_EVENTS)) if count <= MAX_KEPT_EVENTS else None

    def chunks() -> Iterator[Events]:
        for shift_us in itertools.count(0, last_us - first_us + seam_us):
            for chunk in kept or recording.chunks(REQUEST_EVENTS):
                shifted = join_events([chunk])
                shifted["t"].view(np.uint64)[:] += np.uint64(shift_us % 2**64)  # corrupt times may wrap round
                yield shifted

    yield from stretches(chunks(), size)


def periodic_requests(stretches: Iterable[Stretch], period_us: int) -> Iterator[EventRequest]:
    """A tick at each multiple of the period, and one at the last event of the input or before a step back.

    A tick comes just before the first event that is later than it, so chunk borders do not matter.
    """

    def multiples(start_us: int, end_us: int) -> range:
        return range(start_us + -start_us % period_us, end_us, period_us)

    at_ns, newest_us, first_us, patience_ns = START_NS, NO_TIME, NO_TIME, 1000 * period_us
    for stretch in stretches:
        if stretch.after_break and newest_us != NO_TIME:
            if stretch.start_us < newest_us:
                yield EventRequest(_NO_EVENTS, [Tick(newest_us, 0)], newest_us, at_ns)
            else:
                times_us = multiples(max(newest_us, first_us + 1), newest_us + KEPT_SILENCE_US)
                yield from _requests(_NO_EVENTS, np.empty(0), times_us, newest_us, at_ns, patience_ns)
                at_ns += 1000 * KEPT_SILENCE_US
        if stretch.after_break:
            first_us = stretch.start_us
        times_us = multiples(max(stretch.start_us, first_us + 1), stretch.end_us)
        yield from _requests(stretch.events, stretch.clock_us, times_us, stretch.start_us, at_ns, patience_ns)
        at_ns, newest_us = at_ns + 1000 * (stretch.end_us - stretch.start_us), stretch.end_us
    last_us = 0 if newest_us == NO_TIME else newest_us
    yield EventRequest(_NO_EVENTS, [Tick(last_us, 0)], last_us, at_ns)


def requests_at(stretches: Iterable[Stretch], times_us: Sequence[int]) -> Iterator[EventRequest]:
    """For an unpaced replay: a tick at each of these sorted times, and again whenever a step back passes it anew."""
    done = 0
    for stretch in stretches:
        if stretch.start_us < stretch.before_us:
            done = bisect.bisect_left(times_us, stretch.start_us)
        start, done = done, bisect.bisect_left(times_us, stretch.end_us)
        yield from _requests(stretch.events, stretch.clock_us, times_us[start:done])
    yield from _requests(_NO_EVENTS, np.empty(0), times_us[done:])


def _requests(
    events: Events,
    clock_us: np.ndarray,
    times_us: Sequence[int],
    t_us: int = 0,
    at_ns: int = START_NS,
    patience_ns: int = NEVER_NS,
) -> Iterator[EventRequest]:
    """The events with their ticks, in requests that hold a bounded number of ticks."""
    sent = 0
    for first in range(0, max(len(times_us), 1), REQUEST_TICKS):
        group = times_us[first : first + REQUEST_TICKS]
        places = np.searchsorted(clock_us, np.array(group, np.int64), "right").tolist()
        end = places[-1] if first + REQUEST_TICKS < len(times_us) else len(events)
        ticks = [Tick(time_us, place - sent, patience_ns) for time_us, place in zip(group, places, strict=True)]
        yield EventRequest(events[sent:end], ticks, t_us, at_ns)
        sent = end


def first_ticks(
    requests: Iterable[EventRequest], count: int, goes_on: Callable[[], bool] = lambda: False
) -> Iterator[EventRequest]:
    """The requests up to their count-th tick, which ends one and is never dropped. Then the rest, while `goes_on`."""
    waiting = iter(requests)
    for request in waiting:
        if len(request.ticks) >= count:
            *ticks, last = request.ticks[:count]
            ticks.append(last._replace(patience_ns=NEVER_NS))
            yield dataclasses.replace(request, events=request.events[: last.after], ticks=ticks)
            ticks = [tick._replace(after=tick.after - last.after) for tick in request.ticks[count:]]
            rest = dataclasses.replace(request, events=request.events[last.after :], ticks=ticks)
            yield from itertools.takewhile(lambda _: goes_on(), itertools.chain([rest], waiting))
            return
        count -= len(request.ticks)
        yield request
