"""The four experiments. Each takes the drives one at a time, and then gives the rows of its tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from edgekit.config import PipelineConfig, SweepMode
from edgekit_runtime import Pipeline, Sensor
from edgekit_runtime.eventifier import MODELS

from .drives import Drive, simulated_drive, with_pose_noise
from .kept import KeptShare, scored_pairs
from .networks import EVENT_AWARE, FULL, MODES, NEWEST_FULL, PLAIN
from .runs import Run, drive_in_turns, last_window_cells
from .scores import difference

POSE_NOISE = ((0.01, 0.02), (0.03, 0.06), (0.1, 0.2))  # standard deviations, in metres and degrees
REFERENCE_BEAMS = (32, 16)
PAIRED_MODES = (FULL, NEWEST_FULL)
WAYMO = Sensor(64, 2650, (-17.6, 2.4))
WAYMO_SWEEPS = 3
WAYMO_SETTINGS = (f"window.sweeps={WAYMO_SWEEPS}", "eventifier.threshold_m=0.069", "eventifier.threshold_per_m=0")

Rows = list[dict[str, Any]]
Pipelines = Mapping[SweepMode, Pipeline]


class Experiments:
    def __init__(
        self, config: PipelineConfig, sensor: Sensor, backbones: Mapping[str, Pipelines], waymo: Pipelines
    ) -> None:
        self._config, self._sensor = config, sensor
        self._inputs = {(name, mode): Run(backbones[name][mode]) for name in backbones for mode in MODES}
        self._cells: dict[SweepMode, list[int]] = {mode: [] for mode in MODES}
        self._noisy = {level: [Run(backbones[PLAIN][mode]) for mode in PAIRED_MODES] for level in POSE_NOISE}
        self._waymo = [Run(waymo[mode]) for mode in PAIRED_MODES]

        eventifier = config.eventifier
        self._kept = {model: KeptShare(sensor, eventifier.model_copy(update={"model": model})) for model in MODELS}
        self._kept_noisy = {level: KeptShare(sensor, eventifier) for level in POSE_NOISE}
        self._kept_thinned = {n: KeptShare(sensor, eventifier, n) for n in REFERENCE_BEAMS if n < sensor.beams}

    def add(self, drive: Drive, index: int) -> None:
        drive_in_turns(list(self._inputs.values()), drive, index)
        for mode, counts in self._cells.items():
            counts.append(last_window_cells(self._config, mode, self._sensor, drive))
        pairs = scored_pairs(drive, self._sensor)
        for share in (*self._kept.values(), *self._kept_thinned.values()):
            share.add(pairs, drive)
        for level in POSE_NOISE:
            shaken = with_pose_noise(drive, *level, seed=index)
            self._kept_noisy[level].add(pairs, shaken)
            drive_in_turns(self._noisy[level], shaken, index)
        drive_in_turns(self._waymo, simulated_drive(WAYMO, WAYMO_SWEEPS, index), index)

    def tables(self) -> dict[str, Rows]:
        inputs, usual = self._inputs, self._kept[self._config.eventifier.model]
        thinned = {self._sensor.beams: usual, **self._kept_thinned}
        return {
            "inputs": [
                {"backbone": name, **run.against(inputs[name, FULL]), "cells": round(np.mean(self._cells[mode]))}
                for (name, mode), run in inputs.items()
            ],
            "event_aware": [
                {
                    "input": run.input,
                    "time_change": run.latency_ms / inputs[PLAIN, mode].latency_ms - 1,
                    **difference(run.score, inputs[PLAIN, mode].score),
                }
                for (name, mode), run in inputs.items()
                if name == EVENT_AWARE
            ],
            "models": [{"model": model, "kept": share.shares()} for model, share in self._kept.items()],
            "pose_noise": [
                _noise_row((0.0, 0.0), usual, [inputs[PLAIN, mode] for mode in PAIRED_MODES]),
                *(_noise_row(level, self._kept_noisy[level], self._noisy[level]) for level in POSE_NOISE),
            ],
            "thinned_reference": [{"beams": beams, "kept": share.shares()} for beams, share in thinned.items()],
            "waymo": [run.against(self._waymo[0]) for run in self._waymo],
        }

    def notes(self) -> list[str]:
        """What went wrong in scored scans."""
        runs = {f"{name} {run.input}": run for (name, _), run in self._inputs.items()}
        runs |= {f"{run.input} with {m:g} m of noise": run for (m, _), pair in self._noisy.items() for run in pair}
        runs |= {f"Waymo {run.input}": run for run in self._waymo}
        faults = {
            "Scans that lost points or voxels to a capacity": {name: run.degraded for name, run in runs.items()},
            "Scans in which the network gave NaN or infinity": {name: run.failed for name, run in runs.items()},
        }
        return [
            f"{fault}: {', '.join(f'{count} of {name}' for name, count in counts.items() if count)}."
            for fault, counts in faults.items()
            if any(counts.values())
        ]


def _noise_row(level: tuple[float, float], kept: KeptShare, runs: list[Run]) -> dict[str, Any]:
    full, thinned = (run.score for run in runs)
    row = {"sigma_m": level[0], "sigma_deg": level[1], "kept": kept.shares()}
    return row | {"map_full": full.mean_ap, "map": thinned.mean_ap, **difference(thinned, full)}
