"""The runner's pacing and dropping, on a clock that moves only when the test says so."""

import cffi
import numpy as np
import pytest

from edgekit_runtime.native import declarations
from edgekit_runtime.zig import SOURCES, zig

PERIOD = 100
ffi = cffi.FFI()
ffi.cdef(declarations("src/runner/pacer.h"))


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("pacer") / "pacer.so"
    zig("cc", "-O2", "-shared", "-fPIC", SOURCES / "runner" / "pacer.c", "-o", path)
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
