"""The nuScenes detection score: mAP by centre distance, five errors of the matches, and NDS."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgekit.io import frame_labels
from edgekit.io.frame_labels import FrameLabels, NuScenesSample, class_name
from edgekit_runtime import EdgekitError
from edgekit_runtime.errors import unknown_name

from .detection import count_points
from .matching import match_greedily, mean_of_known
from .nuscenes_format import CLASSES, CYCLES, MAX_BOXES, attributes_of, best_boxes, to_global, with_nuscenes_names
from .results import Boxes, BoxTable, labelled_frames, note_other_classes

DISTANCES_M = (0.5, 1.0, 2.0, 4.0)
ERRORS = ("translation_m", "scale", "orientation_rad", "velocity_mps", "attribute")

_ERROR_DISTANCE = DISTANCES_M.index(2.0)
_RANGES_M = {**dict.fromkeys(("pedestrian", "cyclist", *CYCLES), 40.0), "traffic_cone": 30.0, "barrier": 30.0}
_OTHER_RANGE_M = 50.0
_UNDEFINED = {"traffic_cone": ERRORS[2:], "barrier": ERRORS[3:]}
_RECALLS = np.linspace(0, 1, 101)
_FIRST_RECALL = 11  # those up to 10% do not count
_MIN_PRECISION = 0.1
_AP_WEIGHT = 5


@dataclass(frozen=True)
class ClassScore:
    labels: int  # that had to be found
    ap: float  # the mean of ap_by_distance
    ap_by_distance: dict[float, float]
    errors: dict[str, float | None]  # by the names in ERRORS; None where the class or the labels have no such thing


@dataclass(frozen=True)
class NuScenesScore:
    """dataclasses.asdict gives valid JSON."""

    mean_ap: float
    nds: float
    errors: dict[str, float | None]  # the means over the classes
    classes: dict[str, ClassScore]
    frames: int
    official: bool  # nuScenes' own labels and all ten classes
    notes: list[str]  # what was left out


class _Frame(NamedTuple):
    """What the rules leave of a frame."""

    found: BoxTable
    truth: BoxTable
    attributes: np.ndarray  # of the truth
    excused: np.ndarray  # the detections that are no mistake if they match nothing


class _Matches(NamedTuple):
    """Of one frame or of all. The first four have a row for each detection."""

    kinds: np.ndarray  # indices into the classes
    scores: np.ndarray
    hits: np.ndarray  # a column for each distance
    excused: np.ndarray
    errors: np.ndarray  # a row for each hit at 2 m, in the same order
    label_kinds: np.ndarray
    label_has_velocity: np.ndarray


def without_unseen(labels: FrameLabels, points: np.ndarray) -> FrameLabels:
    """Drops the boxes that hold no point, as nuScenes does. Its own labels come with their counts."""
    boxes, ignored = ([box for box in group if count_points(box, points)] for group in (labels.boxes, labels.ignored))
    return dataclasses.replace(labels, boxes=tuple(boxes), ignored=tuple(ignored))


def score_nuscenes(
    results: Iterable[Boxes], labels: Iterable[FrameLabels], classes: Sequence[str] | None = None
) -> NuScenesScore:
    """For each frame, the boxes detected in it and its labels, both in the frame of its scan.

    On nuScenes' labels the classes are by default its ten. On others they are car, pedestrian, cyclist and whatever
    else was detected, as far as they have labels in range.
    """
    frames = labelled_frames(results, labels)
    is_own = all(isinstance(truth.original, NuScenesSample) for _, truth in frames)
    if is_own:
        frames = [(with_nuscenes_names(found), truth) for found, truth in frames]
    names = _own_classes(classes) if is_own else _other_classes(frames, classes)
    prepare = _own_frame if is_own else _other_frame
    parts = [_match(prepare(found, truth, names), names) for found, truth in frames]
    matches = _Matches(*map(np.concatenate, zip(*parts, strict=True)))
    scores = {
        name: _score_class(matches, kind, name, is_own)
        for kind, name in enumerate(names)
        if is_own or kind in matches.label_kinds
    }
    if not scores:
        raise EdgekitError(f"no label in range is of the classes {', '.join(names)}")

    errors = {name: mean_of_known([score.errors[name] for score in scores.values()]) for name in ERRORS}
    mean_ap = float(np.mean([score.ap for score in scores.values()]))
    merits = [max(1 - error, 0.0) for error in errors.values() if error is not None]
    nds = (_AP_WEIGHT * mean_ap + sum(merits)) / (_AP_WEIGHT + len(merits))
    notes = note_other_classes((found for found, _ in frames), scores)
    if crowded := sum(len(found) > MAX_BOXES for found, _ in frames):
        notes.append(f"{crowded:,} frames have over {MAX_BOXES} boxes, of which the best count")
    if unmeasured := [name.split("_")[0] for name, error in errors.items() if error is None]:
        notes.append(f"the labels give no {' or '.join(unmeasured)} error, so NDS weighs the other {len(merits)}")
    return NuScenesScore(mean_ap, nds, errors, scores, len(frames), is_own and len(names) == len(CLASSES), notes)


def _own_classes(chosen: Sequence[str] | None) -> list[str]:
    names = ["bicycle" if name == "cyclist" else name for name in map(class_name, chosen or CLASSES)]
    for name in names:
        if name not in CLASSES:
            raise EdgekitError(unknown_name("nuScenes class", name, CLASSES))
    return list(dict.fromkeys(names))


def _other_classes(frames: list[tuple[BoxTable, FrameLabels]], chosen: Sequence[str] | None) -> list[str]:
    labelled = {class_name(box.label) for _, truth in frames for box in (*truth.boxes, *truth.ignored)}
    if not chosen:
        detected = set[str]().union(*(found.names.tolist() for found, _ in frames))
        return list(dict.fromkeys([*frame_labels.CLASSES, *sorted(labelled & detected)]))
    names = list(dict.fromkeys(map(class_name, chosen)))
    for name in names:
        if name not in (known := labelled.union(frame_labels.CLASSES)):
            raise EdgekitError(unknown_name("class", name, known))
    return names


def _in_range(boxes: BoxTable, classes: Sequence[str], ego_xy: np.ndarray) -> np.ndarray:
    """Another class has the place -1, and so no range at all."""
    ranges_m = np.array([*(_RANGES_M.get(name, _OTHER_RANGE_M) for name in classes), 0.0])
    return np.hypot(*(boxes.centers[:, :2] - ego_xy).T) < ranges_m[boxes.places_in(classes)]


def _own_frame(found: BoxTable, labels: FrameLabels, classes: Sequence[str]) -> _Frame:
    sample = labels.original
    assert isinstance(sample, NuScenesSample)

    def counts(boxes: BoxTable) -> np.ndarray:
        keep = _in_range(boxes, classes, sample.key_frame.ego_xy)
        for pose, size in sample.racks:
            inside = (np.abs((boxes.centers - pose[:3, 3]) @ pose[:3, :3]) <= np.divide(size, 2)).all(axis=1)
            keep[inside] &= boxes[inside].places_in(CYCLES) < 0
        return keep

    found, truth = to_global(best_boxes(found, CLASSES), sample.key_frame.pose), BoxTable.of(sample.boxes)
    found, wanted = found[counts(found)], counts(truth)
    return _Frame(found, truth[wanted], np.array(sample.attributes, object)[wanted], np.zeros(len(found), bool))


def _other_frame(found: BoxTable, labels: FrameLabels, classes: Sequence[str]) -> _Frame:
    """Unlike nuScenes' own, these labels may cover only a part of the scan."""
    found, truth = best_boxes(found, classes), BoxTable.of([*labels.boxes, *labels.ignored])
    found, truth = (boxes[_in_range(boxes, classes, np.zeros(2))] for boxes in (found, truth))
    region = dataclasses.replace(labels, ignored=tuple(box for box in labels.ignored if box.label not in classes))
    truth = truth[region.covers(truth.centers)]
    excused = ~region.covers(found.centers) | region.ignores(found.centers)
    return _Frame(found, truth, np.full(len(truth), "", object), excused)


def _match(frame: _Frame, classes: Sequence[str]) -> _Matches:
    """Best score first, each detection takes the nearest free label. Of equal scores, the later goes first."""
    found, truth = frame.found, frame.truth
    kinds, label_kinds = found.places_in(classes), truth.places_in(classes)
    rows, columns = np.nonzero(kinds[:, None] == label_kinds)
    distances_m = np.hypot(*(found.centers[rows, :2] - truth.centers[columns, :2]).T)
    near = np.flatnonzero(distances_m < DISTANCES_M[-1])
    near = near[np.lexsort((distances_m[near], -rows[near], -found.scores[rows[near]]))]
    rows, columns = rows[near], columns[near]
    taken = match_greedily(rows, columns, distances_m[near, None] < DISTANCES_M)
    partners = np.full((len(found), len(DISTANCES_M)), -1)
    pairs, distances = np.nonzero(taken)
    partners[rows[pairs], distances] = columns[pairs]

    hit = partners[:, _ERROR_DISTANCE] >= 0
    partner = partners[hit, _ERROR_DISTANCE]
    errors = _errors(found[hit], truth[partner], frame.attributes[partner])
    has_velocity = np.isfinite(truth.velocities[:, 0])
    return _Matches(kinds, found.scores.copy(), partners >= 0, frame.excused, errors, label_kinds, has_velocity)


def _errors(found: BoxTable, truth: BoxTable, attributes: np.ndarray) -> np.ndarray:
    """A row for each match, a column for each of ERRORS. NaN where the label does not say."""
    shared = np.minimum(found.sizes, truth.sizes).prod(axis=1)
    periods = np.where(truth.names == "barrier", math.pi, math.tau)  # a barrier has no front
    return np.column_stack(
        [
            np.hypot(*(found.centers - truth.centers).T[:2]),
            1 - shared / (found.sizes.prod(axis=1) + truth.sizes.prod(axis=1) - shared),
            np.abs((truth.yaws - found.yaws + periods / 2) % periods - periods / 2),
            np.hypot(*(found.velocities - truth.velocities).T),
            np.where(attributes == "", math.nan, attributes != np.array(attributes_of(found), object)),
        ]
    )


def _score_class(matches: _Matches, kind: int, name: str, is_own: bool) -> ClassScore:
    labels = int((matches.label_kinds == kind).sum())
    rows = np.flatnonzero(matches.kinds == kind)
    rows = rows[np.argsort(matches.scores[rows], kind="stable")[::-1]]
    aps, errors = {}, dict[str, float | None].fromkeys(ERRORS, 1.0)
    for column, distance_m in enumerate(DISTANCES_M):
        counted = rows[matches.hits[rows, column] | ~matches.excused[rows]]
        hits = matches.hits[counted, column]
        if not hits.any():
            aps[distance_m] = 0.0
            continue
        found = np.cumsum(hits)
        precisions = np.interp(_RECALLS, found / labels, found / np.arange(1, len(hits) + 1), right=0)
        aps[distance_m] = float((precisions[_FIRST_RECALL:] - _MIN_PRECISION).clip(0).mean() / (1 - _MIN_PRECISION))
        if column == _ERROR_DISTANCE:
            scores = matches.scores[counted]
            thresholds = np.interp(_RECALLS, found / labels, scores, right=0)
            table = matches.errors[np.searchsorted(np.flatnonzero(matches.hits[:, column]), counted[hits])]
            errors = {error: _mean_error(table[:, at], scores[hits], thresholds) for at, error in enumerate(ERRORS)}

    undefined = list(_UNDEFINED.get(name, ()))
    if not is_own:
        has_velocity = matches.label_has_velocity[matches.label_kinds == kind].any()
        undefined += ["attribute"] if has_velocity else ["attribute", "velocity_mps"]
    return ClassScore(labels, float(np.mean(list(aps.values()))), aps, errors | dict.fromkeys(undefined))


def _mean_error(errors: np.ndarray, scores: np.ndarray, thresholds: np.ndarray) -> float:
    """At each recall over 10% that is reached, the mean error of the matches so far; then the mean of those."""
    reached = np.trim_zeros(thresholds, "b")[_FIRST_RECALL:]
    if not len(reached) or np.isnan(errors).all():
        return 1.0
    running = np.nancumsum(errors) / np.cumsum(~np.isnan(errors)).clip(1)
    return float(np.interp(reached, scores[::-1], running[::-1]).mean())
