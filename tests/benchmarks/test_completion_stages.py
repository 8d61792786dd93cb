"""The C stages round the completion network, at the published sizes."""

import numpy as np
import pytest

from edgekit.io import open_recording
from edgekit_runtime.completion_stages import SAMPLERS, CompletionStages, sample_bytes, screening_settings
from edgekit_runtime.native import ffi, host_library, new_arena, new_struct, pointer
from edgekit_runtime.stages import Window
from tests.rapidlidar_weights import PAPER

SETTINGS = PAPER.stage_settings()


@pytest.fixture(scope="module")
def kitti(shared):
    return open_recording(shared / "data" / "kitti_raw_0005" / "2011_09_26" / "2011_09_26_drive_0005_sync")


@pytest.mark.parametrize("size", [118_371, 300_000])
@pytest.mark.parametrize("stage", ["screen", *SAMPLERS])
def test_before_the_network(benchmark, kitti, stage, size):
    """The larger scan is three laid over each other."""
    points = np.concatenate([kitti[frame].points for frame in range(3)])[:size]
    window = Window(kitti.sensor, screening_settings(size))
    if stage == "screen":
        benchmark(window.screen, points, None, 0)
        return
    settings = ffi.new("edgekit_completion *", SETTINGS | {"sampler": SAMPLERS.index(stage)})
    scratch, inputs = new_arena(sample_bytes(settings.sampler, size)), np.empty((PAPER.input_points, 3), np.float32)
    buffers = scratch, pointer("float", inputs), new_struct("edgekit_frame")
    benchmark(host_library().edgekit_sample, settings, window.screen(points, None, 0), *buffers)


def test_queries(benchmark):
    benchmark(CompletionStages(SETTINGS).draw)


def test_filter(benchmark, kitti):
    stages, inputs = CompletionStages(SETTINGS), kitti[0].points[::6, :3][: PAPER.input_points].copy()
    seeds, noise, _ = stages.draw()
    benchmark(stages.keep, inputs[seeds] + noise, inputs)
