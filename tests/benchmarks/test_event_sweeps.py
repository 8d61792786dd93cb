"""What the sparse detectors gain from event sweeps: 1F+9T against 10F, on real scans and one thread."""

import statistics

import pytest

from tests.benchmarks.drives import full_window
from tests.benchmarks.figures import span, times
from tests.benchmarks.recipes import BIG_PTV3, BIG_VOXEL, PTV3, VOXEL, on_full_sweeps
from tests.benchmarks.timing import QUICK, duration_s

TARGETS = {VOXEL: (1.5, 2), PTV3: (1.5, 2), BIG_VOXEL: (1.09, 1.3), BIG_PTV3: (1.23, 1.6)}


@pytest.mark.parametrize(
    ("thinned", "full"),
    [pytest.param(r, on_full_sweeps(r), marks=[pytest.mark.long] if r.is_full_size else []) for r in TARGETS],
)
def test_gain(record, scans, thinned, full):
    """Both get the same scans, in turns. Full sweeps need the screening, but are not charged for the eventifier."""
    _, push_thinned = full_window(thinned.bundle, scans, 1, trace_spans=2**17)
    pipeline, push_full = full_window(full.bundle, scans, 1, trace_spans=2**17)
    pipeline.read_trace()
    pairs_s = []
    for _ in range(3 if thinned.is_full_size or QUICK else 76):
        thinned_s, full_s = duration_s(push_thinned), duration_s(push_full)
        eventifier_ns = sum(s.end_ns - s.begin_ns for s in pipeline.read_trace() if s.kernel == "window_eventify")
        pairs_s.append((thinned_s, full_s - eventifier_ns / 1e9))
    assert pipeline.counters()["frames_on_time"] == pipeline.counters()["frames"]
    thinned_s, full_s = map(statistics.median, zip(*pairs_s, strict=True))
    name = thinned.name + " \N{DAGGER}" * bool(thinned.is_full_size)
    record(
        "sweeps", {"Model": name}, {"1F+9T": span(thinned_s), "10F": span(full_s), "Gain": times(full_s / thinned_s)}
    )
    record.goal(f"1F+9T against 10F, {name}", full_s / thinned_s, *TARGETS[thinned])
