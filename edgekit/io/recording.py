"""A drive's scans with their poses and times, read one at a time."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgekit_runtime import Sensor, load_sensor

from .poses import read_poses
from .scans import check_scan, find_scans, read_scan
from .timeline import Timeline, make_timeline


@dataclass(frozen=True, eq=False)
class Scan:
    frame: int  # counts the recording's scans from 0
    path: Path
    points: np.ndarray  # float32 (N, 3) or (N, 4): x y z intensity, as stored
    pose: np.ndarray | None  # float64 4x4, sensor to world
    t_us: int


@dataclass(frozen=True, eq=False)
class Recording:
    """A sequence of scans. It holds no points: each access reads one file."""

    timeline: Timeline
    poses: np.ndarray | None  # (scans, 4, 4)
    sensor: Sensor

    def __len__(self) -> int:
        return len(self.timeline.paths)

    def __getitem__(self, index: int) -> Scan:
        frame = range(len(self))[index]
        path = self.timeline.paths[frame]
        pose = None if self.poses is None else self.poses[frame].copy()
        return Scan(frame, path, read_scan(path), pose, self.timeline.times_us[frame])

    def __iter__(self) -> Iterator[Scan]:
        return (self[frame] for frame in range(len(self)))

    def point_counts(self) -> list[int]:
        """Of each scan, from sizes and headers where the format allows."""
        return [check_scan(path) or len(read_scan(path)) for path in self.timeline.paths]


def open_recording(
    lidar: str | os.PathLike[str],
    poses: str | os.PathLike[str] | None = None,
    sensor: str | os.PathLike[str] | Sensor = "hdl64e",
) -> Recording:
    """Finds the scans and checks them and their poses, so that bad input is refused before any work starts."""
    profile = load_sensor(sensor)
    paths = find_scans(Path(lidar))
    for path in paths:
        check_scan(path)
    timeline = make_timeline(paths, profile.rate_hz)
    return Recording(timeline, None if poses is None else read_poses(Path(poses), timeline, profile), profile)
