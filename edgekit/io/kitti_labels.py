"""KITTI's three label formats: object (label_2), tracking (label_02) and raw tracklets."""

import math
from collections import defaultdict
from pathlib import Path

import numpy as np

from edgekit_runtime import EdgekitError

from .calibration import Camera, raw_camera, read_camera
from .files import blame, first_existing, number, read_rows, whole_number
from .frame_labels import KittiObjects, RawLabels, label_box, select_frames
from .scans import scan_name
from .selection import name_key
from .timeline import Timeline
from .xml_files import child_text, read_xml

OBJECT_FIELDS = 15  # a score may follow
_TRACKING_FIELDS = 17  # frame and track come first


def read_kitti_text(files: list[Path], timeline: Timeline) -> list[RawLabels | None]:
    """One file a scan (object) or one file a drive (tracking); the rows' length tells which."""
    if field_count(files) < _TRACKING_FIELDS:
        return [_read_object(file) if file else None for file in files_of_scans(files, timeline)]
    drive = timeline.paths[0].absolute().parent.name
    sequences = [file for file in files if file.stem == drive or len(files) == 1]
    if not sequences:
        raise EdgekitError(f"{files[0].parent}: holds the labels of {len(files)} drives; name the file of this one")
    return _read_tracking(sequences[0], timeline)


def field_count(files: list[Path]) -> int:
    """Of the first row."""
    return len(next((fields for file in files for _, fields in read_rows(file)), []))


def files_of_scans(files: list[Path], timeline: Timeline) -> list[Path | None]:
    by_name = {name_key(file.stem): file for file in files}
    return [by_name.get(name_key(scan_name(scan))) for scan in timeline.paths]


def camera_for(file: Path, stem: str | None = None) -> Camera:
    """From the calibration that belongs to a label file or a scan."""
    folder = file.absolute().parent
    name = (stem or file.stem) + ".txt"
    candidates = [folder.parent / "calib" / name, folder / "calib" / name]
    calibration = first_existing([*candidates, folder / "calib.txt", folder.parent / "calib.txt"])
    if calibration is None:
        raise EdgekitError(f"{file}: KITTI labels are in the camera's frame and need {candidates[0]}, which is missing")
    return read_camera(calibration)


def _read_object(path: Path) -> RawLabels:
    camera = camera_for(path)
    labels = RawLabels(camera=camera)
    names, rows = [], []
    for place, fields in read_rows(path):
        with blame(place):
            _check_length(fields, OBJECT_FIELDS)
            _add_row(labels, camera, fields, track=None)
            names.append(fields[0].lower())
            rows.append([number(field) for field in fields[1:OBJECT_FIELDS]])
    table = np.reshape(rows, (-1, OBJECT_FIELDS - 1))
    labels.original = KittiObjects(np.array(names, object), table, image_beside(path, path.stem))
    return labels


def image_beside(file: Path, name: str) -> Path:
    """Where the object benchmark has the picture of a scan or of a label file."""
    return file.absolute().parent.parent / "image_2" / f"{name}.png"


def _read_tracking(path: Path, timeline: Timeline) -> list[RawLabels | None]:
    camera = camera_for(path)
    frames: dict[int, RawLabels] = defaultdict(lambda: RawLabels(camera=camera))
    for place, fields in read_rows(path):
        with blame(place):
            _check_length(fields, _TRACKING_FIELDS)
            track = whole_number(fields[1])
            _add_row(frames[whole_number(fields[0])], camera, fields[2:], track if track >= 0 else None)
    return _for_scans(path, frames, camera, timeline)


def _check_length(fields: list[str], wanted: int) -> None:
    if len(fields) not in (wanted, wanted + 1):
        raise ValueError(f"{len(fields)} values, but a KITTI label has {wanted}")


def _add_row(labels: RawLabels, camera: Camera, fields: list[str], track: int | None) -> None:
    *rectangle, height, width, length, x, y, z, rotation_y = (number(field) for field in fields[4:OBJECT_FIELDS])
    if fields[0].lower() == "dontcare":
        labels.dont_care.append(tuple(rectangle))
        return
    bottom = np.linalg.solve(camera.from_lidar, [x, y, z, 1.0])
    center = (bottom[0], bottom[1], bottom[2] + height / 2)
    labels.objects.append((label_box(fields[0], center, (length, width, height), -rotation_y - math.pi / 2), track))


def read_tracklets(path: Path, timeline: Timeline) -> list[RawLabels | None]:
    root = read_xml(path)
    camera = raw_camera(path)
    frames: dict[int, RawLabels] = defaultdict(lambda: RawLabels(camera=camera))
    for track, item in enumerate(root.iterfind(".//item[poses]")):
        with blame(f"{path}, tracklet {track}"):
            size = [number(child_text(item, tag)) for tag in "lwh"]
            for frame, pose in enumerate(item.iterfind("poses/item"), whole_number(child_text(item, "first_frame"))):
                x, y, bottom, yaw = (number(child_text(pose, tag)) for tag in ("tx", "ty", "tz", "rz"))
                box = label_box(child_text(item, "objectType"), (x, y, bottom + size[2] / 2), size, yaw)
                frames[frame].objects.append((box, track))
    return _for_scans(path, frames, camera, timeline)


def _for_scans(path: Path, frames: dict[int, RawLabels], camera: Camera, timeline: Timeline) -> list[RawLabels | None]:
    """These formats have no row for an empty frame, so every frame up to the last one named counts as labelled."""
    if not frames:
        raise EdgekitError(f"{path}: holds no labels")
    last = max(frames)
    wanted = select_frames(path, frames, timeline)
    return [frames.get(frame, RawLabels(camera=camera)) if frame <= last else None for frame in wanted]
