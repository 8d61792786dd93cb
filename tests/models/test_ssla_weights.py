import argparse
import collections
import enum
import pathlib

import numpy as np
import pytest
import safetensors.torch
import torch

from edgekit.event_config import IMPORTED, EventsConfig
from edgekit.models.ssla_weights import SETTINGS_NOTE, read_event_weights, write_event_weights
from edgekit_runtime import EdgekitError
from tests.ssla_weights import seeded_model


class Options(dict):
    class Nested:
        pass


class Schedule(enum.Enum):
    COSINE = 1


class Touch:
    """Unpickling this in the ordinary way creates a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return pathlib.Path.touch, (self.path,)


def released(model):
    return collections.OrderedDict(model.state_dict()) | {"backbone.0.patch2pixel_lut": torch.arange(6).view(6, 1)}


def unreleased(model):
    state = {key.replace("backbone", "layers"): tensor for key, tensor in model.state_dict().items()}
    for slot, layer in model.backbone.items():
        scatter = state.pop(f"layers.{slot}.scatter_conv_weights").view(-1, layer.width, layer.inputs)
        gather = state.pop(f"layers.{slot}.gather_conv_weights").view(-1, layer.width, layer.width)
        state[f"layers.{slot}.W_in_cat"] = torch.cat([matrix.T for matrix in scatter], dim=1)
        state[f"layers.{slot}.W_out_cat"] = torch.cat([matrix.T for matrix in gather], dim=0)
        state[f"layers.{slot}.pixel2patch_lut"] = torch.zeros(3, dtype=torch.int32)
    return state


def column_major(tensor):
    return tensor.double().T.contiguous().T if tensor.ndim == 2 and tensor.is_floating_point() else tensor


def assert_holds(path, model):
    torch.testing.assert_close(read_event_weights(path)[0].state_dict(), model.state_dict(), rtol=0, atol=0)


def test_our_file_keeps_the_weights_and_the_settings(tmp_path):
    model = seeded_model("B", 3)
    config = EventsConfig(size="B", classes=["a", "b", "Straße"], front_end={"rows": 50}, weights="elsewhere")
    write_event_weights(tmp_path / "w", model, config)
    assert_holds(tmp_path / "w", model)
    assert EventsConfig().over(read_event_weights(tmp_path / "w")[1]) == config.model_copy(update={"weights": None})


@pytest.mark.parametrize("layout", [released, unreleased])
@pytest.mark.parametrize(
    "save",
    [
        lambda state, path: torch.save(
            {"state_dict": state, "epoch": 3, "optimizer_states": [{0: torch.ones(2)}]}, path
        ),
        lambda state, path: torch.save({"state_dict": state, "ema_state_dict": None}, path, pickle_protocol=5),
        lambda state, path: torch.save({"state_dict": state}, path, _use_new_zipfile_serialization=False),
        lambda state, path: torch.save({f"module.{key}": tensor for key, tensor in state.items()}, path),
        lambda state, path: torch.save({key: column_major(tensor) for key, tensor in state.items()}, path),
        torch.save,
        safetensors.torch.save_file,
    ],
)
def test_both_layouts_load_however_they_were_saved(tmp_path, layout, save):
    save(layout(model := seeded_model("S")), tmp_path / "w")
    assert_holds(tmp_path / "w", model)


@pytest.mark.parametrize(
    ("size", "classes"), [("M", ["car", "pedestrian"]), ("L", ["class_0", "class_1", "class_2"]), ("S", ["class_0"])]
)
def test_size_and_classes_come_from_the_file(tmp_path, size, classes):
    torch.save({"state_dict": released(seeded_model(size, len(classes)))}, tmp_path / "w.ckpt")
    assert read_event_weights(tmp_path / "w.ckpt")[1] == IMPORTED | {"size": size, "classes": classes}


def test_averaged_weights_are_preferred_and_may_lack_statistics_and_biases(tmp_path):
    model = seeded_model("S")
    for branch in (model.head.reg_convs, model.head.cls_convs):
        torch.nn.init.zeros_(branch[0][0].bias)
    state = {key: tensor for key, tensor in unreleased(model).items() if "_convs.0.0.bias" not in key}
    averaged = {key: tensor for key, tensor in state.items() if "running" not in key}
    torch.save(
        {"ema_state_dict": averaged, "state_dict": state | {k: 2 * t for k, t in averaged.items()}}, tmp_path / "w"
    )
    assert_holds(tmp_path / "w", model)


@pytest.mark.parametrize("protocol", [2, 4])
def test_hyper_parameters_neither_stop_the_load_nor_run(tmp_path, protocol):
    odd = [Schedule.COSINE, Options(rate=1), Options.Nested(), np.arange(3), {1, 2}, collections.deque([1]), len]
    hyper = {"args": argparse.Namespace(odd=odd), "touch": Touch(tmp_path / "ran"), "prior": torch.nn.Linear(2, 2)}
    model = seeded_model("S")
    torch.save({"hyper_parameters": hyper, "state_dict": unreleased(model)}, tmp_path / "w", pickle_protocol=protocol)
    assert_holds(tmp_path / "w", model)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file])
@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.99999])
def test_a_cut_file_is_refused(tmp_path, save, share):
    save(released(seeded_model("S")), path := tmp_path / "w")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(EdgekitError, match="w: not a whole"):
        read_event_weights(path)


@pytest.mark.parametrize(
    ("key", "tensor", "cause"),
    [
        ("backbone.0.norm.weight", None, "not weights of the event detector"),
        ("backbone.0.norm.weight", torch.ones(13), "13 wide"),
        ("backbone.5.q_proj.weight", None, "'backbone.5.q_proj.weight' it has none"),
        ("backbone.5.W_in_cat", torch.ones(3, 3), "'backbone.5.W_in_cat' it has shape"),
        ("backbone.9.norm.bias", torch.full((48,), torch.nan), "holds NaN"),
        ("head.reg_convs.0.1.running_var", -torch.ones(96), "negative variance"),
        ("teacher.backbone.0.norm.weight", torch.ones(12), "several networks"),
    ],
)
def test_a_foreign_or_broken_network_is_refused(tmp_path, key, tensor, cause):
    torch.save(released(seeded_model("S")) | {key: tensor}, tmp_path / "w")
    with pytest.raises(EdgekitError, match=cause):
        read_event_weights(tmp_path / "w")


@pytest.mark.parametrize(("note", "cause"), [("{", "damaged"), ('{"new": 1}', "later"), ('{"size": "L"}', "another")])
def test_wrong_settings_are_refused(tmp_path, note, cause):
    safetensors.torch.save_file(seeded_model("S").state_dict(), tmp_path / "w", {SETTINGS_NOTE: note})
    with pytest.raises(EdgekitError, match=cause):
        read_event_weights(tmp_path / "w")
