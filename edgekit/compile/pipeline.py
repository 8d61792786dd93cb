"""A pipeline's lanes as one bundle."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edgekit_export.bundle import write_program
from edgekit_export.driver import Lane
from edgekit_export.graph import Graph
from edgekit_targets.board import Board

from ..config import PipelineConfig
from .ladder import ladder


def write_pipeline_bundle(
    folder: Path, config: PipelineConfig, board: Board, weights: Mapping[str, Path], precision: str
) -> dict[str, Any]:
    """Returns the manifest's fields. Each lane is imported only if it is used, which saves seconds."""
    graph, lane = Graph(), Lane(config.budget.frame_ms)
    fields: dict[str, Any] = {"kind": "events", "onnx": {}}
    if config.lidar:
        from .lidar import frame_lane

        graph, lane, fields = frame_lane(folder, config, weights.get("detector"))
    detection_steps = len(graph.steps)
    if config.completion:
        from . import completion

        window = config.window_settings()
        used = completion.add_completion(
            folder, graph, config.completion, weights.get("completion"), config.window.max_scan_points
        )
        lane = dataclasses.replace(lane, window=window)
        fields |= {
            "kind": "lidar",
            "onnx": fields["onnx"] | completion.ONNX_FILES,
            "completion": used.stored(),
            "stages": fields.get("stages", {}) | {"window": window, "completion": used.stage_settings()},
        }
    if lane.window:
        levels = ladder(config)
        skipped = detection_steps if any(level.optional_share == 0 for level in levels) else None
        lane = dataclasses.replace(lane, levels=levels, first_optional_step=skipped)
    if config.events:
        from .events import ONNX_FILES, event_lane

        descriptor, settings = event_lane(folder, config, board, weights.get("events"), precision)
        lane = dataclasses.replace(lane, events=descriptor, classes=lane.classes if lane.window else settings.classes)
        fields |= {"onnx": fields["onnx"] | ONNX_FILES, "events": settings.stored()}
    fields |= {"self_test": True, **write_program(folder, graph, lane, board), "precision": precision}
    if config.events:
        fields["budget"]["event_us"] = config.budget.event_us
    return fields
