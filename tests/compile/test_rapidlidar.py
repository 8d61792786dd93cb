"""RapidLiDAR's deployed form, as ONNX and compiled, against the golden points and the plain model."""

from unittest import mock

import numpy as np
import onnx
import pytest
import torch

import edgekit
from edgekit.compile import compile_bundle
from edgekit.completion_config import CompletionConfig
from edgekit.models import rapidlidar_deploy
from edgekit_export.torch_export import export_onnx
from tests.rapidlidar_weights import GOLDEN, GOLDEN_REFINED, changed, seeded_model


def inputs_of(points, seeds, noise, config):
    inputs = {"points": np.float32(points), "seeds": np.int32(seeds), "noise": np.float32(noise)}
    if config.references == "published":
        inputs["references"] = np.int32(np.arange(5 * len(seeds)).reshape(-1, 5) % len(seeds))
    return inputs


def deployed(config, table_bytes):
    """A small limit makes a small grid take the paths of the published size."""
    with mock.patch.object(rapidlidar_deploy, "MAX_TABLE_BYTES", table_bytes):
        return rapidlidar_deploy.deploy(seeded_model(config))


@pytest.mark.parametrize(("config", "name"), [(GOLDEN, "P"), (GOLDEN_REFINED, "R_1001")], ids=["coarse", "refined"])
def test_the_compiled_model_gives_the_golden_points(shared, tmp_path, config, name):
    golden = np.load(shared / "golden" / "rapidlidar" / "parity.npz")

    def first(count):
        return inputs_of(golden["x"], golden["idx"][:count], golden["noise"][:count], config)

    counts = dict.fromkeys(("seeds", "noise", "references"), "queries")
    model, _ = export_onnx(deployed(config, 2**21), [first(7), first(30)], ["completed"], counts)
    assert {node.domain for node in model.graph.node} == {""}
    onnx.save(model, tmp_path / "model.onnx")
    compile_bundle(tmp_path / "model.onnx", tmp_path / "bundle", settings=["capacity.queries=20000"])
    with edgekit.load(tmp_path / "bundle", threads=2) as pipeline:
        completed = pipeline.run(first(config.queries))["completed"]
    error_m = np.abs(completed.reshape(-1, 3) - golden[name]).max()
    print(f"largest error: {error_m:.1e} m")
    assert error_m < 1e-3


@pytest.mark.parametrize("table_bytes", [0, 2**14, 2**24])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"queries": 10, "samples": 3, "rounds": 3, "noise_input": False, "sigma_m": 0.2},
        {"references": "published", "refinement_stages": 2, "heads": 2},
    ],
    ids=["preset", "rounds", "refined"],
)
def test_the_rewrites_are_exact(settings, table_bytes):
    config = changed(CompletionConfig(), min_m=(-9, -12, -3), max_m=(8, 7, 5.5), voxel_m=0.5, s_max_m=2, **settings)
    rng = np.random.default_rng(0)
    inputs = inputs_of(rng.normal(0, 6, (500, 3)), rng.integers(0, 500, 301), rng.normal(0, 1, (301, 3)), config)
    tensors = [torch.from_numpy(array) for array in inputs.values()]
    with torch.no_grad():
        [rewritten], plain = deployed(config, table_bytes)(*tensors), seeded_model(config)(*tensors[:3])
    torch.testing.assert_close(rewritten, plain, rtol=0, atol=2e-4)
