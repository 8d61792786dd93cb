"""KITTI's object benchmark: AP at 40 recall points of 3D, bird's-eye and image boxes, and orientation similarity."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely

from edgekit.io.frame_labels import CLASSES, FrameLabels, KittiObjects
from edgekit_runtime import EdgekitError

from .kitti_format import (
    ALPHA,
    BOTTOM,
    HEIGHT,
    LEFT,
    LENGTH,
    OCCLUSION,
    RIGHT,
    SCORE,
    TOP,
    TRUNCATION,
    WIDTH,
    X,
    Y,
    Z,
    corners,
    to_camera,
)
from .matching import match_greedily
from .results import Boxes, labelled_frames, note_other_classes

RECALL_POINTS = 40
MIN_IOU = {"car": 0.7, "pedestrian": 0.5, "cyclist": 0.5}
MEASURES = ("3d", "bev", "2d", "aos")


class Difficulty(NamedTuple):
    min_height_px: int
    max_occlusion: int
    max_truncation: float


DIFFICULTIES = {"easy": Difficulty(40, 0, 0.15), "moderate": Difficulty(25, 1, 0.3), "hard": Difficulty(25, 2, 0.5)}
_LOOK_ALIKES = {"car": "van", "pedestrian": "person_sitting"}


@dataclass(frozen=True)
class ClassScore:
    min_iou: float
    labels: dict[str, int]  # that had to be found, by difficulty
    ap: dict[str, dict[str, float | None]]  # from 0 to 1, by measure and difficulty; None without labels


@dataclass(frozen=True)
class KittiScore:
    """dataclasses.asdict gives valid JSON."""

    classes: dict[str, ClassScore]
    frames: int
    notes: list[str]


class _Pairs(NamedTuple):
    """Labels and detections of the same frame that overlap, as rows of the joined frames."""

    labels: np.ndarray
    detections: np.ndarray
    overlaps: np.ndarray


class _Roles(NamedTuple):
    """For one class and difficulty. A label or detection that takes part but does not count can absorb a match."""

    label_takes_part: np.ndarray
    label_counts: np.ndarray
    detection_takes_part: np.ndarray
    detection_counts: np.ndarray


def score_kitti(results: Iterable[Boxes], labels: Iterable[FrameLabels]) -> KittiScore:
    """For each frame, the boxes detected in it, in the frame of its scan, and its labels from a label_2 folder."""
    frames = labelled_frames(results, labels)
    found, truth = [], []
    for boxes, frame in frames:
        if not isinstance(frame.original, KittiObjects) or frame.camera is None:
            raise EdgekitError(
                "KITTI's rules need the occlusion, truncation and image boxes of its object labels (label_2); "
                "the protocol nuscenes works on any labels"
            )
        found.append(to_camera(boxes, frame.camera, frame.original.image))
        truth.append(frame.original)
    classes = score_objects(found, truth)
    notes = note_other_classes((boxes for boxes, _ in frames), CLASSES)
    if any(0 < count <= RECALL_POINTS for score in classes.values() for count in score.labels.values()):
        notes.append(
            f"with N labels, up to {RECALL_POINTS}, the rules allow an AP of at most (N - 1) / {RECALL_POINTS}"
        )
    return KittiScore(classes, len(frames), notes)


def score_objects(found: list[KittiObjects], truth: list[KittiObjects]) -> dict[str, ClassScore]:
    """The same for detections that are already in the camera's frame."""
    detections, labels = _joined(found), _joined(truth)
    pairs, unlabelled_shares = _overlaps(found, truth, detections, labels)
    classes = {}
    for name, min_iou in MIN_IOU.items():
        score = classes[name] = ClassScore(min_iou, {}, {measure: {} for measure in MEASURES})
        for level, difficulty in DIFFICULTIES.items():
            roles = _roles(detections, labels, name, difficulty)
            score.labels[level] = int(roles.label_counts.sum())
            for measure, candidates in pairs.items():
                # DontCare regions have no extent in 3D.
                excused = (unlabelled_shares > min_iou) & (measure == "2d")
                ap, aos = _average_precision(detections.rows, labels.rows, candidates, min_iou, roles, excused)
                score.ap[measure][level] = ap
                if measure == "2d":
                    score.ap["aos"][level] = aos
    return classes


def _joined(frames: list[KittiObjects]) -> KittiObjects:
    return KittiObjects(np.concatenate([frame.names for frame in frames]), np.vstack([frame.rows for frame in frames]))


def _overlaps(
    found: list[KittiObjects], truth: list[KittiObjects], detections: KittiObjects, labels: KittiObjects
) -> tuple[dict[str, _Pairs], np.ndarray]:
    """The pairs by measure, and for each detection the largest share of its image box in one DontCare region."""
    in_image, on_ground, shares = [], [], []
    first_label = first_detection = 0
    for frame_found, frame_truth in zip(found, truth, strict=True):
        a, b = frame_truth.rows[:, None], frame_found.rows
        extents = np.minimum(a[..., [RIGHT, BOTTOM]], b[:, [RIGHT, BOTTOM]])
        shared = (extents - np.maximum(a[..., [LEFT, TOP]], b[:, [LEFT, TOP]])).clip(0).prod(axis=2)
        dont_care = frame_truth.names == "dontcare"
        shares.append(shared[dont_care].max(axis=0, initial=0) / _image_areas(b))
        ious = shared / (_image_areas(a) + _image_areas(b) - shared)
        rows, columns = np.nonzero(ious > min(MIN_IOU.values()))
        in_image.append((rows + first_label, columns + first_detection, ious[rows, columns]))
        # An IoU over one half puts each centre inside the other box.
        reach_m = np.minimum(np.hypot(a[..., LENGTH], a[..., WIDTH]), np.hypot(b[:, LENGTH], b[:, WIDTH])) / 2
        near = np.hypot(a[..., X] - b[:, X], a[..., Z] - b[:, Z]) <= reach_m
        on_ground.append(np.argwhere(near & ~dont_care[:, None]) + np.array([first_label, first_detection]))
        first_label, first_detection = first_label + len(a), first_detection + len(b)

    rows, columns = np.concatenate(on_ground).T
    bev, in_3d = _ious(labels.rows[rows], detections.rows[columns])
    pairs = {"3d": _Pairs(rows, columns, in_3d), "bev": _Pairs(rows, columns, bev)}
    return pairs | {"2d": _Pairs(*map(np.concatenate, zip(*in_image, strict=True)))}, np.concatenate(shares)


def _image_areas(rows: np.ndarray) -> np.ndarray:
    return (rows[..., RIGHT] - rows[..., LEFT]) * (rows[..., BOTTOM] - rows[..., TOP])


def _ious(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Row by row: seen from above, and in 3D."""
    footprints = (shapely.polygons(corners(rows)[:, :4, ::2]) for rows in (a, b))
    # Snapping to a fine grid keeps the overlay robust where edges almost coincide.
    area = shapely.area(shapely.intersection(*footprints, grid_size=1e-9))
    height = np.minimum(a[:, Y], b[:, Y]) - np.maximum(a[:, Y] - a[:, HEIGHT], b[:, Y] - b[:, HEIGHT])  # y is down
    volume, area_a, area_b = area * height.clip(0), a[:, LENGTH] * a[:, WIDTH], b[:, LENGTH] * b[:, WIDTH]
    return area / (area_a + area_b - area), volume / (area_a * a[:, HEIGHT] + area_b * b[:, HEIGHT] - volume)


def _roles(detections: KittiObjects, labels: KittiObjects, name: str, difficulty: Difficulty) -> _Roles:
    is_clear = (
        (labels.rows[:, BOTTOM] - labels.rows[:, TOP] > difficulty.min_height_px)
        & (labels.rows[:, OCCLUSION] <= difficulty.max_occlusion)
        & (labels.rows[:, TRUNCATION] <= difficulty.max_truncation)
    )
    is_small = detections.rows[:, BOTTOM] - detections.rows[:, TOP] < difficulty.min_height_px
    is_label, is_detection = labels.names == name, detections.names == name
    # The benchmark lets a small detection of any class take a label.
    takes_part = is_label | (labels.names == _LOOK_ALIKES.get(name))
    return _Roles(takes_part, is_label & is_clear, is_detection | is_small, is_detection & ~is_small)


def _average_precision(
    found: np.ndarray, truth: np.ndarray, pairs: _Pairs, min_iou: float, roles: _Roles, excused: np.ndarray
) -> tuple[float | None, float | None]:
    """AP and orientation similarity. Labels choose their detections in the order of their files."""
    if not roles.label_counts.any():
        return None, None
    take_part = roles.label_takes_part[pairs.labels] & roles.detection_takes_part[pairs.detections]
    labels, detections, overlaps = (column[take_part & (pairs.overlaps > min_iou)] for column in pairs)
    scores, counts = found[detections, SCORE], roles.detection_counts[detections]
    is_hit = counts & roles.label_counts[labels]

    # The thresholds come from a matching by score; the precision at each from a matching by overlap.
    order = np.lexsort((-scores, labels))
    taken = match_greedily(labels[order], detections[order], np.ones((len(order), 1), bool))[:, 0]
    thresholds = _thresholds(scores[order][taken & is_hit[order]], int(roles.label_counts.sum()))
    order = np.lexsort((np.where(counts, -overlaps, 0), labels))
    labels, detections, is_hit = labels[order], detections[order], is_hit[order]
    taken = match_greedily(labels, detections, scores[order, None] >= thresholds)

    may_be_false = roles.detection_counts & ~excused
    ranked = np.sort(found[may_be_false, SCORE])
    false = len(ranked) - np.searchsorted(ranked, thresholds) - taken[may_be_false[detections]].sum(axis=0)
    hits = taken[is_hit].sum(axis=0)
    similarity = (1 + np.cos(truth[labels, ALPHA] - found[detections, ALPHA]))[is_hit] / 2 @ taken[is_hit]
    curves = np.array([hits, similarity]) / (hits + false).clip(1)
    ap, aos = np.maximum.accumulate(curves[:, ::-1], axis=1)[:, :-1].sum(axis=1) / RECALL_POINTS  # without recall 0
    return float(ap), float(aos)


def _thresholds(scores: np.ndarray, labels: int) -> np.ndarray:
    """For each recall 0, 1/40, 2/40 ..., the score of the next hit that comes nearest to it."""
    thresholds, wanted = [], 0.0
    for hits, score in enumerate(np.sort(scores)[::-1].tolist(), start=1):
        if hits == len(scores) or (hits + 1) / labels - wanted >= wanted - hits / labels:
            thresholds.append(score)
            wanted += 1 / RECALL_POINTS
    return np.array(thresholds)
