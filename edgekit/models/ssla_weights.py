"""Weight files of SSLA-Det: ours, which carry their settings, and the two layouts of the authors' checkpoints."""

import copy
import json
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from edgekit.event_config import IMPORTED, EventsConfig
from edgekit_runtime import EdgekitError

from .pickles import is_pickled, read_pickled
from .ssla import WIDTHS, SSLADet
from .weights import fill_model, read_tensors, write_tensors

SETTINGS_NOTE = "edgekit.events"
GEN1_CLASSES = ["car", "pedestrian"]
_KEY = re.compile(r"(?P<prefix>.*\.|)(?:(?:backbone|layers)(?P<layer>\.\d+\..+)|(?P<head>head\..+))")


def write_event_weights(path: Path, model: SSLADet, config: EventsConfig) -> None:
    settings = config.stored() | {"size": model.size}
    if len(config.classes) != model.class_count:
        raise ValueError(f"{len(config.classes)} class names for a model of {model.class_count}")
    write_tensors(path, model.state_dict(), {SETTINGS_NOTE: json.dumps(settings)})


def read_event_weights(path: Path) -> tuple[SSLADet, dict[str, Any]]:
    """The model, in evaluation mode, and the settings that it was trained with, for `EventsConfig.over`."""
    tensors, notes = (read_pickled(path)[0], {}) if is_pickled(path) else read_tensors(path)
    model = _model(_network(tensors, path), path)
    if SETTINGS_NOTE in notes:
        return model, _stored_settings(notes[SETTINGS_NOTE], model, path)
    classes = GEN1_CLASSES if model.class_count == 2 else [f"class_{index}" for index in range(model.class_count)]
    return model, copy.deepcopy(IMPORTED) | {"size": model.size, "classes": list(classes)}


def _network(tensors: dict[str, Tensor], path: Path) -> dict[str, Tensor]:
    """The network's tensors without the prefixes of their containers, averaged ones (EMA) where there are any."""
    copies: dict[str, dict[str, Tensor]] = {}
    for name, tensor in tensors.items():
        if tensor.is_floating_point() and (key := _KEY.fullmatch(name)):
            copies.setdefault(key["prefix"], {})[key["head"] or f"backbone{key['layer']}"] = tensor.float()
    averaged = [prefix for prefix in copies if re.search(r"(^|[._])ema[._]", prefix)]
    plain = [prefix for prefix in copies if prefix not in averaged]
    for prefixes in (plain, averaged):
        if len(prefixes) > 1:
            raise EdgekitError(f"{path}: holds several networks ({', '.join(prefixes)}); save one on its own")
    # An average may leave out the BatchNorm statistics.
    return {name: tensor for prefix in plain + averaged for name, tensor in copies[prefix].items()}


def _model(state: dict[str, Tensor], path: Path) -> SSLADet:
    width, class_count = (_length(state, name, path) for name in ("backbone.0.norm.weight", "head.cls_preds.0.bias"))
    sizes = {first_width: size for size, first_width in WIDTHS.items()}
    if width not in sizes:
        raise EdgekitError(f"{path}: its first layer is {width} wide, which is none of the sizes {', '.join(WIDTHS)}")
    with torch.random.fork_rng(devices=[]):  # reading a file must not change what a seeded caller draws next
        model = SSLADet(sizes[width], class_count)
    for slot, layer in zip(model.backbone, model.layers, strict=True):
        windows, key = layer.side**2, f"backbone.{slot}"
        if (wide := state.get(f"{key}.W_in_cat")) is not None and wide.shape == (layer.inputs, windows * layer.width):
            state[f"{key}.scatter_conv_weights"] = state.pop(f"{key}.W_in_cat").T.reshape(windows, -1)
        if (tall := state.get(f"{key}.W_out_cat")) is not None and tall.shape == (windows * layer.width, layer.width):
            state[f"{key}.gather_conv_weights"] = (
                state.pop(f"{key}.W_out_cat").unflatten(0, (windows, -1)).mT.flatten(1)
            )
    for name, tensor in model.state_dict().items():
        if name.endswith(("_convs.0.0.bias", "num_batches_tracked")):
            state.setdefault(name, torch.zeros_like(tensor))
        elif name.endswith("running_var") and name in state and (state[name] < 0).any():
            raise EdgekitError(f"{path}: '{name}' holds a negative variance")
    fill_model(model, state, path)
    return model.eval()


def _length(state: dict[str, Tensor], name: str, path: Path) -> int:
    if name not in state or not state[name].numel():
        raise EdgekitError(f"{path}: not weights of the event detector (SSLA-Det): it has no '{name}'")
    return state[name].numel()


def _stored_settings(note: str, model: SSLADet, path: Path) -> dict[str, Any]:
    try:
        config = EventsConfig.model_validate_json(note)
    except ValueError:
        raise EdgekitError(f"{path}: its settings are damaged, or come from a later version of edgekit") from None
    if (config.size, len(config.classes)) != (model.size, model.class_count):
        raise EdgekitError(f"{path}: its settings name another size or other classes than its tensors have")
    return config.stored()
