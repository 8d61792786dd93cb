"""Detections as nuScenes takes them: its classes, the global frame, attributes, and the submission file."""

import json
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgekit.io import Recording
from edgekit.io.nuscenes import KeyFrame
from edgekit_runtime import EdgekitError
from edgekit_runtime.atomic import replace_file

from .results import Boxes, BoxTable

VEHICLES = ("car", "truck", "bus", "trailer", "construction_vehicle")
CYCLES = ("motorcycle", "bicycle")
CLASSES = (*VEHICLES, "pedestrian", *CYCLES, "traffic_cone", "barrier")
MAX_BOXES = 500  # of a sample
MOVING_MPS = 0.2

# Of an object that is still, and of one that moves.
_ATTRIBUTES = {
    **dict.fromkeys(VEHICLES, ("vehicle.parked", "vehicle.moving")),
    **dict.fromkeys(CYCLES, ("cycle.without_rider", "cycle.with_rider")),
    "bus": ("vehicle.stopped", "vehicle.moving"),
    "pedestrian": ("pedestrian.standing", "pedestrian.moving"),
}
_META = {"use_camera": False, "use_lidar": True, "use_radar": False, "use_map": False, "use_external": False}
_DECIMALS = 6


def with_nuscenes_names(boxes: BoxTable) -> BoxTable:
    return BoxTable(np.where(boxes.names == "cyclist", "bicycle", boxes.names), boxes.rows)


def best_boxes(boxes: BoxTable, classes: Sequence[str]) -> BoxTable:
    """The most that a sample may have, in their order. An unknown velocity is taken as 0."""
    known = np.flatnonzero(boxes.places_in(classes) >= 0)
    best = boxes[np.sort(known[np.argsort(-boxes.scores[known], kind="stable")[:MAX_BOXES]])]
    best.velocities[np.isnan(best.velocities)] = 0
    return best


def to_global(boxes: BoxTable, pose: np.ndarray) -> BoxTable:
    turn = pose[:2, :2].T
    headings = np.column_stack([np.cos(boxes.yaws), np.sin(boxes.yaws)]) @ turn
    centers, yaws = boxes.centers @ pose[:3, :3].T + pose[:3, 3], np.arctan2(headings[:, 1], headings[:, 0])
    return BoxTable(boxes.names, np.column_stack([boxes.scores, centers, boxes.sizes, yaws, boxes.velocities @ turn]))


def attributes_of(boxes: BoxTable) -> list[str]:
    """A detector gives none, so they are guessed from class and speed."""
    moving = (np.hypot(*boxes.velocities.T) > MOVING_MPS).tolist()
    return [_ATTRIBUTES.get(name, ("", ""))[moves] for name, moves in zip(boxes.names.tolist(), moving, strict=True)]


def write_nuscenes_submission(path: str | os.PathLike[str], results: Sequence[Boxes], recording: Recording) -> int:
    """`results` has an entry for each scan of the recording. Gives the number of boxes written."""
    if not recording.key_frames:
        raise EdgekitError(f"{path}: a nuScenes submission names its samples, so --lidar must be a nuScenes folder")
    if len(results) != len(recording):
        raise EdgekitError(f"results for {len(results):,} frames, but {len(recording):,} scans")
    count = 0
    with replace_file(path) as new, new.open("w", encoding="utf-8") as file:
        # Sample by sample: the records of a whole split would take gigabytes.
        file.write(f'{{"meta": {json.dumps(_META)}, "results": {{')
        for place, (frame, key_frame) in enumerate(recording.key_frames.items()):
            records = _records(best_boxes(with_nuscenes_names(BoxTable.of(results[frame])), CLASSES), key_frame)
            file.write(f"{',' if place else ''}\n{json.dumps(key_frame.token)}: {json.dumps(records)}")
            count += len(records)
        file.write("\n}}\n")
    return count


def _records(in_scan: BoxTable, key_frame: KeyFrame) -> list[dict[str, Any]]:
    from scipy.spatial.transform import Rotation

    boxes = to_global(in_scan, key_frame.pose)
    # The scan's rotation times each box's turn about the scan's z axis, as w x y z.
    x, y, z, w = Rotation.from_matrix(key_frame.pose[:3, :3]).as_quat()
    rotations = np.outer(np.cos(in_scan.yaws / 2), (w, x, y, z)) + np.outer(np.sin(in_scan.yaws / 2), (-z, y, -x, w))
    columns = {
        "sample_token": [key_frame.token] * len(boxes),
        "translation": boxes.centers.round(_DECIMALS).tolist(),
        "size": boxes.sizes[:, [1, 0, 2]].tolist(),
        "rotation": rotations.round(_DECIMALS + 2).tolist(),
        "velocity": boxes.velocities.round(_DECIMALS).tolist(),
        "detection_name": boxes.names.tolist(),
        "detection_score": boxes.scores.tolist(),
        "attribute_name": attributes_of(boxes),
    }
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
