"""The sparse backbone, the voxel and PTv3 detectors at full size, and their presets, on real scans."""

import functools
import statistics
import time

import numpy as np
import onnx
import pytest
import torch

from edgekit.compile import compile_bundle
from edgekit.config import load_pipeline
from tests.benchmarks.drives import full_window, last_cloud
from tests.benchmarks.peers import onnx_runtime, race
from tests.benchmarks.sparse_peers import has_spconv, spconv_backbone, with_gather_gemm
from tests.detectors import seeded_detector, trunk_inputs

FULL_SIZE, PRESETS = ["centerpoint-voxel-nuscenes", "ptv3-nuscenes"], ["lidar-voxel", "lidar-ptv3"]
# The least that a pipeline can have after its sparse backbone.
NO_HEAD = ["stages=[{width=16, stride=1, convs=1}]", "neck_width=16", "head_width=16", "head=joint", "groups=[['car']]"]
THREADS = pytest.mark.parametrize("threads", [1, 2])


@pytest.fixture(scope="module")
def seeded(scans, board, tmp_path_factory):
    @functools.cache
    def build(source, *settings):
        folder, config = tmp_path_factory.mktemp("seeded"), load_pipeline(source, settings)
        cloud = last_cloud(config, scans[:14])  # the middle one of the windows that the bundle is timed on
        model = seeded_detector(config, cloud, 100, folder / "seeded.safetensors")
        compile_bundle(source, folder / "bundle", board, {"detector": folder / "seeded.safetensors"}, settings)
        return folder, config, model, cloud

    return build


@pytest.fixture
def torch_threads(threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    with torch.no_grad():
        yield
    torch.set_num_threads(before)


def first_cells(config, cloud):
    low, size = np.float32(config.range_m[:3]), np.array(config.pyramid.lattices[0].size)
    at = np.floor((cloud[:, :3] - low) / np.float32([config.cell_m, config.cell_m, config.voxels.layer_m])).astype(int)
    x, y, z = at[((at >= 0) & (at < size)).all(axis=1) & (cloud[:, 2] < config.range_m[5])].T
    return torch.from_numpy(np.unique((y * size[0] + x) * size[2] + z))


@THREADS
def test_sparse_backbone(benchmark, seeded, scans, threads, torch_threads):
    """Our time also holds the eventifier, the window and a minimal head. Only spconv has to build its maps."""
    folder, config, model, cloud = seeded(FULL_SIZE[0], *(f"detector.{setting}" for setting in NO_HEAD))
    inputs, network = trunk_inputs(config, cloud), with_gather_gemm(model.trunk.voxels)
    trunk = onnx.load(folder / "bundle" / "trunk.onnx")
    rows = next(node.input[2] for node in trunk.graph.node if node.op_type == "ScatterElements")
    feeds = {name: rows.numpy() for name, rows in inputs.items() if name != "cells"}
    backbone = onnx.utils.Extractor(trunk).extract_model(list(feeds), [rows])
    peers = {
        "ONNX Runtime": functools.partial(onnx_runtime(backbone, threads), feeds),
        "PyTorch gather-GEMM": functools.partial(network, inputs["features"], inputs),
    }
    if has_spconv():
        theirs = spconv_backbone(model.trunk.voxels, config.detector.pyramid, first_cells(config.detector, cloud))
        peers["spconv"] = functools.partial(theirs, inputs["features"])
        if threads == 1:  # on more, spconv's sums race
            assert peers["spconv"]().sum().item() == pytest.approx(peers["ONNX Runtime"]()[0].sum(), rel=1e-3)
    race(benchmark, full_window(folder / "bundle", scans, threads)[1], peers, rounds=2, calls=1)


@pytest.mark.parametrize("source", FULL_SIZE)
@THREADS
def test_full_size(benchmark, seeded, scans, source, threads, torch_threads):
    """The peers get their voxels, maps and decoding for free."""
    folder, config, model, cloud = seeded(source)
    inputs, trunk = trunk_inputs(config, cloud), with_gather_gemm(model.trunk).to(memory_format=torch.channels_last)
    cells = {f"cells_{group}": np.arange(100, dtype=np.int32) for group in range(len(config.detector.groups))}
    first, second = (onnx_runtime(onnx.load(folder / "bundle" / f"{n}.onnx"), threads) for n in ("trunk", "regression"))
    feeds = {name: rows.numpy() for name, rows in inputs.items()}
    peers = {
        "ONNX Runtime": lambda: second({"shared": first(feeds)[0], **cells}),
        "PyTorch": lambda: model.regression(trunk(inputs)[0], *map(torch.from_numpy, cells.values())),
    }
    race(benchmark, full_window(folder / "bundle", scans, threads)[1], peers, rounds=2, calls=1)


def report_event_sweeps(benchmark, thinned, full, scans, frames):
    """Both get the same scans, in turns. Full sweeps need the screening, but are not charged for the eventifier."""
    (pipelines, pushes), times_ms = (
        zip(*(full_window(b, scans, 1, trace_spans=2**17) for b in (thinned, full)), strict=True),
        ([], []),
    )
    for _ in range(frames):
        for pipeline, push, times in zip(pipelines, pushes, times_ms, strict=True):
            start = time.perf_counter()
            assert push().status == "on_time"
            took_ms = 1000 * (time.perf_counter() - start)
            eventifier = [span for span in pipeline.read_trace() if span.kernel == "window_eventify"][-1]
            times.append(took_ms - (push is pushes[1]) * (eventifier.end_ns - eventifier.begin_ns) / 1e6)
    thinned_ms, full_ms = map(statistics.median, times_ms)
    benchmark.pedantic(pushes[0], rounds=frames)
    benchmark.extra_info.update(thinned_ms=thinned_ms, full_ms=full_ms)
    print(f"\n{benchmark.name}: 1F+9T {thinned_ms:.1f} ms, 10F {full_ms:.1f} ms: {full_ms / thinned_ms:.2f}x")
    print({name: round(us) for name, us in pushes[0]().step_us.items()}, "us")


@pytest.mark.parametrize("source", PRESETS)
def test_preset_on_event_sweeps(benchmark, scans, board, source, tmp_path):
    compile_bundle(source, tmp_path / "thinned", board)
    compile_bundle(source, tmp_path / "full", board, settings=["window.mode=NF"])
    report_event_sweeps(benchmark, tmp_path / "thinned", tmp_path / "full", scans, frames=76)


@pytest.mark.parametrize("source", FULL_SIZE)
def test_full_size_on_event_sweeps(benchmark, seeded, scans, board, source):
    folder = seeded(source)[0]
    compile_bundle(source, folder / "full", board, {"detector": folder / "seeded.safetensors"}, ["window.mode=NF"])
    report_event_sweeps(benchmark, folder / "bundle", folder / "full", scans, frames=3)
