"""The frame lane of a CenterPoint: which core functions and graphs run, over which buffers."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from edgekit_export.driver import Lane
from edgekit_export.graph import Graph
from edgekit_export.onnx_import import add_onnx
from edgekit_export.reference import Array
from edgekit_export.torch_export import export_onnx
from edgekit_runtime import EdgekitError, load_sensor
from edgekit_runtime.bundle import SELF_TEST
from edgekit_runtime.stages import HALVES, PARTS, Window
from edgekit_targets.operators import Operator, Out, Struct
from edgekit_targets.tensor import Count, Tensor

from ..config import PipelineConfig
from ..models.centerpoint import CenterPoint, Trunk
from ..models.checkpoints import load_detector
from .core import call_core
from .front_end import FrontEnd, add_front_end
from .own_detector import CONVENTION, own_networks
from .program import naming
from .selftest import write_self_test

ONNX_FILES = {"trunk": "trunk.onnx", "regression": "regression.onnx"}
EXAMPLE_POINTS, TRACED_ROWS = 4000, 7
STEP_COUNT = 7


def frame_lane(
    folder: Path, config: PipelineConfig, weights: Path | None
) -> tuple[Callable[[Graph], None], Lane, dict[str, Any]]:
    """Writes the ONNX files and the self-test. Returns what appends the steps, and what the manifest says of them."""
    detector, weights = config.detector, weights or config.detector.weights
    if weights is None:
        raise EdgekitError("this pipeline has no weights: train it, then pass --weights detector=FILE")
    window, rng = config.window_settings(), np.random.default_rng(0)
    scan, front_end = _example_scan(config, rng), FrontEnd(detector, config.window.max_points)
    inputs = front_end(Window(load_sensor("hdl64e"), window).push(scan, None, 0))
    own_file = weights if weights.suffix.lower() == ".onnx" else None
    if own_file:
        with naming(own_file):
            trunk, regression, heatmaps = own_networks(weights, detector, inputs, front_end.counts)
        source = CONVENTION
    else:
        model = CenterPoint(detector)
        source = load_detector(model, detector, weights)
        trunk, regression, heatmaps = _export(config, model, inputs, front_end.counts, rng)
    onnx.save(trunk, folder / ONNX_FILES["trunk"])
    onnx.save(regression, folder / ONNX_FILES["regression"])
    write_self_test(folder / SELF_TEST, {"points": scan}, dict(zip(_names("heatmap", config), heatmaps, strict=True)))

    def add_steps(graph: Graph) -> None:
        with naming(own_file):
            _add_steps(graph, config, trunk, regression)
        assert len(graph.steps) == STEP_COUNT

    lane = Lane(config.budget.frame_ms, window, detector.classes, detector.max_boxes * len(detector.groups))
    return (
        add_steps,
        lane,
        {
            "kind": "lidar",
            "onnx": ONNX_FILES,
            "detector_source": source,
            "pipeline": config.model_dump(
                mode="json", exclude={"lidar": {"weights"}, "completion": True, "events": True}
            ),
            "stages": {"window": window, "grid": detector.grid_settings(), "heads": detector.head_settings()},
        },
    )


def _names(prefix: str, config: PipelineConfig) -> list[str]:
    return [f"{prefix}_{group}" for group in range(len(config.detector.groups))]


def _example_scan(config: PipelineConfig, rng: np.random.Generator) -> Array:
    """Clumps of points, so that many share a pillar and much of the grid stays empty."""
    low, high = np.reshape(config.detector.range_m, (2, 3))
    centers = rng.uniform([*low[:2], -1.5, 0.2], [*high[:2], -0.5, 0.8], (EXAMPLE_POINTS // 100, 4))
    spread = rng.normal(0, [0.8, 0.8, 0.4, 0.1], (EXAMPLE_POINTS, 4))
    points, yaw = centers.repeat(100, axis=0) + spread, np.radians(config.detector.frame_yaw_deg)
    points[:, :2] = points[:, :2] @ [[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]]  # to the scan's frame
    return points.astype(np.float32)


class _ByPosition(torch.nn.Module):
    def __init__(self, trunk: Trunk, names: list[str]) -> None:
        super().__init__()
        self.trunk, self.names = trunk, names

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.trunk(dict(zip(self.names, inputs, strict=True)))


def _export(
    config: PipelineConfig,
    model: CenterPoint,
    inputs: dict[str, Array],
    counts: dict[str, str],
    rng: np.random.Generator,
) -> tuple[onnx.ModelProto, onnx.ModelProto, list[Array]]:
    """The trunk, the regression, and the heat maps of the inputs."""
    sizes = {count: TRACED_ROWS + index for index, count in enumerate(counts.values())}
    traced = {name: np.zeros((sizes[counts[name]], *rows.shape[1:]), rows.dtype) for name, rows in inputs.items()}
    heatmap_names, cell_names = _names("heatmap", config), _names("cells", config)
    by_position = _ByPosition(model.trunk, list(inputs))
    trunk, (shared, *heatmaps) = export_onnx(by_position, [traced, inputs], ["shared", *heatmap_names], counts)

    size = shared[0, 0].size
    examples = [{"shared": shared} | {name: rng.integers(0, size, n, np.int32) for name in cell_names} for n in (7, 40)]
    counts = dict(zip(cell_names, _names("candidates", config), strict=True))
    regression, _ = export_onnx(model.regression, examples, _names("boxes", config), counts)
    return trunk, regression, heatmaps


def _take_unneeded(graph: Graph, wanted: Iterable[Tensor]) -> list[Operator]:
    """Removes and returns the operators of the current step that neither the tensors nor a check depend on."""
    needed, taken = set(wanted), []
    for op in [op for op in reversed(graph.operators) if op.step == len(graph.steps) - 1]:
        if op.writes and needed.isdisjoint(op.writes):
            graph.operators.remove(op)
            taken.append(op)
        else:
            needed.update(op.reads)
    return taken[::-1]


def _add_steps(graph: Graph, config: PipelineConfig, trunk: onnx.ModelProto, regression: onnx.ModelProto) -> None:
    detector = config.detector
    call = functools.partial(call_core, graph)

    graph.begin_step("eventify")
    call("window_take", "c->window", "c->scan", "c->frame")
    if config.window.mode != "NF" or "deviation" in detector.features:  # otherwise nothing reads its results
        call("window_eventify", "c->window", parts=PARTS)
    graph.begin_step("window")
    call("window_settle", "c->window", "c->frame", parts=HALVES)
    call("window_stack", "c->window", parts=HALVES)

    graph.begin_step("voxels" if detector.voxels else "pillars")
    inputs = add_front_end(graph, detector, config.window.max_points)

    graph.begin_step("trunk")
    chosen = add_onnx(graph, trunk, {name: item.tensor for name, item in inputs.items()})
    graph.outputs = {name: chosen.pop(name) for name in _names("heatmap", config)}
    box_layers = _take_unneeded(graph, graph.outputs.values())  # a user's own network has them in its trunk

    graph.begin_step("select")
    groups = []
    for group, settings in enumerate(detector.head_settings()):
        head, count = Struct("edgekit_head", settings), Count(f"candidates_{group}", detector.max_candidates)
        keys, cells = Tensor("keys", (count.var,), "uint64"), Tensor("cells", (count.var,), "int32")
        call("select", head, graph.outputs[f"heatmap_{group}"], Out(keys), Out(cells), Out(count))
        chosen[f"cells_{group}"] = graph.outputs[f"cells_{group}"] = cells
        groups.append((head, keys, count))

    graph.begin_step("regression")
    for op in box_layers:
        graph.add(op, op.name)
    boxes = add_onnx(graph, regression, chosen)
    graph.outputs |= boxes

    graph.begin_step("decode")
    to_detector = "edgekit_window_to_detector(c->window)"
    for (head, keys, count), rows_of_group in zip(groups, boxes.values(), strict=True):
        call("decode", head, keys, rows_of_group, count, to_detector, "c->boxes", "&c->frame->box_count")
