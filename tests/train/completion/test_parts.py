import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from edgekit.accept.clouds import chamfer_m
from edgekit.completion_config import CompletionConfig
from edgekit.models.rapidlidar import RapidLiDAR
from edgekit.train.completion import loss
from edgekit.train.completion.examples import Distortion, Example, Examples
from edgekit.train.completion.fused import fused_model
from edgekit.train.completion.learner import Learner
from edgekit.train.completion.nearest import Columns
from edgekit.train.completion.scenes import Simulation
from tests.rapidlidar_weights import changed, seeded_model

SMALL = CompletionConfig(voxel_m=(4, 5, 0.7), s_max_m=2, sigma_m=0.1, input_points=2000, queries=2000)


def random_inputs():
    torch.manual_seed(0)
    return torch.randn(500, 3) * torch.tensor([30, 30, 2]), torch.randint(500, (301,)), torch.randn(301, 3)


@pytest.mark.parametrize(("count", "spread_m"), [(1, 1), (5000, 0.01), (5000, 20), (300, 3000)])
def test_columns_find_what_a_tree_finds(count, spread_m):
    rng = np.random.default_rng(count)
    points, queries = (rng.normal(7, k * spread_m, (n, 3)).astype(np.float32) for k, n in ((1, count), (2, 100)))
    found, rows = Columns(points).nearest(queries)
    np.testing.assert_array_equal(found, points[rows])
    np.testing.assert_allclose(np.linalg.norm(found - queries, axis=1), KDTree(points).query(queries)[0], rtol=1e-5)


@pytest.mark.parametrize("settings", [{}, {"references": "published", "samples": 2, "refinement_stages": 1}])
def test_the_fused_model_has_the_plain_ones_results_and_gradients(settings):
    plain = seeded_model(changed(SMALL, **settings)).train()
    fused = fused_model(plain.config)
    fused.load_state_dict(plain.state_dict())
    results = [model(*random_inputs()) for model in (plain, fused)]
    torch.testing.assert_close(*results, rtol=0, atol=1e-3)
    for result in results:
        result.sin().sum().backward()
    for (name, wanted), got in zip(plain.named_parameters(), fused.parameters(), strict=True):
        assert (got.grad - wanted.grad).norm() <= 0.02 * wanted.grad.norm() + 0.01, name


@pytest.mark.parametrize("layers", [1, 2, 3])
def test_a_shallow_grid_gets_the_right_gradient_in_bfloat16(layers):
    torch.manual_seed(0)
    model = fused_model(SMALL).feature_extractor.voxel_encoder.encoders[2].basic_module.SingleConv2.conv
    grid, gradients = torch.randn(1, 32, layers, 24, 24), []
    for half in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=half):
            gradients += torch.autograd.grad(model(grid).float().square().sum(), model.weight)
    assert (gradients[1] - gradients[0]).norm() < 0.02 * gradients[0].norm()


def test_a_learner_gives_back_the_model_that_it_started_from():
    start = seeded_model(changed(SMALL, refinement_stages=1))
    back = Learner(start, Simulation(SMALL), 1, 0, 0.0, torch.device("cpu")).trained()
    assert type(back) is RapidLiDAR
    torch.testing.assert_close(back.state_dict(), start.state_dict())


def test_distorted_inputs_lie_on_the_distorted_map():
    examples, rng = Examples(Simulation(SMALL), 0), np.random.default_rng(0)
    for _ in range(8):
        example = examples.at(0, rng)
        assert np.linalg.norm(example.nearest_targets(example.inputs) - example.inputs, axis=1).max() < 0.25


def test_the_loss_estimates_the_chamfer_distance(monkeypatch):
    rng = np.random.default_rng(0)
    truth, completed = (rng.uniform((-9, -9, -1), (9, 9, 1), (n, 3)).astype(np.float32) for n in (3000, 500))
    distortion = Distortion(rng)
    inputs = np.r_[truth, np.float32([[0, 0, 2]])]  # the output filter then passes every point
    example = Example(inputs, Columns(distortion.undo(truth)), np.eye(4), distortion)
    monkeypatch.setattr(loss, "USUAL_GAP_M", 1e6)  # every scene then weighs 2

    def estimate(points):
        return loss.completion_loss(torch.from_numpy(points), example, SMALL, rng).item() / 4

    assert estimate(completed) == pytest.approx(chamfer_m(completed, truth), rel=0.03)
    assert estimate(completed + np.float32([0, 0, 30])) > 10
