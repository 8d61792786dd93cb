"""What each form of input costs in the core, and how long events wait behind a frame that runs in slices."""

import dataclasses
import statistics
import time

import numpy as np
import pytest

import edgekit
from tests.benchmarks.drives import SENSOR, there_and_back
from tests.benchmarks.figures import span
from tests.benchmarks.recipes import LIDAR
from tests.benchmarks.timing import QUICK

pytestmark = pytest.mark.parametrize("recipe", [LIDAR])
WARM_UPS, FRAMES = (1, 1) if QUICK else (11, 38)
FLOAT64 = [("x", "f8"), ("y", "f8"), ("z", "f8"), ("intensity", "u2")]
FORMS = {
    "float32": lambda points: points,
    "float64": lambda points: np.rec.fromarrays(points.T, FLOAT64),
    "timed": lambda points: np.rec.fromarrays(
        [*points.T, np.linspace(0, 0.1, len(points), dtype="f4")], names="x,y,z,intensity,t"
    ),
}


@pytest.mark.parametrize("form", [*FORMS, "beam table", "not levelled"])
def test_input(record, recipe, scans, form):
    changes = {"beam table": {"beam_deg": np.linspace(-24.9, 2, 64)}, "not levelled": {"levelling": "mount"}}
    drive = there_and_back(
        [dataclasses.replace(scan, points=FORMS.get(form, np.asarray)(scan.points)) for scan in scans]
    )
    with edgekit.load(recipe.bundle, dataclasses.replace(SENSOR, **changes.get(form, {})), threads=1) as pipeline:
        frames = [pipeline.push_scan(*next(drive)) for _ in range(WARM_UPS + FRAMES)][WARM_UPS:]
    seconds = {step: statistics.median(frame.step_us[step] for frame in frames) / 1e6 for step in frames[0].step_us}
    record("steps", {"Scans": form}, {f"`{step}`": span(step_s) for step, step_s in seconds.items()})


def test_slices(record, recipe, scans):
    pipeline, drive, slices_us = edgekit.load(recipe.bundle, threads=1), there_and_back(scans), []

    def in_slices():
        pipeline.begin_scan(*next(drive))
        frame = None
        while frame is None:
            start_ns, frame = time.perf_counter_ns(), pipeline.step(100)
            slices_us.append((time.perf_counter_ns() - start_ns) / 1000)

    for _ in range(WARM_UPS + FRAMES):
        in_slices()
    lengths = (span(us / 1e6) for us in np.percentile(slices_us, [50, 99, 100]))
    cells = {"Time": "p50 {}; p99 {}; max {}".format(*lengths)}
    record("stages", {"Stage": "A slice of a `lidar` frame", "Input": "`step(100)`"}, cells)
