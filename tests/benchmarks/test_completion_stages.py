"""The C stages round the completion network, at the published sizes."""

import numpy as np
import pytest

from edgekit_runtime.completion_stages import SAMPLERS, CompletionStages, sample_bytes, screening_settings
from edgekit_runtime.native import ffi, host_library, new_arena, new_struct, pointer
from edgekit_runtime.stages import Window
from tests.benchmarks.drives import SENSOR
from tests.benchmarks.figures import span
from tests.benchmarks.timing import race
from tests.rapidlidar_weights import PAPER

SETTINGS = PAPER.stage_settings()


def time_stage(record, stage, words, call, *arguments):
    seconds = race({stage: lambda: call(*arguments)}, 0.2)[stage]
    record("stages", {"Stage": f"`{stage}`", "Input": words}, {"Time": span(seconds)})


@pytest.mark.parametrize("size", [118_371, 300_000])
@pytest.mark.parametrize("stage", ["screen", *SAMPLERS])
def test_before_the_network(record, scans, stage, size):
    """The larger scan is three laid over each other."""
    points = np.concatenate([scans[frame].points for frame in range(3)])[:size]
    window = Window(SENSOR, screening_settings(size))
    if stage == "screen":
        time_stage(record, stage, f"{size:,} points", window.screen, points, None, 0)
        return
    settings = ffi.new("edgekit_completion *", SETTINGS | {"sampler": SAMPLERS.index(stage)})
    scratch, inputs = new_arena(sample_bytes(settings.sampler, size)), np.empty((PAPER.input_points, 3), np.float32)
    buffers = scratch, pointer("float", inputs), new_struct("edgekit_frame")
    time_stage(
        record,
        "sample",
        f"{size:,} points, {stage}",
        host_library().edgekit_sample,
        settings,
        window.screen(points, None, 0),
        *buffers,
    )


def test_queries(record):
    time_stage(record, "queries", f"{PAPER.queries:,} queries", CompletionStages(SETTINGS).draw)


def test_filter(record, scans):
    stages, inputs = CompletionStages(SETTINGS), scans[0].points[::6, :3][: PAPER.input_points].copy()
    seeds, noise, _ = stages.draw()
    time_stage(record, "filter", f"{PAPER.queries:,} points", stages.keep, inputs[seeds] + noise, inputs)
