"""The runner's pacing and dropping, on a clock that moves only when the test says so."""

import numpy as np
import pytest

from edgekit_runtime.events import as_events
from edgekit_runtime.native import ffi, pointer
from edgekit_runtime.zig import INCLUDES, SOURCES, link

PERIOD = 100


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("pacer") / "pacer.so"
    link("-shared", *INCLUDES, SOURCES / "runner" / "pacer.c", "-o", path)
    return ffi.dlopen(str(path))


def replay(library, costs, reads=None, oversleep=0):
    """Each frame's latency, or None if it was dropped; and for how long the replay's clock stood still."""
    now = [5000]

    def sleep_until(t):
        now[0] = t + oversleep

    clock, sleep = ffi.callback("int64_t(void)", lambda: now[0]), ffi.callback("void(int64_t)", sleep_until)
    pacer = ffi.new("pacer *", {"clock_ns": clock, "sleep_until_ns": sleep, "origin_ns": now[0]})
    latencies = []
    for index, cost in enumerate(costs):
        now[0] += reads[index] if reads else 0
        arrival = (index + 1) * PERIOD
        if library.pacer_admit(pacer, arrival, arrival + PERIOD):
            now[0] += cost
            latencies.append(library.pacer_finish(pacer) - arrival)
        else:
            latencies.append(None)
    return latencies, pacer.paused_ns


def test_frames_wait_for_their_arrival_and_reading_fits_between_them(library):
    assert replay(library, [10, 30, 20], reads=[40, 40, 40]) == ([10, 30, 20], 0)


def test_queueing_counts(library):
    assert replay(library, [150, 60, 10, 10])[0] == [150, 110, 20, 10]


def test_stale_scans_are_dropped_for_the_newest(library):
    assert replay(library, [350, 10, 10, 10, 10])[0] == [350, None, None, 60, 10]


def test_a_late_wake_up_counts(library):
    assert replay(library, [10, 10], oversleep=7)[0] == [17, 17]


def test_slow_input_stops_the_clock(library):
    assert replay(library, [10, 10, 10], reads=[0, 1000, 0]) == ([10, 10, 10], 910)


def test_latencies_are_those_of_a_live_sensor_however_slow_the_input(library):
    rng = np.random.default_rng(0)
    costs, reads = (rng.exponential(mean, 500).astype(int).tolist() for mean in (90, 60))
    expected, free = [], 0
    for index, cost in enumerate(costs):
        arrival = (index + 1) * PERIOD
        stale = free >= arrival + PERIOD
        free = free if stale else max(free, arrival) + cost
        expected.append(None if stale else free - arrival)
    assert None in expected
    assert replay(library, costs, reads)[0] == expected


def replay_events(library, rows, cost_ns, fetches_ns=(0,), read_ns=10):
    """Pushes that cost `cost_ns` an event, in one request for each fetch. Gives the count, the arrival and the end of
    each push, and the sleeps."""
    now, sleeps = [7_000_000], []

    def read_clock():
        now[0] += read_ns
        return now[0]

    def sleep_until(t):
        sleeps.append(t - now[0])
        now[0] = t

    clock, sleep = ffi.callback("int64_t(void)", read_clock), ffi.callback("void(int64_t)", sleep_until)
    pacer = ffi.new("pacer *", {"clock_ns": clock, "sleep_until_ns": sleep, "origin_ns": now[0]})
    feed, pushes = ffi.new("event_feed *", {"width": 10, "height": 10, "t_us": rows[0][0], "at_ns": 1000}), []
    for events, fetch_ns in zip(np.array_split(as_events(rows), len(fetches_ns)), fetches_ns, strict=True):
        now[0] += fetch_ns
        library.pacer_resume(pacer)
        feed.next = pointer("edgekit_event", events)
        end = feed.next + len(events)
        while (first := feed.next) < end:
            library.feed_advance(feed, pacer, end)
            now[0] += cost_ns * (feed.next - first)
            pushes.append((feed.next - first, feed.at_ns, round(library.pacer_finish(pacer), -3)))
    return pushes, sleeps


def at(*times_us):
    return [(1_700_000_000_000_000 + t_us, 0, 0, 1) for t_us in times_us]


def test_an_event_is_pushed_as_it_arrives_and_a_backlog_at_once(library):
    pushes, sleeps = replay_events(library, at(0, 20, 20, 22, 24, 27, 50), cost_ns=3000)
    assert pushes == [
        (1, 1000, 4000),
        (2, 21_000, 27_000),
        (2, 25_000, 33_000),
        (1, 28_000, 36_000),
        (1, 51_000, 54_000),
    ]
    assert not sleeps


def test_stray_times_arrive_with_the_event_before(library):
    rows = [*at(0, 20, 12), (2**62, 10, 0, 1), (-(2**63), 0, 10, 1), *at(30)]
    assert replay_events(library, rows, cost_ns=0)[0] == [(1, 1000, 1000), (4, 21_000, 21_000), (1, 31_000, 31_000)]


def test_a_slow_fetch_neither_adds_to_a_backlog_nor_hides_it(library):
    rows = at(*range(0, 40, 2))
    for cost_ns, end_ns in ((1000, 40_000), (5000, 101_000)):
        for fetches_ns in ([0], [0, 10**9]):
            assert replay_events(library, rows, cost_ns, fetches_ns)[0][-1][1:] == (39_000, end_ns)


def test_only_a_long_silence_is_slept_through_and_not_to_its_end(library):
    pushes, sleeps = replay_events(library, at(0, 9000, 1_009_000), cost_ns=0, read_ns=1000)
    assert [round(ns, -5) for ns in sleeps] == [995_000_000]
    assert pushes[-1][2] - pushes[-1][1] <= 2000
