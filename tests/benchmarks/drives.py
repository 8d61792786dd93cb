"""A real drive that keeps the sweep window full."""

import dataclasses
import functools
import itertools
import os
from pathlib import Path

import numpy as np

import edgekit
from edgekit.io import open_recording
from edgekit_runtime.stages import Window

SENSOR = edgekit.load_sensor("hdl64e")
JITTER_M = 0.03


def kitti_paths():
    folder = Path(os.environ["EDGEKIT_TEST_DATA"]) / "data" / "kitti_raw_0005"
    return folder / "2011_09_26" / "2011_09_26_drive_0005_sync", folder / "poses_kissicp_DERIVED.txt"


@functools.cache
def kitti_scans():
    return list(open_recording(*kitti_paths(), SENSOR))


def _looped(scans):
    return itertools.cycle([*scans, *scans[-2:0:-1]])


def there_and_back(scans):
    """An endless drive over the scans, with no seam, so that the window stays full."""
    for frame, scan in enumerate(_looped(scans)):
        yield scan.points, scan.pose, frame * 100_000


def linked_drive(folder, scans, frames):
    """So much of that drive as files. Returns the command line's options for it."""
    (folder / "scans").mkdir(parents=True)
    chosen = list(itertools.islice(_looped(scans), frames))
    for frame, scan in enumerate(chosen):
        (folder / "scans" / f"{frame:06}.bin").symlink_to(scan.path.absolute())
    np.savetxt(folder / "poses.txt", [scan.pose[:3].ravel() for scan in chosen])
    return ["--lidar", folder / "scans", "--poses", folder / "poses.txt", "--sensor", "hdl64e"]


def resampled(scans, factor):
    """The same street through a sparser or a denser sensor: every so many points, or jittered copies of each."""
    rng = np.random.default_rng(0)

    def points(scan):
        if factor <= 1:
            return scan.points[:: round(1 / factor)].copy()
        copies = np.repeat(scan.points, factor, axis=0)
        copies[:, :3] += JITTER_M * rng.standard_normal((len(copies), 3), np.float32)
        return copies

    return [dataclasses.replace(scan, points=points(scan)) for scan in scans]


def full_window(bundle, scans, threads, **settings):
    pipeline, drive = edgekit.load(bundle, threads=threads, **settings), there_and_back(scans)
    for _ in range(10 if pipeline.manifest["classes"] else 0):  # only a detector has a window
        pipeline.push_scan(*next(drive))
    return pipeline, lambda: pipeline.push_scan(*next(drive))


def last_cloud(config, scans):
    window = Window(SENSOR, config.window_settings())
    return [window.push(scan.points, scan.pose, scan.t_us) for scan in scans][-1]


def middle_cloud(config, scans):
    """Of the windows that a slow bundle is timed on."""
    return last_cloud(config, scans[:13])
