"""From a preset, a pipeline file or an ONNX file to a bundle."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from edgekit_runtime import EdgekitError
from edgekit_runtime.atomic import replace_folder
from edgekit_runtime.bundle import is_bundle, read_manifest
from edgekit_runtime.errors import unknown_name
from edgekit_targets.board import Board, load_board

from ..config import STAGES, PipelineConfig, load_pipeline

PRECISIONS = ("fp32", "fp16")


def compile_bundle(
    source: str | Path,
    output: Path,
    board: str = "host",
    weights: Mapping[str, Path] | None = None,
    settings: Sequence[str] = (),
    precision: str = "fp32",
) -> dict[str, Any]:
    """Writes the bundle whole or not at all, and returns its manifest."""
    target, weights = load_board(board), weights or {}
    is_onnx = Path(source).suffix.lower() == ".onnx"
    for stage in weights:
        if is_onnx or stage not in STAGES:
            raise EdgekitError(
                "an ONNX file holds its own weights" if is_onnx else unknown_name("stage", stage, STAGES)
            )
    config = None if is_onnx else load_pipeline(source, settings)
    _check_choices(config, target, weights, precision)
    with replace_folder(output, is_bundle) as folder:
        # PyTorch and TVM take seconds to import, so the cheap checks come first.
        from edgekit_export.bundle import write_manifest
        from edgekit_targets.tensor import tensor_scope

        from .selftest import run_self_test

        with tensor_scope():
            if config is None:
                from .onnx_file import write_onnx_bundle

                fields = write_onnx_bundle(folder, Path(source), target, settings)
            else:
                from .pipeline import write_pipeline_bundle

                fields = write_pipeline_bundle(folder, config, target, weights, precision)
        write_manifest(folder, {"source": Path(source).name, **fields})
        if target.runs_here():
            run_self_test(folder)
    return read_manifest(output)


def _check_choices(config: PipelineConfig | None, board: Board, weights: Mapping[str, Path], precision: str) -> None:
    present = dict(zip(STAGES, (config.lidar, config.completion, config.events), strict=True)) if config else {}
    for stage in weights:
        if not present[stage]:
            others = " or ".join(f"{name}=FILE" for name, table in present.items() if table)
            raise EdgekitError(f"this pipeline has no stage '{stage}'; give --weights {others}")
    if precision not in PRECISIONS:
        raise EdgekitError(f"--precision {precision} is not supported; choose {' or '.join(PRECISIONS)}")
    if precision == "fp16" and [name for name, table in present.items() if table] != ["events"]:
        raise EdgekitError("--precision fp16 is not supported here: it is for an event detector on its own")
    if precision == "fp16" and board.arch == "x86_64" and "avx2" not in board.features:
        raise EdgekitError(f"--precision fp16 is not supported on {board.name}, which cannot convert it quickly")
