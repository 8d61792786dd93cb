"""Chooses which layers take a reduced precision, by trying them on this machine against FP32."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

from edgekit_export.bundle import write_manifest
from edgekit_export.graph import Graph
from edgekit_export.precision import Plan, forms_of, layers_of, make_trial
from edgekit_runtime.scratch import scratch_folder
from edgekit_targets.board import Board, load_board

from ...config import PipelineConfig
from ...score.closeness import worst
from ..program import Program
from ..samples import Samples
from .inputs import ScanRuns, scan_runs, tensor_sample
from .search import search
from .trials import BoxTrial, CloudTrial, TensorTrial, Trial, TrialBundle


def calibrate(
    program: Program, config: PipelineConfig | None, board: Board, precision: str, samples: Samples
) -> Program:
    """The program with a plan for each stage."""
    plans, facts = {}, {}
    uses_intensity = bool(config and config.lidar and "intensity" in config.lidar.features)
    scans = functools.cache(lambda: scan_runs(samples, uses_intensity))
    for stage in program.stages:
        plans[stage], facts[stage] = _calibrate_stage(program, stage, config, board, precision, samples, scans)
    return dataclasses.replace(program, plans=plans, fields=lambda: program.fields() | {"calibration": facts})


def _calibrate_stage(
    program: Program,
    stage: str,
    config: PipelineConfig | None,
    board: Board,
    precision: str,
    samples: Samples,
    scans: Callable[[], ScanRuns],
) -> tuple[Plan, dict[str, Any]]:
    def new_graph() -> Graph:
        graph = Graph()
        program.stages[stage](graph)
        return graph

    graphs = [new_graph()]  # each trial uses one up
    layers = layers_of(graphs[0].operators)
    forms = {number: found for number, layer in enumerate(layers) if (found := forms_of(layer, precision, board))}
    if not forms:
        return {}, {"layers": len(layers), "reduced": 0}
    inputs: Any = scans() if config else tensor_sample(samples, graphs[0].inputs)
    lane = dataclasses.replace(program.lane, events=None, levels=program.lane.levels[:1], first_optional_step=None)

    @contextlib.contextmanager
    def trial(plan: Plan) -> Iterator[Trial]:
        graph = graphs.pop() if graphs else new_graph()
        make_trial(graph, plan)
        with scratch_folder() as folder:
            alone = dataclasses.replace(program, lane=lane)
            write_manifest(
                folder, {"kind": "lidar" if config else "onnx", **alone.write(folder, graph, load_board("host"))}
            )
            with contextlib.closing(TrialBundle(folder, inputs.sensor) if config else TrialBundle(folder)) as bundle:
                if config is None:
                    yield TensorTrial(bundle, inputs)
                else:
                    yield (
                        BoxTrial(bundle, inputs, config.detector) if stage == "detector" else CloudTrial(bundle, inputs)
                    )

    plan, measures = search(forms, trial)
    nearest = worst(measures)
    return plan, {
        "layers": len(layers),
        "reduced": len(plan),
        "calibrated_on": inputs.description,
        "nearest_limit": nearest and str(nearest),
    }
