"""Pushes drives through bundles, and keeps what the tables need."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgekit.config import PipelineConfig, SweepMode
from edgekit.detector_config import DetectorConfig
from edgekit.io import FrameLabels
from edgekit.score import BoxTable
from edgekit_runtime import Frame, Pipeline, Sensor
from edgekit_runtime.stages import Window

from .drives import Drive
from .networks import input_name
from .scores import Score, difference, score_drives


class Run:
    """One bundle's results on the scored scans. Runs may share a pipeline, if they are not driven together."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        settings = pipeline.manifest["pipeline"]["window"]
        self.mode, self.input = settings["mode"], input_name(settings["mode"], settings["sweeps"])
        self.degraded = self.failed = 0
        self._found: list[BoxTable] = []
        self._truth: list[FrameLabels] = []
        self._drives: list[int] = []
        self._points: list[int] = []
        self._latencies_ms: list[float] = []

    def add(self, frame: Frame, truth: FrameLabels, drive: int) -> None:
        self._found.append(BoxTable.of(frame.boxes))
        self._truth.append(truth)
        self._drives.append(drive)
        self._points.append(frame.points["in_window"])
        self._latencies_ms.append(frame.elapsed_us / 1000)
        self.degraded += frame.status == "degraded"
        self.failed += frame.status == "error"

    @property
    def points(self) -> float:
        return float(np.mean(self._points))

    @property
    def latency_ms(self) -> float:
        return float(np.median(self._latencies_ms))

    @functools.cached_property
    def score(self) -> Score:
        """Ask only after the last drive."""
        return score_drives(self._found, self._truth, self._drives, self.pipeline.manifest["classes"])

    def against(self, baseline: "Run") -> dict[str, Any]:
        return {
            "input": self.input,
            "points": round(self.points),
            "dropped": 1 - self.points / baseline.points if baseline.points else None,
            "latency_ms": self.latency_ms,
            "gain": baseline.latency_ms / self.latency_ms,
            "map": self.score.mean_ap,
            **difference(self.score, baseline.score),
        }


def drive_in_turns(runs: Sequence[Run], drive: Drive, index: int) -> None:
    """Every scan goes through all bundles, starting with another one each time, so that drift in speed cancels."""
    for run in runs:
        run.pipeline.reset()
    for place, shot in enumerate(drive):
        first = (index + place) % len(runs)
        for run in (*runs[first:], *runs[:first]):
            frame = run.pipeline.push_scan(shot.points, shot.pose, shot.t_us)
            if shot.truth:
                run.add(frame, shot.truth, index)


def last_window_cells(config: PipelineConfig, mode: SweepMode, sensor: Sensor, drive: Drive) -> int:
    window = Window(sensor, config.window_settings(mode))
    for shot in drive[-config.window.sweeps - 1 :]:
        cloud = window.push(shot.points, shot.pose, shot.t_us)
    return occupied_cells(cloud, config.detector)


def occupied_cells(cloud: np.ndarray, config: DetectorConfig) -> int:
    """Voxels of the first level, or pillars."""
    cells, inside = np.zeros(len(cloud), np.int64), np.ones(len(cloud), bool)
    for axis, count in enumerate((*config.grid_shape[::-1], config.layers or 1)):
        low_m, high_m = config.range_m[axis::3]
        places = np.floor((cloud[:, axis] - low_m) * (count / (high_m - low_m))).astype(np.int64)
        cells, inside = cells * count + places, inside & (places >= 0) & (places < count)
    return len(np.unique(cells[inside]))
