"""Real events in real time through edgekit-run, on one core. A figure counts only if it was hardly preempted."""

import math

import numpy as np
import pytest

from edgekit.accept.events.timing import EventTiming
from edgekit.io import open_events, write_events
from edgekit.replay import Replayer
from edgekit.replay.events import EventReplay
from edgekit.replay.schedule import first_ticks, looped_stretches, periodic_requests, stretches
from edgekit_runtime import Camera, load_camera
from tests.benchmarks.figures import percent, size, span
from tests.benchmarks.recipes import EVENTS, SSLA
from tests.benchmarks.timing import QUICK

PEDRO = Camera(346, 260)
PERIOD_US = 20_000
SAMPLES = {"gen3": "evt2_sample.raw", "gen4": "evt3_sample.raw"}
LOWEST_HZ, HIGHEST_HZ, BISECTIONS = 50_000, 3_200_000, 7  # to 3%
plain_s = pytest.mark.parametrize("recipe", [SSLA["S"]])


@pytest.fixture
def pedro_at(shared, tmp_path):
    """One PEDRo window, its times stretched to a mean rate."""

    def stretched(rate_hz):
        events = open_events(shared / "data" / "pedro" / "numpy" / "train" / "frame0013230.npy").read()
        times_us = events["t"] - events["t"][0]
        events["t"] = np.rint(times_us * (len(events) * 1e6 / rate_hz / times_us[-1]))
        write_events(tmp_path / "stretched.npy", events)
        return open_events(tmp_path / "stretched.npy")

    return stretched


def replayed(bundle, recording, camera, duration_s):
    duration_s = 0.1 if QUICK else duration_s
    replay, timing = EventReplay(Replayer(bundle), camera, budget_us=200), EventTiming(PERIOD_US)
    requests = periodic_requests(looped_stretches(recording, camera.size), PERIOD_US)
    for result in replay.results(first_ticks(requests, round(duration_s * 1e6 / PERIOD_US))):
        timing.add(result)
    timing.totals = replay.totals
    # From zero state, every cell passes its first event on, so the start costs several times as much as the rest.
    later = timing.results[len(timing.results) // 2 :]
    return timing.summary() | {"shed_in_second_half": sum(result.counts["shed"] for result in later)}


def record_latency(record, recipe, words, summary):
    """Returns the seconds of an event at p99."""
    counts, p99_s = summary["counts"], summary["event_us"]["p99"] / 1e6
    cells = {
        "Events a second": f"{summary['events_per_s']:,.0f}",
        "Event p50; p99": f"{span(summary['event_us']['p50'] / 1e6)}; {span(p99_s)}",
        "Boxes p99": span(summary["boxes_ms"]["p99"] / 1e3),
        "Late": percent(counts["late"] / counts["processed"]),
        "Shed": percent(counts["shed"] / counts["received"]),
        "Preempted": f"{summary['preempted_ms']:.1f} ms",
        "Peak memory": size(summary["peak_rss_bytes"]),
    }
    record("latency", {"Model": recipe.name, "Input": words}, cells)
    return p99_s


@plain_s
@pytest.mark.parametrize("rate_hz", [15_000, 150_000, 1_000_000, 1_500_000])
def test_latency(record, recipe, pedro_at, rate_hz):
    summary = replayed(recipe.bundle, pedro_at(rate_hz), PEDRO, 2)
    p99_s = record_latency(record, recipe, f"PEDRo at {rate_hz:,}", summary)
    if targets_s := {150_000: (200e-6, None), 1_000_000: (None, 200e-6)}.get(rate_hz):
        note = "with shedding" if summary["counts"]["shed"] else ""
        record.goal(f"An event at p99, at {rate_hz:,} a second", p99_s, *targets_s, span, note)


@plain_s
def test_latency_without_exact_repeats(record, recipe, pedro_at, tmp_path):
    """Four exact loops bring every pooling count back to zero, and so repeat the start's burst. These copies move."""
    window = pedro_at(1_000_000).read()
    copies = np.repeat(np.arange(2_000_000 // len(window) + 1), len(window))
    events = np.resize(window, len(copies))
    events["t"] += copies * (window["t"][-1] + 1)
    events["x"] = (events["x"] + 7 * copies) % PEDRO.width
    write_events(tmp_path / "moving.npy", events)
    summary = replayed(recipe.bundle, open_events(tmp_path / "moving.npy"), PEDRO, 2)
    record_latency(record, recipe, "PEDRo in copies that move", summary)


@pytest.mark.parametrize("recipe", SSLA.values())
def test_highest_rate_without_shedding(record, recipe, pedro_at):
    low_hz, high_hz, best = LOWEST_HZ, HIGHEST_HZ, None
    for _ in range(BISECTIONS):
        rate_hz = math.sqrt(low_hz * high_hz)
        summary = replayed(recipe.bundle, pedro_at(rate_hz), PEDRO, 0.5)
        low_hz, high_hz, best = (
            (low_hz, rate_hz, best) if summary["shed_in_second_half"] else (rate_hz, high_hz, summary)
        )
    assert best, "it shed at every rate; is the core free?"
    record_latency(record, recipe, "PEDRo at the highest rate sustained", best)


@pytest.mark.parametrize("profiled", [True, False], ids=["profile", "plain"])
@pytest.mark.parametrize("camera", SAMPLES)
@pytest.mark.parametrize("recipe", [EVENTS])
def test_prophesee_sample(record, shared, recipe, camera, profiled):
    recording = open_events(shared / "data" / "events_prophesee" / SAMPLES[camera])
    summary = replayed(recipe.bundle, recording, load_camera(camera if profiled else None, recording.size), 1)
    record_latency(record, recipe, f"Prophesee, {'with' if profiled else 'without'} the profile `{camera}`", summary)


@plain_s
def test_recovery_after_a_burst(record, recipe, pedro_at):
    """Half a second at 150,000 a second, 100 ms at ten times what size S sustains, and half a second as before."""
    gaps_us = np.repeat([1 / 0.15, 1 / 25, 1 / 0.15], [75_000, 2_500_000, 75_000])
    events = np.resize(pedro_at(150_000).read(), len(gaps_us))
    events["t"] = gaps_us.cumsum()
    replay = EventReplay(Replayer(recipe.bundle), PEDRO, budget_us=200)
    requests = periodic_requests(stretches([events], PEDRO.size), 1000)
    after = [result.status == "on_time" for result in replay.results(requests) if result.t_us > 600_000]
    back_ms = next((ms for ms in range(len(after) - 20) if all(after[ms : ms + 20])), None)
    assert back_ms is not None, "it was never on time for 20 ms in a row; is the core free?"
    record.goal("Back on time after a burst, within", (back_ms + 1) / 1000, 0.1, 0.01, span)
