"""Detections as KITTI's object benchmark takes them: in the camera's frame, and as a folder of text files."""

import itertools
import math
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgekit.io import CLASSES, Recording
from edgekit.io.calibration import Camera
from edgekit.io.frame_labels import KittiObjects
from edgekit.io.kitti_labels import camera_for, image_beside
from edgekit.io.scans import scan_name
from edgekit_runtime import EdgekitError
from edgekit_runtime.atomic import LISTING, replace_folder

from .results import Boxes, BoxTable

# The columns of KittiObjects.rows.
TRUNCATION, OCCLUSION, ALPHA, LEFT, TOP, RIGHT, BOTTOM, HEIGHT, WIDTH, LENGTH, X, Y, Z, ROTATION, SCORE = range(15)

USUAL_IMAGE_PX = (1242, 375)
_NEAR_M = 0.1
_DECIMALS = 4
# Along the length, down, and along the width; first the bottom face, in order round it.
_CORNERS = np.array([(x / 2, y, z / 2) for y in (0, -1) for x, z in ((1, 1), (1, -1), (-1, -1), (-1, 1))])
_EDGES = np.array([(a, b) for a, b in itertools.combinations(range(8), 2) if sum(_CORNERS[a] != _CORNERS[b]) == 1])


def corners(rows: np.ndarray) -> np.ndarray:
    """(N, 8, 3) in the camera's frame."""
    along, down, across = np.moveaxis(_CORNERS * rows[:, None, [LENGTH, HEIGHT, WIDTH]], 2, 0)
    cos, sin = np.cos(rows[:, [ROTATION]]), np.sin(rows[:, [ROTATION]])
    return np.stack([cos * along + sin * across, down, cos * across - sin * along], axis=2) + rows[:, None, [X, Y, Z]]


def to_camera(boxes: BoxTable, camera: Camera, image: Path | None) -> KittiObjects:
    """The boxes of KITTI's classes that show in the image, rounded as they are written."""
    boxes = boxes[boxes.places_in(CLASSES) >= 0]
    bottoms = boxes.centers - np.outer(boxes.sizes[:, 2], (0, 0, 0.5))
    rows = np.full((len(boxes), SCORE + 1), -1.0)
    rows[:, [LENGTH, WIDTH, HEIGHT]] = boxes.sizes
    rows[:, [X, Y, Z]] = bottoms @ camera.from_lidar[:3, :3].T + camera.from_lidar[:3, 3]
    rows[:, ROTATION] = _wrapped(-boxes.yaws - math.pi / 2)
    rows[:, ALPHA] = _wrapped(rows[:, ROTATION] - np.arctan2(rows[:, X], rows[:, Z]))
    last_px = np.subtract(_image_size_px(image), 1)
    rows[:, LEFT : BOTTOM + 1] = _rectangles(corners(rows), camera.projection).clip(0, np.tile(last_px, 2))
    rows = rows.round(_DECIMALS)
    rows[:, SCORE] = boxes.scores
    shows = (rows[:, RIGHT] > rows[:, LEFT]) & (rows[:, BOTTOM] > rows[:, TOP])
    return KittiObjects(boxes.names[shows], rows[shows])


def _wrapped(angles: np.ndarray) -> np.ndarray:
    return (angles + math.pi) % math.tau - math.pi


def _image_size_px(image: Path | None) -> tuple[int, int]:
    if image is None or not image.is_file():
        return USUAL_IMAGE_PX
    from PIL import Image

    with Image.open(image) as picture:  # reads only the header
        return picture.size


def _rectangles(points: np.ndarray, projection: np.ndarray) -> np.ndarray:
    """Round what lies before the camera. A corner behind it would land on the wrong side, so edges are cut there."""
    image = points @ projection[:, :3].T + projection[:, 3]
    ends = np.concatenate([_EDGES, _EDGES[:, ::-1]])
    start, end = image[:, ends[:, 0]], image[:, ends[:, 1]]
    start_m, end_m = start[..., 2:], end[..., 2:]
    in_front = np.maximum(start_m, end_m) > _NEAR_M
    share = np.divide(_NEAR_M - start_m, end_m - start_m, np.zeros_like(end_m), where=in_front & (start_m < _NEAR_M))
    pixels = (start + share * (end - start))[..., :2] / start_m.clip(_NEAR_M)
    return np.hstack([pixels.min(1, where=in_front, initial=np.inf), pixels.max(1, where=in_front, initial=-np.inf)])


def write_kitti_submission(folder: str | os.PathLike[str], results: Sequence[Boxes], recording: Recording) -> int:
    """A file for each scan of the recording, which needs calib/ beside its scans. Gives the number of boxes written."""
    if len(results) != len(recording):
        raise EdgekitError(f"results for {len(results):,} frames, but {len(recording):,} scans")
    count = 0
    with replace_folder(folder, _is_submission) as new:
        for scan, boxes in zip(recording.timeline.paths, results, strict=True):
            name = scan_name(scan)
            objects = to_camera(BoxTable.of(boxes), camera_for(scan, name), image_beside(scan, name))
            lines = [
                f"{label.capitalize()} -1 -1 {' '.join(f'{value:.{_DECIMALS}f}' for value in values)} {score}\n"
                for label, (_, _, *values, score) in zip(objects.names, objects.rows.tolist(), strict=True)
            ]
            (new / f"{name}.txt").write_text("".join(lines))
            count += len(lines)
    return count


def _is_submission(folder: Path) -> bool:
    listing = folder / LISTING
    return listing.is_file() and all(name.endswith(b".txt") for name in listing.read_bytes().splitlines())
