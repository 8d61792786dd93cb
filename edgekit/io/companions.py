"""Finds the poses, labels and sensor profile that lie with a recording under their usual names."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from .files import first_existing, list_files
from .scans import drive_folders

LABEL_NAMES = (
    *("labels.jsonl", "label_2", "label_02", "tracklet_labels.xml"),
    *("per_sweep_annotations_amodal", "annotations.feather", "labels.json", "labels.csv"),
)
ARGOVERSE2_POSES = "city_SE3_egovehicle.feather"
SENSOR_FILE = "sensor.toml"
_POSE_FILE = r"(poses|trajectory|ground_?truth)([_.-](kitti|tum))?\.(txt|csv|tsv|tum|npy)"


def _folders(scan: Path, top: Path | None) -> list[Path]:
    """As the user named them, where that shows them. A bag's or pcap's file counts as the scan's folder.

    `top` is the folder that the user gave, if the scans lie below it.
    """
    named = dict(zip(scan.absolute().parents, scan.parents, strict=False))
    folders = drive_folders(scan) if scan.parent.is_dir() else [scan.absolute().parent.parent]
    return list(dict.fromkeys([*(named.get(folder, folder) for folder in folders), *([top] if top else [])]))


def labels_in(folder: Path) -> Path | None:
    entries = {entry.name.lower(): entry for entry in sorted(folder.iterdir())} if os.access(folder, os.R_OK) else {}
    return first_existing(entries[name] for name in LABEL_NAMES if name in entries)


def find_labels(scan: Path, top: Path | None = None) -> Path | None:
    folder = scan.absolute().parent
    tracking = folder.parent.parent / "label_02" / f"{folder.name}.txt"
    return first_existing([*filter(None, map(labels_in, _folders(scan, top))), tracking])


def find_sensor(scan: Path, top: Path | None = None) -> Path | None:
    return first_existing(folder / SENSOR_FILE for folder in _folders(scan, top))


def find_poses(scan: Path, top: Path | None = None) -> Iterator[Path]:
    """The likeliest first. Beside a bag or pcap, only files that begin with its name count."""
    container = None if scan.parent.is_dir() else scan.parent
    start = re.escape(container.stem) + "[_.-]" if container else ""
    for folder in _folders(scan, top):
        yield from (file for file in list_files(folder) if re.fullmatch(start + _POSE_FILE, file.name, re.IGNORECASE))
        if container is None:
            odometry = folder.absolute().parent.parent / "poses" / f"{folder.absolute().name}.txt"
            data_sets = (folder / "oxts", folder / ARGOVERSE2_POSES, odometry)
            yield from filter(Path.exists, data_sets)
            if any((folder / "poses").glob("city_SE3_egovehicle_*.json")):
                yield folder / "poses"
