"""From a preset, a pipeline file or an ONNX file to a bundle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgekit_runtime import EdgekitError
from edgekit_runtime.atomic import replace_folder
from edgekit_runtime.bundle import is_bundle, read_manifest
from edgekit_runtime.errors import unknown_name
from edgekit_targets.board import Board
from edgekit_targets.precisions import check_precision

from ..config import STAGES, PipelineConfig, load_pipeline, parse_setting
from ..io.files import check_file
from ..table import merged
from .fit import board_with_settings, check_budget
from .haste import building_cores, collecting_rarely
from .samples import Samples
from .tuning import Tuning

if TYPE_CHECKING:
    from .program import Program


MAX_ONNX_BYTES = 2**31  # the format's own limit


@dataclass(frozen=True)
class Job:
    """What to compile, checked as far as it can be without PyTorch and TVM, which take seconds to import."""

    source: Path
    config: PipelineConfig | None  # None for an ONNX file
    board: Board
    weights: Mapping[str, Path]
    settings: Sequence[str]
    precision: str
    samples: Samples = field(default_factory=Samples)

    def with_samples(self, samples: Samples) -> "Job":
        if self.config is None and samples.recording:
            raise EdgekitError(f"{self.source}: is an ONNX file; give it --tensors FILE.npz or no input")
        if self.config and samples.tensors:
            raise EdgekitError(f"{self.source}: is a pipeline; give it --lidar PATH or no input")
        return replace(self, samples=samples)

    @property
    def states_budget(self) -> bool:
        if self.config:
            return "frame_ms" in self.config.budget.model_fields_set
        return any("budget" in parse_setting(setting) for setting in self.settings)


def compile_bundle(
    source: str | Path,
    output: Path,
    board: str = "host",
    weights: Mapping[str, Path] | None = None,
    settings: Sequence[str] = (),
    precision: str = "fp32",
    tuning: str | Path | None = None,
    samples: Samples | None = None,
) -> dict[str, Any]:
    """Writes the bundle whole or not at all, and returns its manifest.

    `tuning` is a tuning file or "none". By default it is the board's, if there is one. A reduced precision is
    calibrated on `samples`.
    """
    job = check_job(source, board, weights, settings, precision, samples)
    tuned = Tuning.find(board, job.board, tuning)
    with replace_folder(output, is_bundle) as folder, building_cores(job.board, bool(job.config)), collecting_rarely():
        from edgekit_export.bundle import write_manifest
        from edgekit_targets.choices import Choices
        from edgekit_targets.tensor import tensor_scope

        from .selftest import can_run_here, run_self_test

        with tensor_scope():
            program, choices = export(job, folder), Choices(tuned.wanted)
            with choices.applied():
                written = program.write(folder, program.graph(), job.board)
            fields = merged(written, program.fields())
        if job.states_budget:
            check_budget(fields)
        write_manifest(folder, {"source": job.source.name, **fields, "tuning": tuned.record(choices)})
        if can_run_here(folder, job.board):
            run_self_test(folder)
    return read_manifest(output)


def check_job(
    source: str | Path,
    board: str,
    weights: Mapping[str, Path] | None,
    settings: Sequence[str],
    precision: str,
    samples: Samples | None = None,
) -> Job:
    (target, settings), weights = board_with_settings(board, settings), weights or {}
    is_onnx = Path(source).suffix.lower() == ".onnx"
    for stage in weights:
        if is_onnx or stage not in STAGES:
            raise EdgekitError(
                "an ONNX file holds its own weights" if is_onnx else unknown_name("stage", stage, STAGES)
            )
    config = None if is_onnx else load_pipeline(source, settings)
    _check_choices(config, target, weights, precision)
    for path in (Path(source), *weights.values()):
        if path.suffix.lower() == ".onnx" and path.is_file():
            check_file(path, MAX_ONNX_BYTES)
    return Job(Path(source), config, target, weights, settings, precision).with_samples(samples or Samples())


def export(job: Job, folder: Path) -> "Program":
    """Inside a tensor scope. The ONNX files and the self-tests go into the folder."""
    if job.config is None:
        from .onnx_file import onnx_program

        program = onnx_program(folder, job.source, job.settings)
    else:
        from .pipeline import pipeline_program

        program = pipeline_program(folder, job.config, job.board, job.weights, job.precision)
    if job.precision != "fp32" and not job.board.gpu:
        from .calibration import calibrate

        program = calibrate(program, job.config, job.board, job.precision, job.samples)
    return replace(program, precision=job.precision)


def _check_choices(config: PipelineConfig | None, board: Board, weights: Mapping[str, Path], precision: str) -> None:
    present = dict(zip(STAGES, (config.lidar, config.completion, config.events), strict=True)) if config else {}
    for stage in weights:
        if not present[stage]:
            others = " or ".join(f"{name}=FILE" for name, table in present.items() if table)
            raise EdgekitError(f"this pipeline has no stage '{stage}'; give --weights {others}")
    check_precision(precision, board)
