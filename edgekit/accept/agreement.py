"""Whether the compiled model gives "the same boxes" as its reference.

Rounding can tip a decision that was nearly a tie. A box that only one side has is excused, and counted, if such a
decision explains it.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from edgekit.score.closeness import SAME_OBJECT_M, Closeness
from edgekit.score.detection import birds_eye_iou
from edgekit_export.reference import Array, relative_error
from edgekit_runtime import Box

TOLERANCE = 1e-3  # of raw outputs, scores and overlaps
BOX_TOLERANCE_M = 0.01


@dataclass(frozen=True)
class Decisions:
    """How one group's boxes were chosen."""

    min_score: float  # the threshold, or the score of the last candidate that there was room for
    max_iou: float
    max_boxes: int
    peak_reach_m: float  # boxes this near may come from neighbouring cells, of which only the best is a candidate
    contenders: Callable[[], Sequence[Box]]  # all boxes that the reference could have chosen; costly
    circle_m2: float = 0.0  # if positive, centres within this squared distance suppress, in place of overlap

    def suppresses(self, first: Box, second: Box) -> bool:
        if self.circle_m2:
            return _distance_m(first, second) ** 2 <= self.circle_m2
        return _iou(first, second) > self.max_iou

    def is_borderline(self, first: Box, second: Box) -> bool:
        if self.circle_m2:
            return abs(_distance_m(first, second) - math.sqrt(self.circle_m2)) <= TOLERANCE
        return (iou := _iou(first, second)) > 0 and abs(iou - self.max_iou) <= TOLERANCE


@dataclass
class ClassAgreement:
    """The gaps are the largest between a box and the reference's box of the same object."""

    matched: int = 0
    differing: int = 0
    center_m: float = 0.0
    size_m: float = 0.0
    yaw_rad: float = 0.0
    score: float = 0.0

    def measure(self, box: Box, wanted: Box) -> None:
        self.center_m = max(self.center_m, math.dist(box.center, wanted.center))
        self.size_m = max(self.size_m, math.dist(box.size, wanted.size))
        self.yaw_rad = max(self.yaw_rad, abs(math.remainder(box.yaw - wanted.yaw, math.tau)))
        self.score = max(self.score, abs(box.score - wanted.score))


@dataclass
class Agreement:
    frames: int = 0
    output_errors: dict[str, float] = field(default_factory=dict)  # the largest, by relative_error
    boxes_matched: int = 0
    boxes_excused: int = 0
    boxes_differing: int = 0
    largest_gap_m: float = 0.0  # among the matched
    first_differing_frame: int | None = None
    classes: dict[str, ClassAgreement] = field(default_factory=dict)
    closeness: Closeness | None = None  # at reduced precision, where no box is the same, it takes the boxes' place

    @classmethod
    def at(cls, precision: str) -> "Agreement":
        return cls(closeness=None if precision == "fp32" else Closeness())

    def facts(self) -> dict[str, Any]:
        """The report's entry."""
        return asdict(self) | {"closeness": self.closeness and [asdict(item) for item in self.closeness.measures()]}

    def add_outputs(self, actual: Mapping[str, Array], expected: Mapping[str, Array]) -> None:
        self.frames += 1
        self.add_errors(actual, expected)

    def add_errors(self, actual: Mapping[str, Array], expected: Mapping[str, Array]) -> None:
        if self.closeness:
            self.closeness.add_outputs(actual, expected)
        for name, wanted in expected.items():
            error = float(relative_error(actual[name], wanted).max(initial=0))
            self.output_errors[name] = max(error, self.output_errors.get(name, 0.0))

    def add_boxes(self, frame: int, actual: Sequence[Box], expected: Sequence[Box], decisions: Decisions) -> None:
        if self.closeness:
            self.closeness.add_boxes(actual, expected, decisions.min_score, decisions.max_boxes)
            return
        gaps_m = _gaps_m(actual, expected)
        extra, missing = [], dict(enumerate(expected))
        for box, row in zip(actual, gaps_m, strict=True):
            if row.min(initial=math.inf) <= BOX_TOLERANCE_M:
                twin = int(row.argmin())
                self.largest_gap_m = max(self.largest_gap_m, float(row[twin]))
                self.boxes_matched += 1
                gaps_m[:, twin] = math.inf
                self._of_class(box).matched += 1
                self._of_class(box).measure(box, missing.pop(twin))
            else:
                extra.append(box)
        lone = extra, list(missing.values())
        excused = _excused(lone, (actual, expected), decisions)
        self.boxes_excused += sum(map(len, excused))
        wrong, lacking = ([box for box in lone[side] if box not in excused[side]] for side in (0, 1))
        self._add_differing(frame, wrong, lacking)

    def _add_differing(self, frame: int, actual: Sequence[Box], expected: Sequence[Box]) -> None:
        for box in (*actual, *expected):
            self._of_class(box).differing += 1
            self.boxes_differing += 1
            if self.first_differing_frame is None:
                self.first_differing_frame = frame
        for box in actual:
            alike = [other for other in expected if other.label == box.label]
            nearest = min(alike, key=functools.partial(_distance_m, box), default=None)
            if nearest and _distance_m(box, nearest) <= SAME_OBJECT_M:
                self._of_class(box).measure(box, nearest)

    def _of_class(self, box: Box) -> ClassAgreement:
        return self.classes.setdefault(box.label, ClassAgreement())


def _gaps_m(rows: Sequence[Box], columns: Sequence[Box]) -> Array:
    """For each pair, the most that centre, size, front end or a second's travel differ.

    Infinite unless class and score agree.
    """

    def vectors(boxes: Sequence[Box]) -> Array:
        fronts = ((math.cos(box.yaw) * box.size[0] / 2, math.sin(box.yaw) * box.size[0] / 2, 0) for box in boxes)
        parts = [(box.center, box.size, front, (*box.velocity, 0)) for box, front in zip(boxes, fronts, strict=True)]
        values = np.reshape(parts, (-1, 4, 3))
        values[:, 3] = np.nan_to_num(values[:, 3])  # a head without velocity gives NaN
        return values

    gaps_m = np.full((len(rows), len(columns)), math.inf)
    scores, labels = np.array([box.score for box in columns]), np.array([box.label for box in columns], str)
    others = vectors(columns)
    for gaps, box, own in zip(gaps_m, rows, vectors(rows), strict=True):
        alike = (np.abs(scores - box.score) <= TOLERANCE) & (labels == box.label)
        gaps[alike] = np.linalg.norm(others[alike] - own, axis=2).max(axis=1)
    return gaps_m


def _excused(
    lone: tuple[list[Box], list[Box]], kept: Sequence[Sequence[Box]], decisions: Decisions
) -> tuple[list[Box], list[Box]]:
    """All pairs are (compiled, reference): the boxes without a twin, and all boxes."""
    extra, missing = lone
    if extra:
        # A box that the reference could never have given is wrong, however near a decision its score is.
        nearest_m = _gaps_m(extra, decisions.contenders()).min(axis=1, initial=math.inf)
        extra = [box for box, gap_m in zip(extra, nearest_m, strict=True) if gap_m <= BOX_TOLERANCE_M]
    sides = extra, missing
    excused: tuple[list[Box], list[Box]] = [], []
    both = [(side, box) for side, boxes in enumerate(sides) for box in boxes]
    for side, box in sorted(both, key=lambda pair: -pair[1].score):  # best first, as suppression goes
        other = 1 - side
        if _near_decision(box, kept[other], sides[other], decisions) or any(
            decisions.suppresses(box, suppressor) for suppressor in excused[other]
        ):
            excused[side].append(box)
    return excused


def _near_decision(box: Box, others: Sequence[Box], lone_others: Sequence[Box], decisions: Decisions) -> bool:
    """Whether the other side, which kept `others`, may have left the box out by a hair."""
    is_full = len(others) >= decisions.max_boxes
    cut = min(other.score for other in others) if is_full else decisions.min_score
    rivals = (other for other in lone_others if abs(other.score - box.score) <= TOLERANCE)
    stronger = (other for other in others if other.score >= box.score - TOLERANCE)
    return (
        box.score <= cut + TOLERANCE
        or any(
            decisions.suppresses(box, rival) or _distance_m(box, rival) <= decisions.peak_reach_m for rival in rivals
        )
        or any(decisions.is_borderline(box, other) for other in stronger)
    )


def _distance_m(first: Box, second: Box) -> float:
    return math.dist(first.center[:2], second.center[:2])


def _iou(first: Box, second: Box) -> float:
    reach_m = (math.hypot(*first.size[:2]) + math.hypot(*second.size[:2])) / 2
    return birds_eye_iou(first, second) if _distance_m(first, second) < reach_m else 0.0
