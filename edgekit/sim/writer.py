"""Saves a simulated drive in the formats that `run`, `accept` and `train` read."""

import json
import os
from pathlib import Path

from edgekit.io.json_labels import box_to_dict
from edgekit_runtime import Sensor
from edgekit_runtime.atomic import LISTING, replace_folder

from .drive import simulate_drive


def write_drive(folder: str | os.PathLike[str], sensor: Sensor, frames: int, seed: int) -> None:
    """Writes scans/000000.bin ..., poses.txt and labels.jsonl. Objects with too few points are labelled `hidden`."""
    with (
        replace_folder(folder, is_simulation) as new,
        (new / "poses.txt").open("w") as poses,
        (new / "labels.jsonl").open("w") as labels,
    ):
        (new / "scans").mkdir()
        for frame, scan in enumerate(simulate_drive(sensor, frames, seed)):
            scan.points.tofile(new / "scans" / f"{frame:06}.bin")
            print(*scan.pose[:3].ravel().tolist(), file=poses)
            boxes = [box_to_dict(box) for box in scan.labels]
            line = {"kind": "lidar", "frame": frame, "t_us": scan.t_us, "boxes": boxes}
            print(json.dumps(line), file=labels)


def is_simulation(folder: Path) -> bool:
    # A user's own recording may have the same layout, but not the listing.
    return (folder / LISTING).is_file() and (folder / "labels.jsonl").is_file()
