"""Accuracy of the compiled `events` preset. Run this file with `pytest --benchmark-only`."""

from itertools import pairwise

import numpy as np
import pytest

from tests.event_scoring import Moment, best_overlaps, pedro_results, scores, simulated_moments, spliced_moments

pytestmark = pytest.mark.long

SHIFTS = [(0, 0), (-40, 0), (40, 0), (-25, -10), (20, -20), (13, 11)]
HEIGHTS_PX = (0, 60, 120, np.inf)  # in an image of 260 rows
# Each is scenes, the times at which they are scored, and the sensor's size.
RUNS = {
    "cold 40 ms": (1000, [40_000], (346, 260)),
    "cold 100 ms": (1000, [100_000], (346, 260)),
    "after half a second": (400, [500_000], (346, 260)),
    "after a minute": (40, range(60_000_000, 70_000_001, 250_000), (346, 260)),
    "304x240": (300, [100_000], (304, 240)),
    "640x480": (300, [100_000], (640, 480)),
    "1280x720": (300, [100_000], (1280, 720)),
}


def of_height(moment, low_px, high_px):
    """As COCO treats sizes: other labels are ignored, and so are false boxes of another size."""
    inside = [box for box in moment.wanted if low_px <= box.xywh[3] < high_px]
    matches = best_overlaps(moment.found, inside) >= 0.5
    found = [box for box, match in zip(moment.found, matches, strict=True) if match or low_px <= box.xywh[3] < high_px]
    return Moment(found, inside, moment.ignored + [box for box in moment.wanted if box not in inside])


def row(moments):
    result = scores(moments)
    classes = "  ".join(f"{name} {figures['ap50']:.3f}" for name, figures in result["classes"].items())
    return f"{result['labels']} labels  AP50 {result['ap50']:.3f}  {classes}  mAP {result['map']:.3f}"


@pytest.mark.parametrize("run", RUNS)
def test_simulated(benchmark, event_bundle, capsys, run):
    scenes, times_us, size = RUNS[run]
    moments = benchmark.pedantic(simulated_moments, (event_bundle, range(scenes), times_us, size), rounds=1)
    with capsys.disabled():
        print(f"\n{run}: {row(moments)}; {sum(len(moment.ignored) for moment in moments)} more are ignored")
        print("  none ignored:", row([Moment(found, wanted + ignored, []) for found, wanted, ignored in moments]))
        for low, high in pairwise(HEIGHTS_PX):
            bounds = low * size[1] / 260, high * size[1] / 260
            print(f"  {low} to {high} px:", row([of_height(moment, *bounds) for moment in moments]))
    assert scores(moments)["ap50"] >= 0.65


def test_spliced(benchmark, event_bundle, capsys):
    """The scenes of "after half a second", so that only the age of the state differs."""
    moments = benchmark.pedantic(spliced_moments, (event_bundle, range(400), 500_000, 60_000_000), rounds=1)
    with capsys.disabled():
        print("\nspliced after a minute:", row(moments))
    assert scores(moments)["ap50"] >= 0.65


def test_pedro(benchmark, event_bundle, shared, capsys):
    results = benchmark.pedantic(pedro_results, (event_bundle, shared, SHIFTS), rounds=1)
    hits = results[..., 0] >= 0.5
    with capsys.disabled():
        print(f"\nPEDRo: {hits.sum()} of {hits.size}")
        for copies, hit in zip(results, hits, strict=True):
            print(f"  as recorded: IoU {copies[0, 0]:.2f}, score {copies[0, 1]:.2f}; {hit.sum()} of {len(hit)} copies")
    assert hits.mean() >= 2 / 3
