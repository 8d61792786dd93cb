"""From another project's tensors to ours. Each of its conventions is folded into the weights."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from edgekit.detector_config import DetectorConfig

from .checkpoint_files import Checkpoint
from .checkpoint_layouts import LAYOUTS, Layer

Shape = tuple[int, ...]
NORM_PARTS = ("weight", "bias", "running_mean", "running_var")
SPARSE_AXES = ("zyxio", "ozyxi", "zyxoi")  # spconv 1 and mmcv, spconv 2, and spconv 2.1's native algorithm
SPARSE_ROLES = ("stem", "sparse", "sparse output")
OFFSETS = ("center_dx", "center_dy", "center_dz")


@dataclass(frozen=True)
class Conversion:
    """One way to read a checkpoint as the model whose tensors have `shapes`."""

    checkpoint: Checkpoint
    config: DetectorConfig
    shapes: Mapping[str, Shape]
    features: list[str]  # those of the pipeline's that the checkpoint was trained on
    sparse_axes: str
    old_boxes: bool  # SECOND's: the width comes first, and the angle is -yaw - pi/2
    legacy_pillars: bool
    transposed_1x1_neck: bool

    @property
    def layers(self) -> Iterator[Layer]:
        return LAYOUTS[self.checkpoint.project].layers(self.config)

    def differences(self) -> dict[str, list[str]]:
        """The keys that do not fit, by kind."""
        have, need = {name: tuple(tensor.shape) for name, tensor in self.checkpoint.tensors.items()}, {}
        for layer in self.layers:
            conv, norm = layer.theirs
            outputs = self.shapes[f"{layer.ours.norm or layer.ours.conv}.bias"]
            need[f"{conv}.weight"] = self._their_shape(layer)
            need |= {f"{norm}.{part}": outputs for part in NORM_PARTS if norm}
            if not norm or f"{conv}.bias" in have:
                need[f"{conv}.bias"] = outputs
        kinds = {
            "other shapes": [f"{n} is {have[n]}, not {s}" for n, s in need.items() if have.get(n, s) != s],
            "missing": [name for name in need if name not in have],
            "not expected": [name for name in have if name not in need],
        }
        return {kind: keys for kind, keys in kinds.items() if keys}

    def state(self) -> dict[str, Tensor]:
        tensors, state = self.checkpoint.tensors, {}
        for layer in self.layers:
            (conv, norm), (their_conv, their_norm) = layer.ours, layer.theirs
            weight, bias = tensors[f"{their_conv}.weight"], tensors.get(f"{their_conv}.bias", torch.zeros(()))
            if norm:
                state[f"{conv}.weight"] = self._hidden_weight(layer, weight)
                state |= {f"{norm}.{part}": tensors[f"{their_norm}.{part}"] for part in NORM_PARTS}
                state[f"{norm}.running_mean"] = state[f"{norm}.running_mean"] - bias
                state[f"{norm}.num_batches_tracked"] = torch.tensor(0)
            else:
                state[f"{conv}.weight"], state[f"{conv}.bias"] = (self._box_channels(layer, t) for t in (weight, bias))
        return state

    def record(self) -> dict[str, Any]:
        """The source's conventions, for the manifest."""
        project = self.checkpoint.project
        order = "cos, sin" if project == "openpcdet" else "sin, cos"
        encoder = {"sparse_axes": self.sparse_axes} if self.config.voxels else {"legacy_pillars": self.legacy_pillars}
        return {
            "format": "checkpoint",
            "project": "mmdet3d-0.x" if project == "mmdet3d" and self.old_boxes else project,
            "size": "(width, length, height)" if self.old_boxes else "(length, width, height)",
            "angle": f"({order}) of {'-yaw - pi/2' if self.old_boxes else 'yaw'}",
            "features": self.features,
            "transposed_1x1_neck": self.transposed_1x1_neck,
            **encoder,
        }

    def _is_transposed(self, layer: Layer) -> bool:
        is_1x1_neck = layer.role == "neck" and self.shapes[f"{layer.ours.conv}.weight"][2:] == (1, 1)
        return is_1x1_neck and self.transposed_1x1_neck

    def _their_shape(self, layer: Layer) -> Shape:
        outputs, inputs, *kernel = self.shapes[f"{layer.ours.conv}.weight"]
        if layer.role in SPARSE_ROLES:
            side = 1 if layer.role == "sparse output" else 3
            inputs = len(self.features) if layer.role == "stem" else inputs // (3 * side * side)
            return tuple({"z": 3, "y": side, "x": side, "i": inputs, "o": outputs}[axis] for axis in self.sparse_axes)
        if layer.role == "points":
            return outputs, len(self.features)
        return (inputs, outputs, *kernel) if self._is_transposed(layer) else (outputs, inputs, *kernel)

    def _hidden_weight(self, layer: Layer, weight: Tensor) -> Tensor:
        if layer.role in SPARSE_ROLES:
            weight = weight.permute(*map(self.sparse_axes.index, "ozyxi"))
            return (self._all_features(weight) if layer.role == "stem" else weight).flatten(1)
        if layer.role == "points":
            return self._all_features(weight)
        if layer.role == "image" and self.config.voxels:
            # Their image holds each channel's layers together, and ours each layer's channels.
            return weight.unflatten(1, (self.config.voxels.output_width, -1)).transpose(1, 2).flatten(1, 2)
        return weight.transpose(0, 1) if self._is_transposed(layer) else weight

    def _all_features(self, weight: Tensor) -> Tensor:
        """A feature that the checkpoint never saw gets zeros."""
        result, column = weight.new_zeros(*weight.shape[:-1], len(self.config.features)), self.config.features.index
        # The legacy encoder subtracts the pillar's centre in place, so its x, y and z are the offsets once more.
        moved = {axis: name for axis, name in zip("xyz", OFFSETS, strict=True) if name in self.features}
        for index, name in enumerate(self.features):
            result[..., column(moved.get(name, name) if self.legacy_pillars else name)] += weight[..., index]
        return result

    def _box_channels(self, layer: Layer, values: Tensor) -> Tensor:
        if layer.role == "size" and self.old_boxes:
            return values[[1, 0, 2]]
        if layer.role == "yaw" and self.old_boxes:  # sin(-a - pi/2) = -cos(a), and cos(-a - pi/2) = -sin(a)
            return -values.flip(0)
        return values.flip(0) if layer.role == "yaw" and self.checkpoint.project == "openpcdet" else values


def conversions(checkpoint: Checkpoint, config: DetectorConfig, shapes: Mapping[str, Shape]) -> list[Conversion]:
    """Those that only the tensors' shapes can tell apart."""
    told, project = config.checkpoint, checkpoint.project
    assert told
    is_0_x = project == "mmdet3d" and _first_known(checkpoint.predates_1_0, told.project == "mmdet3d-0.x")
    recorded_legacy = checkpoint.choice("PillarFeatureNet", "legacy", project == "mmdet3d")
    legacy = _first_known(told.legacy_pillars, recorded_legacy, False)
    plain_neck = checkpoint.choice("SECONDFPN", "use_conv_for_no_stride", False)
    recorded_neck = None if plain_neck is None else not plain_neck
    transposed = _first_known(told.transposed_1x1_neck, recorded_neck, project == "openpcdet")
    features = [name for name in config.features if not (is_0_x and name == "center_dz")]
    choices = [features, [name for name in features if name != "deviation"]] if "deviation" in features else [features]
    return [
        Conversion(checkpoint, config, shapes, used, axes, is_0_x or project == "original", legacy, transposed)
        for used, axes in itertools.product(choices, SPARSE_AXES if config.voxels else [""])
    ]


def _first_known(*choices: bool | None) -> bool:
    return bool(next(choice for choice in choices if choice is not None))
