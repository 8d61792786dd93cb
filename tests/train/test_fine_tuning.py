"""Training on from another project's checkpoint."""

import pytest
import torch

from edgekit.config import load_pipeline
from edgekit.models.centerpoint import CenterPoint
from edgekit.models.checkpoints import load_detector
from edgekit.models.weights import write_tensors
from edgekit.train import batches
from edgekit.train.learner import Learner
from edgekit.train.sources import Simulation
from tests.checkpoints import recorded, save_checkpoint


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("original-pillar", "trunk.encoder.0.weight"),
        ("openpcdet-plain-no-velocity", "trunk.voxels.stem.conv.weight"),
    ],
)
def test_deviation_starts_at_zero_and_is_learnt(name, first, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "CROPS", 2)
    monkeypatch.setattr(batches, "CROP_M", 6.4)
    case, checkpoint = recorded()[name], tmp_path / "stock.pth"
    features = [*load_pipeline(case["pipeline"]).detector.features, "deviation"]
    settings = [*case["settings"], f"detector.features={features}", "window.mode=1F+(N-1)T", "window.sweeps=2"]
    config = load_pipeline(case["pipeline"], settings)
    model = CenterPoint(config.detector)
    load_detector(model, config.detector, save_checkpoint(case, checkpoint))
    learner = Learner(config.detector, torch.device("cpu"), 0, checkpoint)
    torch.testing.assert_close(learner.weights(), model.state_dict())

    def deviation_weights():
        return model.get_parameter(first).unflatten(1, (-1, len(features)))[..., -1]

    assert not deviation_weights().any()
    batch = batches.Batches(Simulation(config), config.detector, config.window.max_points, 0).at(0)
    losses = [learner.learn(batch, 1e-3) for _ in range(4)]
    assert losses[-1] < losses[0]
    write_tensors(tmp_path / "tuned.safetensors", learner.weights())
    assert load_detector(model, config.detector, tmp_path / "tuned.safetensors") == {"format": "edgekit"}
    assert deviation_weights().any()
