"""From a preset, a pipeline file or an ONNX file to a bundle."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from edgekit_runtime import EdgekitError
from edgekit_runtime.atomic import replace_folder
from edgekit_runtime.bundle import is_bundle, read_manifest
from edgekit_runtime.errors import unknown_name
from edgekit_targets.board import load_board

from ..config import load_pipeline

STAGES = ("detector",)


def compile_bundle(
    source: str | Path,
    output: Path,
    board: str = "host",
    weights: Mapping[str, Path] | None = None,
    settings: Sequence[str] = (),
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
                from .lidar import write_lidar_bundle

                fields = write_lidar_bundle(folder, config, target, weights.get("detector"))
        write_manifest(folder, {"source": Path(source).name, **fields})
        if target.runs_here():
            run_self_test(folder)
    return read_manifest(output)
