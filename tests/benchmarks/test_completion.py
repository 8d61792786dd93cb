"""Scene completion on a real scan. Our time is the whole chain; the peers get their sampled points for free."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import edgekit
from edgekit.compile import compile_bundle
from edgekit.io import open_recording
from edgekit.models.rapidlidar_weights import read_completion_weights, write_completion_weights
from edgekit_export.torch_export import OPSET
from edgekit_runtime.completion_stages import draw_queries, model_inputs
from tests.benchmarks.peers import onnx_runtime, race
from tests.rapidlidar_weights import PAPER, changed, seeded_model


@pytest.fixture(scope="module")
def scan(shared):
    return open_recording(shared / "data" / "kitti_raw_0005" / "2011_09_26" / "2011_09_26_drive_0005_sync")[0]


def peers(model, scan, threads):
    """Eager PyTorch, and ONNX Runtime on the export of the plain model. OpenVINO refuses its 5D GridSample."""
    config = model.config
    seeds, noise = draw_queries(0, config.input_points, config.queries, config.references == "own")
    feeds = {"points": model_inputs(scan.points, config.stage_settings())[0], "seeds": np.int64(seeds), "noise": noise}
    tensors = tuple(map(torch.from_numpy, feeds.values()))
    torch.set_num_threads(threads)
    plain = torch.onnx.export(model, tensors, input_names=list(feeds), opset_version=OPSET, verbose=False).model_proto
    run = onnx_runtime(plain, threads)
    return {"PyTorch": torch.no_grad()(lambda: model(*tensors)), "ONNX Runtime": lambda: run(feeds)}


@pytest.mark.parametrize("threads", [1, 2])
def test_preset(benchmark, scan, board, threads, tmp_path):
    compile_bundle("completion", tmp_path, board)
    pipeline = edgekit.load(tmp_path, threads=threads)
    model, _ = read_completion_weights(edgekit.config.PRESETS / "completion.safetensors")
    race(benchmark, lambda: pipeline.push_scan(scan.points), peers(model, scan, threads), rounds=3)
    frame = pipeline.push_scan(scan.points)
    print(f"{len(scan.points):,} points in, {len(frame.completed):,} out;", frame.step_us, "us")


@pytest.mark.parametrize("threads", [1, 2])
def test_published_size(benchmark, scan, board, threads, tmp_path):
    """It takes minutes. With the full displacement, seeded weights would pin all queries to the box, and in cache."""
    model, bundle = seeded_model(changed(PAPER, s_max_m=2)), tmp_path / "bundle"
    write_completion_weights(tmp_path / "seeded.safetensors", model)
    compile_bundle("completion", bundle, board, {"completion": tmp_path / "seeded.safetensors"})
    subprocess.run([sys.executable, "-m", "edgekit", "run", bundle, "--lidar", scan.path, "-o", tmp_path / "out"])
    pipeline = edgekit.load(bundle, threads=threads)
    race(benchmark, lambda: pipeline.push_scan(scan.points), peers(model, scan, threads), 1, 1)
    print(pipeline.push_scan(scan.points).step_us, "us")
