"""A LiDAR detector's weights: edgekit's own, or a checkpoint of another project that the pipeline describes."""

import math
from pathlib import Path
from typing import Any

import torch

from edgekit.config import PRESETS, load_pipeline
from edgekit.detector_config import DetectorConfig
from edgekit.voxel_config import SparseConvConfig
from edgekit_runtime import EdgekitError

from .centerpoint import CenterPoint
from .checkpoint_conversion import Conversion, conversions
from .checkpoint_files import Checkpoint, listed, network_tensors, recognise
from .checkpoint_layouts import LAYOUTS
from .pickles import is_pickled, read_pickled
from .weights import fill_model, read_tensors


class _MisfitError(Exception):
    """Says why a checkpoint and a pipeline do not belong together."""


def load_detector(model: CenterPoint, config: DetectorConfig, path: Path, to_train: bool = False) -> dict[str, Any]:
    """Fills the model, and returns the file's conventions. Weights that are trained further may change cell size."""
    if path.suffix.lower() == ".onnx":
        raise EdgekitError(f"{path}: an ONNX network can be compiled, but not trained")
    stored, content = read_pickled(path) if is_pickled(path) else (read_tensors(path)[0], None)
    tensors = network_tensors(stored)
    if any(name.startswith("trunk.") for name in tensors):
        counters = {name: value for name, value in model.state_dict().items() if not value.is_floating_point()}
        fill_model(model, counters | tensors, path)
        return {"format": "edgekit"}
    checkpoint = recognise(path, tensors, content)
    for name, tensor in checkpoint.tensors.items():
        if not tensor.isfinite().all() or (name.endswith("running_var") and (tensor < 0).any()):
            raise EdgekitError(f"{path}: '{name}' holds NaN, infinity or a negative variance")
    try:
        conversion = _conversion(checkpoint, config, to_train)
    except _MisfitError as reason:
        title = LAYOUTS[checkpoint.project].title
        raise EdgekitError(f"{path}: a checkpoint of {title}, but {reason}. {_advice(checkpoint)}") from None
    fill_model(model, conversion.state(), path)
    return conversion.record()


def _conversion(checkpoint: Checkpoint, config: DetectorConfig, to_train: bool = False) -> Conversion:
    if not config.checkpoint or config.checkpoint.project.removesuffix("-0.x") != checkpoint.project:
        raise _MisfitError(f'this pipeline does not have detector.checkpoint.project = "{checkpoint.project}"')
    _check_architecture(config)
    with torch.device("meta"):
        shapes = {name: tuple(tensor.shape) for name, tensor in CenterPoint(config).state_dict().items()}
    choices = conversions(checkpoint, config, shapes)
    fitting = [choice for choice in choices if not choice.differences()]
    if len(fitting) > 1:
        orders = " and ".join(choice.sparse_axes for choice in fitting)
        stem = next(fitting[0].layers).theirs.conv
        raise _MisfitError(f"its layout is ambiguous: {stem}.weight and the other sparse kernels fit the axes {orders}")
    if not fitting:
        nearest = min((choice.differences() for choice in choices), key=lambda kinds: sum(map(len, kinds.values())))
        keys = "; ".join(f"{kind}: {listed(names)}" for kind, names in nearest.items())
        raise _MisfitError(f"its keys differ from this pipeline's: {keys}{_head_hints(checkpoint, config)}")
    _check_records(checkpoint, config, to_train)
    return fitting[0]


def _check_architecture(config: DetectorConfig) -> None:
    settings: dict[str, Any] = {"neck": "concat", "head": "branches", "axis": False}
    wrong = {key: value for key, value in settings.items() if getattr(config, key) != value}
    if voxels := config.voxels:
        settings = {"stem": "conv3", "down_kernel": 3, "output_kernel": 3}
        settings = settings if isinstance(voxels, SparseConvConfig) else {"backbone": "conv"}
        wrong |= {f"voxels.{key}": value for key, value in settings.items() if getattr(voxels, key) != value}
    if wrong:
        raise _MisfitError("its network needs " + ", ".join(f"detector.{k}={str(v).lower()}" for k, v in wrong.items()))


def _check_records(checkpoint: Checkpoint, config: DetectorConfig, to_train: bool) -> None:
    """Against what no tensor shows, if the file holds its configuration."""
    if False in checkpoint.recorded("norm_bbox") or checkpoint.choice("PillarFeatureNet", "mode", "max") == "avg":
        raise _MisfitError("it was trained with norm_bbox=False or mode='avg', which cannot be imported")
    sizes = [size for size in checkpoint.recorded("voxel_size") if _is_list_of(size, int | float) and len(size) == 3]
    cell = [config.cell_m, config.cell_m, *([config.voxels.layer_m] if config.voxels else [])]
    if sizes and not to_train and not any(all(map(math.isclose, cell, size)) for size in sizes):
        raise _MisfitError(f"it was trained on cells of {list(sizes[0])} m, and this pipeline has {cell}")
    groups = [call.get("class_names") for call in checkpoint.calls if "num_class" in call]
    classes = list(dict.fromkeys(name for group in groups if _is_list_of(group, str) for name in group or ()))
    if classes != config.classes and sorted(classes) == sorted(config.classes):
        raise _MisfitError(f"its classes come in another order than detector.groups has: {', '.join(classes)}")


def _is_list_of(value: Any, kind: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, kind) for item in value)


def _head_hints(checkpoint: Checkpoint, config: DetectorConfig) -> str:
    layout, tensors, hints = LAYOUTS[checkpoint.project], checkpoint.tensors, ""

    def bias(group: int, branch: str) -> str:
        return layout.branch(f"{layout.head}.{layout.groups}.{group}.{branch}")[1].conv + ".bias"

    sizes: list[int] = []
    while (name := bias(len(sizes), layout.branches[0])) in tensors:
        sizes.append(tensors[name].numel())
    if sizes and sizes != list(map(len, config.groups)):
        hints += f". Its groups hold {sizes} classes; name them in detector.groups"
    if sizes and (has_velocity := bias(0, layout.branches[-1]) in tensors) != config.velocity:
        hints += (
            f". It predicts {'a' if has_velocity else 'no'} velocity; set detector.velocity={str(has_velocity).lower()}"
        )
    return hints


def _advice(checkpoint: Checkpoint) -> str:
    names = sorted(path.stem for path in PRESETS.glob(f"{checkpoint.project}-*.toml"))
    fitting = [name for name in names if _fits(checkpoint, load_pipeline(name).detector)]
    if not fitting:
        return f"No shipped pipeline fits it as it is; write one whose base is one of {', '.join(names)}"
    choice = "; choose by its training configuration" * (len(fitting) > 1)
    return f"It fits {', '.join(fitting)}{choice}"


def _fits(checkpoint: Checkpoint, config: DetectorConfig) -> bool:
    try:
        _conversion(checkpoint, config)
    except _MisfitError:
        return False
    return True
