"""What calibration runs on: the user's recording or tensors, or else simulated drives or random numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgekit_export.bundle import port_of
from edgekit_export.reference import Array
from edgekit_runtime import Sensor, load_sensor
from edgekit_targets.tensor import Tensor

from ...io import CLASSES, FrameLabels, read_labels
from ...io.motion import deskewed
from ...io.survey import check_recording
from ...io.tensors import read_tensors
from ..onnx_file import example_input
from ..samples import Samples

RUNS, RUN_SCANS = 3, 14  # a run fills the sweep window, and then goes on for a few scans
SEED = 7000  # of no drive that training or the accuracy figures use
RANDOM_ROWS = 256


class Shot(NamedTuple):
    points: Array
    pose: Array | None
    t_us: int
    labels: FrameLabels | None


@dataclass(frozen=True)
class ScanRuns:
    runs: list[list[Shot]]  # of consecutive scans
    sensor: Sensor
    description: str


@dataclass(frozen=True)
class TensorSample:
    arrays: dict[str, Array]
    description: str


def scan_runs(samples: Samples, uses_intensity: bool) -> ScanRuns:
    if not (recording := samples.recording):
        return _simulated_runs(samples.sensor or load_sensor("hdl64e"))
    check_recording(recording, uses_intensity)
    source = samples.labels or recording.labels
    labels = read_labels(source, recording) if source else [None] * len(recording)
    count = min(RUNS, -(-len(recording) // RUN_SCANS))
    parts = (
        part[max(0, len(part) - RUN_SCANS) // 2 :][:RUN_SCANS] for part in np.array_split(range(len(recording)), count)
    )
    scans = [[recording[frame] for frame in part.tolist()] for part in parts]
    runs = [
        [Shot(scan.points, scan.pose, scan.t_us, labels[scan.frame]) for scan in deskewed(run, recording.sensor)]
        for run in scans
    ]
    return ScanRuns(runs, recording.sensor, f"{sum(map(len, runs))} recorded scans")


def _simulated_runs(sensor: Sensor) -> ScanRuns:
    from ...sim import SimulatedScan, simulate_drive

    def shot(scan: SimulatedScan) -> Shot:
        wanted = tuple(box for box in scan.labels if box.label in CLASSES)
        others = tuple(box for box in scan.labels if box.label not in CLASSES)
        return Shot(scan.points, scan.pose, scan.t_us, FrameLabels(wanted, others))

    runs = [list(map(shot, simulate_drive(sensor, RUN_SCANS, SEED + run))) for run in range(RUNS)]
    return ScanRuns(runs, sensor, f"{RUNS * RUN_SCANS} simulated scans")


def tensor_sample(samples: Samples, inputs: Mapping[str, Tensor]) -> TensorSample:
    if samples.tensors is None:
        rng = np.random.default_rng(SEED)
        return TensorSample(
            {name: example_input(t, rng, RANDOM_ROWS) for name, t in inputs.items()},
            "random inputs, for lack of --tensors",
        )
    ports = [port_of(name, tensor) for name, tensor in inputs.items()]
    return TensorSample(dict(zip(inputs, read_tensors(samples.tensors, ports), strict=True)), samples.tensors.name)
