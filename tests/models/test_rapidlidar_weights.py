import argparse
import json

import numpy as np
import pytest
import safetensors.torch
import torch

from edgekit.completion_config import CompletionConfig
from edgekit.config import PRESETS
from edgekit.models.rapidlidar_weights import SETTINGS_NOTE, read_completion_weights, write_completion_weights
from edgekit_runtime import EdgekitError
from tests.models.test_ssla_weights import Touch
from tests.rapidlidar_weights import GOLDEN, PAPER, changed, seeded_model

REFINED = changed(PAPER, refinement_stages=4, points_per_query=6)
THEIRS = {"x_range": (-12.5, 13), "y_range": [-9, 11], "z_range": None, "displacement_scale": 2, "num_points": 20_000}


class AttributeDict(dict):
    """As Lightning keeps hyper-parameters."""


@pytest.fixture(scope="module")
def refined():
    """The state under the keys of the authors' refinement file."""
    state = seeded_model(REFINED).state_dict()
    return {f"base_model.{key}".removeprefix("base_model.refinement."): tensor for key, tensor in state.items()}


@pytest.fixture(scope="module")
def coarse(refined):
    return {key.removeprefix("base_model."): tensor for key, tensor in refined.items() if "base_model." in key}


def assert_holds(path, config, state):
    model, stored = read_completion_weights(path)
    assert model.config == config == CompletionConfig().over(stored)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)


def test_the_keys_are_the_authors(shared, coarse, refined):
    keys = json.loads((shared / "golden/rapidlidar/keys.json").read_text())
    for name, state in (("coarse", coarse), ("refine", refined)):
        assert {key: list(tensor.shape) for key, tensor in state.items()} == keys[name]


@pytest.mark.parametrize("stages", [0, 2])
def test_our_file_keeps_the_weights_and_the_settings(tmp_path, stages):
    model = seeded_model(CompletionConfig(refinement_stages=stages, voxel_m=0.5, seed=3))
    write_completion_weights(tmp_path / "w", model)
    assert_holds(tmp_path / "w", model.config, model.state_dict())
    assert read_completion_weights(tmp_path / "w", CompletionConfig(seed=0))[0].config == changed(model.config, seed=0)


@pytest.mark.parametrize(
    ("entries", "config"),
    [
        ({"hyper_parameters": THEIRS | {"learning_rate": 1e-4}}, GOLDEN),
        ({"hyper_parameters": AttributeDict(THEIRS)}, GOLDEN),
        ({"hparams": argparse.Namespace(**THEIRS)}, GOLDEN),
        ({"hyper_parameters": {"config_path": "configs/a.yaml", "x_range": None, "num_points": None}}, PAPER),
        ({"hparams": {"voxel_size": 0.35, "init_noise_std": 0.2}}, changed(PAPER, voxel_m=0.35, sigma_m=0.2)),
        ({"callbacks": {"best": torch.ones(())}, "epoch": np.int64(3)}, PAPER),
    ],
)
def test_a_lightning_file(tmp_path, coarse, entries, config):
    torch.save({"state_dict": coarse, "odd": Touch(tmp_path / "ran")} | entries, tmp_path / "w.pth")
    assert_holds(tmp_path / "w.pth", config, coarse)
    assert not (tmp_path / "ran").exists()


def test_a_refinement_file(tmp_path, refined):
    torch.save({"state_dict": refined, "hyper_parameters": {"num_stages": 4, "kappa": 6}}, tmp_path / "w.pth")
    assert_holds(tmp_path / "w.pth", REFINED, seeded_model(REFINED).state_dict())


def test_a_hub_file_takes_the_settings_beside_it(tmp_path, coarse):
    safetensors.torch.save_file(coarse, path := tmp_path / "model.safetensors")
    assert_holds(path, PAPER, coarse)
    (tmp_path / "config.json").write_text(json.dumps(THEIRS))
    assert_holds(path, GOLDEN, coarse)
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(EdgekitError, match=r"config\.json: not valid JSON"):
        read_completion_weights(path)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"voxel_size": 0.2}, r"'feature_extractor.bev_head.project.0.weight' it has shape \(512, 512, 1, 1\)"),
        ({"num_reconstruction_rounds": 3}, "'reconstruction.deform_attn_layers.2.attention_weights.bias' it has none"),
        ({"x_range": [1, 2, 3]}, "x_range must be 2 numbers"),
        ({"voxel_size": "fine"}, "voxel_m"),
        ({"num_points": 1.5}, "not a whole number"),
        (np.arange(3), "not a plain dictionary"),
    ],
)
def test_settings_that_do_not_fit_are_refused(tmp_path, coarse, settings, cause):
    torch.save({"state_dict": coarse, "hyper_parameters": settings}, tmp_path / "w")
    with pytest.raises(EdgekitError, match=cause):
        read_completion_weights(tmp_path / "w")


def test_other_models_and_damaged_files_are_refused(tmp_path):
    with pytest.raises(EdgekitError, match=r"another model: for 'adaptive_init\S+' it has none"):
        read_completion_weights(PRESETS / "lidar.safetensors")
    torch.save({"state_dict": {"a": torch.ones(999)}}, path := tmp_path / "w")
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(EdgekitError, match="not a whole"):
        read_completion_weights(path)
    safetensors.torch.save_file({"a": torch.ones(1)}, path, {SETTINGS_NOTE: '{"new": 1}'})
    with pytest.raises(EdgekitError, match="later version"):
        read_completion_weights(path)
