"""Real events in real time through edgekit-run, on one core. A figure counts only if it was hardly preempted."""

import functools
import math
import subprocess
import sys

import numpy as np
import pytest

from edgekit.accept.events.timing import EventTiming
from edgekit.compile import compile_bundle
from edgekit.event_config import EventsConfig
from edgekit.io import open_events, write_events
from edgekit.models.ssla_weights import write_event_weights
from edgekit.replay import Replayer
from edgekit.replay.events import EventReplay
from edgekit.replay.schedule import first_ticks, looped_stretches, periodic_requests, stretches
from edgekit_runtime import Camera, load_camera
from tests.ssla_weights import seeded_model

PEDRO = Camera(346, 260)
PERIOD_US = 20_000
SAMPLES = {"gen3": "evt2_sample.raw", "gen4": "evt3_sample.raw"}
LOWEST_HZ, HIGHEST_HZ, BISECTIONS = 50_000, 3_200_000, 7  # to 3%


@pytest.fixture(scope="module")
def plain_bundle(tmp_path_factory, board):
    """For a size: stream mode with no front end, and the preset's decoding. Speed does not depend on the weights."""

    @functools.cache
    def compiled(size):
        folder = tmp_path_factory.mktemp(size)
        config = EventsConfig(size=size, front_end={"rows": 0, "fire": 0, "max_rate_hz": 0})
        write_event_weights(folder / "seeded.safetensors", seeded_model(size), config)
        compile_bundle("events", folder / "bundle", board, {"events": folder / "seeded.safetensors"})
        return folder / "bundle"

    return compiled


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
    replay, timing = EventReplay(Replayer(bundle), camera, budget_us=200), EventTiming(PERIOD_US)
    requests = periodic_requests(looped_stretches(recording, camera.size), PERIOD_US)
    for result in replay.results(first_ticks(requests, round(duration_s * 1e6 / PERIOD_US))):
        timing.add(result)
    timing.totals = replay.totals
    # From zero state, every cell passes its first event on, so the start costs several times as much as the rest.
    later = timing.results[len(timing.results) // 2 :]
    return timing.summary() | {"shed_in_second_half": sum(result.counts["shed"] for result in later)}


def record(benchmark, summary):
    counts, event_us, boxes_ms = summary["counts"], summary["event_us"], summary["boxes_ms"]
    benchmark.extra_info.update(summary)
    print(
        f"\n{benchmark.name}: {summary['events_per_s']:,.0f} events/s, of which "
        f"{counts['processed'] / summary['duration_s']:,.0f} processed; p50 {event_us['p50']:.1f} us, "
        f"p99 {event_us['p99']:.1f} us, {counts['late']:,} late, {counts['shed']:,} shed "
        f"({summary['shed_in_second_half']:,} in the second half); "
        f"boxes p50 {boxes_ms['p50']:.3f} ms, p99 {boxes_ms['p99']:.3f} ms; "
        f"{summary['peak_rss_bytes'] / 1e6:.0f} MB; preempted for {summary['preempted_ms']:.1f} ms"
    )


@pytest.mark.parametrize("rate_hz", [150_000, 1_000_000])
def test_latency(benchmark, plain_bundle, pedro_at, rate_hz):
    record(benchmark, benchmark.pedantic(replayed, (plain_bundle("S"), pedro_at(rate_hz), PEDRO, 2)))


def test_latency_without_exact_repeats(benchmark, plain_bundle, pedro_at, tmp_path):
    """Four exact loops bring every pooling count back to zero, and so repeat the start's burst. These copies move."""
    window = pedro_at(1_000_000).read()
    copies = np.repeat(np.arange(2_000_000 // len(window) + 1), len(window))
    events = np.resize(window, len(copies))
    events["t"] += copies * (window["t"][-1] + 1)
    events["x"] = (events["x"] + 7 * copies) % PEDRO.width
    write_events(tmp_path / "moving.npy", events)
    record(benchmark, benchmark.pedantic(replayed, (plain_bundle("S"), open_events(tmp_path / "moving.npy"), PEDRO, 2)))


@pytest.mark.parametrize("size", "SBML")
def test_highest_rate_without_shedding(benchmark, plain_bundle, pedro_at, size):
    def bisect(bundle):
        low_hz, high_hz, best = LOWEST_HZ, HIGHEST_HZ, None
        for _ in range(BISECTIONS):
            rate_hz = math.sqrt(low_hz * high_hz)
            summary = replayed(bundle, pedro_at(rate_hz), PEDRO, 0.5)
            low_hz, high_hz, best = (
                (low_hz, rate_hz, best) if summary["shed_in_second_half"] else (rate_hz, high_hz, summary)
            )
        assert best, "it shed at every rate; is the core free?"
        return best

    record(benchmark, benchmark.pedantic(bisect, (plain_bundle(size),)))


@pytest.mark.parametrize("profiled", [True, False], ids=["profile", "plain"])
@pytest.mark.parametrize("camera", SAMPLES)
def test_prophesee_sample(benchmark, shared, event_bundle, camera, profiled):
    recording = open_events(shared / "data" / "events_prophesee" / SAMPLES[camera])
    profile = load_camera(camera if profiled else None, recording.size)
    record(benchmark, benchmark.pedantic(replayed, (event_bundle, recording, profile, 1)))


@pytest.mark.parametrize("loops", [1, 60])
def test_the_run_command(benchmark, shared, event_bundle, loops, tmp_path):
    """Start-up included, on the EVT2 sample as a DAT file: 0.5 and 32 million events."""
    recording = open_events(shared / "data" / "events_prophesee" / SAMPLES["gen3"])
    events = recording.read()

    def looped():
        for _ in range(loops):
            yield events
            events["t"] += np.ptp(events["t"]) + 1

    write_events(tmp_path / "events.dat", looped(), recording.size)
    peak = "print(*(line for line in open('/proc/self/status') if 'VmHWM' in line))"
    script = f"import atexit, edgekit.cli; atexit.register(lambda: {peak}); edgekit.cli.main()"
    arguments = ["run", event_bundle, "--events", tmp_path / "events.dat", "-o", tmp_path / "results.jsonl"]
    benchmark.pedantic(subprocess.run, ([sys.executable, "-c", script, *arguments],), {"check": True}, rounds=2)


def test_recovery_after_a_burst(benchmark, plain_bundle, pedro_at):
    """Half a second at 150,000 a second, 100 ms at ten times what size S sustains, and half a second as before."""
    gaps_us = np.repeat([1 / 0.15, 1 / 25, 1 / 0.15], [75_000, 2_500_000, 75_000])
    events = np.resize(pedro_at(150_000).read(), len(gaps_us))
    events["t"] = gaps_us.cumsum()
    replay = EventReplay(Replayer(plain_bundle("S")), PEDRO, budget_us=200)
    requests = periodic_requests(stretches([events], PEDRO.size), 1000)
    results = benchmark.pedantic(list, (replay.results(requests),), rounds=1)
    after = [result.status == "on_time" for result in results if result.t_us > 600_000]
    back_ms = next(ms for ms in range(len(after)) if all(after[ms : ms + 20]))
    print(
        f"\n{replay.totals.counts['shed']:,} events shed; on time for 20 ms in a row from {back_ms} ms after the burst"
    )
