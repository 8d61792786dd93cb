"""The `full` preset on real scans, beside real events at 150,000 a second: the ladder, and what measuring costs."""

import contextlib
import itertools
import os
import statistics
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import pytest

import edgekit
from edgekit.io import open_recording
from edgekit.replay import Replayer, scan_requests
from edgekit.replay.events import EventReplay
from edgekit.replay.schedule import periodic_requests, stretches
from edgekit.replay.together import replay_together
from tests.benchmarks.drives import SENSOR, full_window

FRAMES = int(os.environ.get("EDGEKIT_BENCH_FRAMES", "700"))
RATE_HZ, CAMERA = 150_000, edgekit.Camera(346, 260)


@pytest.fixture(scope="module")
def pedro(shared):
    rows = np.concatenate([np.load(path) for path in sorted((shared / "data" / "pedro").glob("**/*.npy"))])
    events = np.zeros(len(rows), edgekit.EVENT_DTYPE)
    events["x"], events["y"], events["p"] = rows[:, 1:].T
    return events


def paced(events, seconds):
    """The recorded events, over and over, evenly spaced."""
    for first in itertools.takewhile(lambda count: count < seconds * RATE_HZ, itertools.count(0, len(events))):
        chunk = events.copy()
        chunk["t"] = (first + np.arange(len(events))) * 1_000_000 // RATE_HZ
        yield chunk


@contextlib.contextmanager
def busy_process(cpus):
    code = f"import os; os.sched_setaffinity(0, {cpus})\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        yield
        process.kill()


def full_cost_ms(bundle, scans):
    push = full_window(bundle, scans, 1)[1]
    return statistics.median(push().elapsed_us for _ in range(20)) / 1000


@pytest.mark.parametrize("case", ["default", "60%", "busy"])
def test_both_lanes(benchmark, full_bundle, kitti, scans, pedro, case):
    recording, frame_cpus = open_recording(*kitti, SENSOR), sorted(os.sched_getaffinity(0))[:1]
    budget_ms = 0.6 * full_cost_ms(full_bundle, scans) if case == "60%" else 100

    def frames(replayer):
        results = replayer.replay(scan_requests(recording, FRAMES), SENSOR, budget_ms)
        return [(result.latency_ms, result.frame.level) for result in results]

    def events(replayer):
        replay = EventReplay(replayer, CAMERA, 200)
        Counter(
            r.status
            for r in replay.results(periodic_requests(stretches(paced(pedro, FRAMES / 10), CAMERA.size), 20_000))
        )
        return replay.totals

    with busy_process(frame_cpus) if case == "busy" else contextlib.nullcontext():
        replayer = Replayer(full_bundle, 2, placement=edgekit.Placement(frame_cpus))
        results, totals = benchmark.pedantic(replay_together, (replayer, frames, events), rounds=1)
    latencies_ms, levels = np.array(results).T
    print(
        f"\n{case}: budget {budget_ms:.1f} ms, {np.count_nonzero(latencies_ms <= budget_ms)} of {FRAMES} on time; "
        f"p50, p99, max {np.percentile(latencies_ms, [50, 99, 100], method='higher').round(1)} ms; "
        f"levels {dict(Counter(levels.astype(int).tolist()))}, {np.count_nonzero(np.diff(levels))} changes\n"
        f"events p50, p99, p99.9 {[totals.percentile_us(p) for p in (50, 99, 99.9)]} us; "
        f"{totals.counts['late']} late and {totals.counts['shed']} shed of {totals.counts['processed']}"
    )


def test_cost_of_the_trace_and_of_python(benchmark, full_bundle, scans):
    """The trace's cost is far under a frame's noise, so it is the median difference of many pairs."""
    pushes = [full_window(full_bundle, scans, 1, trace_spans=spans)[1] for spans in (None, 0)]
    shares, python_shares = [], []
    for turn in range(200):
        core_us = {}
        for push in pushes[:: 1 if turn % 2 else -1]:
            start = time.perf_counter()
            core_us[push] = push().elapsed_us
            python_shares.append(1e6 * (time.perf_counter() - start) / core_us[push] - 1)
        shares.append(core_us[pushes[0]] / core_us[pushes[1]] - 1)
    benchmark.pedantic(pushes[0], rounds=5)
    print(f"\ntrace: {statistics.median(shares):.2%}; Python over C: {statistics.median(python_shares):.2%}")
