"""Boxes in the scan's own frame, as text: one table with named columns, or OpenPCDet's file for each scan."""

from collections import defaultdict
from pathlib import Path

from edgekit_runtime import EdgekitError

from .files import blame, number, read_rows, whole_number
from .frame_labels import RawLabels, check_radians, label_box, labels_of_scans
from .kitti_labels import OBJECT_FIELDS, field_count, files_of_scans
from .timeline import Timeline
from .titles import Titles, find_titles

_SIZES = ("length", "width", "height")
_ROLES = {
    "frame": "frame frame_(id|idx|index|number) scan",
    "label": "label|class|class_name|category|type name",
    **{axis: f"(center_|centre_|c){axis} {axis}" for axis in "xyz"},
    **{size: f"{size} {size[0]} (d|size_){axis}" for size, axis in zip(_SIZES, "xyz", strict=True)},
    "yaw": "yaw heading",
    "track": "track track_id",
}
_BOX_FIELDS = 8  # x y z length width height yaw class


def label_titles(path: Path) -> Titles | None:
    """None for a file that does not title a box's centre, such as KITTI's."""
    titles = find_titles(path, _ROLES, {*"xyz"})
    missing = [role for role in _ROLES if titles and role != "track" and role not in titles.columns]
    if missing and field_count([path]) < OBJECT_FIELDS and path.suffix.lower() != ".txt":
        raise EdgekitError(f"{path}: has no column titled {', '.join(missing)}")
    return None if missing else titles


def read_label_table(path: Path, titles: Titles, timeline: Timeline) -> list[RawLabels | None]:
    frames: dict[int, RawLabels] = defaultdict(RawLabels)
    for place, cells in titles.rows(path):
        with blame(place):
            center, size = ([cells[role].metres() for role in roles] for roles in ("xyz", _SIZES))
            box = label_box(cells["label"].text, center, size, check_radians(cells["yaw"].radians()))
            track = cells["track"].text if "track" in cells else ""
            frames[whole_number(cells["frame"].text)].objects.append((box, track or None))
    return labels_of_scans(path, dict(frames), timeline)


def are_box_files(files: list[Path]) -> bool:
    return field_count(files) == _BOX_FIELDS


def read_box_files(files: list[Path], timeline: Timeline) -> list[RawLabels | None]:
    return [_read_boxes(file) if file else None for file in files_of_scans(files, timeline)]


def _read_boxes(path: Path) -> RawLabels:
    labels = RawLabels()
    for place, fields in read_rows(path):
        with blame(place):
            if len(fields) != _BOX_FIELDS:
                raise ValueError(f"{len(fields)} values, but a box is x y z length width height yaw class")
            values = [number(field) for field in fields[:-1]]
            labels.objects.append((label_box(fields[-1], values[:3], values[3:6], check_radians(values[6])), None))
    return labels
