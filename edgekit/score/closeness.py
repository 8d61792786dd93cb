"""How near a model of reduced precision stays to FP32. Calibration and `accept` judge by these same measures."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from edgekit_export.reference import Array
from edgekit_runtime import Box

MAX_NOISE = 0.05  # of a raw output: the root mean square error, as a share of the output's standard deviation
MAX_WRONG_SHARE = 0.01  # of an output of integers
MAX_SCORE_LOSS = 0.01  # of the FP32 model's score against labels
MAX_CLOUD_GAP_M = 0.03  # the mean over the completed points
SURE_MARGIN = 0.1  # a box whose score is this far over the cut must be on both sides
SAME_OBJECT_M = 1.0  # boxes are measured against each other if their centres are this near
MAX_LOST_SHARE = 0.02
# Means over a class's sure boxes. Yaw is modulo 180 degrees: where the direction is unsure, any rounding turns it.
MAX_DRIFT = {"center_m": 0.05, "size_m": 0.05, "yaw_rad": 0.05, "score": 0.03}
FEW_BOXES = 10  # a class with fewer is judged as if the rest were exact, so that no one box decides


@dataclass(frozen=True)
class Measure:
    name: str
    value: float
    limit: float

    @property
    def share(self) -> float:
        return self.value / self.limit

    def __str__(self) -> str:
        return f"{self.name} is {self.value:.2g} ({self.limit:g} allowed)"


@dataclass
class OutputNoise:
    error: float = 0.0  # summed over the elements: squares, or for integers the count that differ
    spread: float = 0.0
    exact: bool = False

    def add(self, actual: Array, expected: Array) -> None:
        self.exact = expected.dtype.kind != "f"
        if actual.shape != expected.shape:
            self.error = math.inf
        elif self.exact:
            self.error, self.spread = self.error + int((actual != expected).sum()), self.spread + expected.size
        elif (finite := np.isfinite(expected)).any():
            wanted = expected[finite].astype(np.float64)
            self.error += float(np.nan_to_num(np.square(actual[finite] - wanted).sum(), nan=math.inf, posinf=math.inf))
            self.spread += float(wanted.var() or np.square(wanted).mean()) * wanted.size

    def measure(self, output: str) -> Measure:
        share = self.error / self.spread if self.spread else math.inf if self.error else 0.0
        if self.exact:
            return Measure(f"the share of '{output}' that differs", share, MAX_WRONG_SHARE)
        return Measure(f"the relative noise in '{output}'", math.sqrt(share), MAX_NOISE)


@dataclass
class ClassDrift:
    sure: int = 0  # boxes of either side
    lost: int = 0  # of them, without a counterpart
    sums: dict[str, float] = field(default_factory=lambda: dict.fromkeys(MAX_DRIFT, 0.0))

    def add(self, box: Box, others: Sequence[Box]) -> None:
        self.sure += 1
        twin = min(others, key=lambda other: math.dist(box.center, other.center), default=None)
        if twin is None or math.dist(box.center, twin.center) > SAME_OBJECT_M:
            self.lost += 1
            return
        self.sums["center_m"] += math.dist(box.center, twin.center)
        self.sums["size_m"] += math.dist(box.size, twin.size)
        self.sums["yaw_rad"] += abs(math.remainder(box.yaw - twin.yaw, math.pi))
        self.sums["score"] += abs(box.score - twin.score)

    def measures(self, label: str) -> Iterator[Measure]:
        for name, total in self.sums.items():
            mean = total / max(self.sure - self.lost, FEW_BOXES)
            yield Measure(f"the mean {name} gap of '{label}'", mean, MAX_DRIFT[name])
        # One is excused: a suppression may tip either way.
        yield Measure(f"the share of '{label}' boxes lost", max(self.lost - 1, 0) / self.sure, MAX_LOST_SHARE)


@dataclass
class Closeness:
    outputs: dict[str, OutputNoise] = field(default_factory=dict)
    classes: dict[str, ClassDrift] = field(default_factory=dict)
    cloud_gaps_m: list[float] = field(default_factory=list)

    def add_outputs(self, actual: Mapping[str, Array], expected: Mapping[str, Array]) -> None:
        for name, wanted in expected.items():
            self.outputs.setdefault(name, OutputNoise()).add(np.asarray(actual[name]), np.asarray(wanted))

    def add_boxes(self, actual: Sequence[Box], expected: Sequence[Box], min_score: float, max_boxes: int) -> None:
        """Of one group of classes."""
        full = [min(box.score for box in side) for side in (actual, expected) if len(side) >= max_boxes]
        sure_score = max([min_score, *full]) + SURE_MARGIN
        for side, other in ((expected, actual), (actual, expected)):
            for box in side:
                if box.score >= sure_score:
                    alike = [candidate for candidate in other if candidate.label == box.label]
                    self.classes.setdefault(box.label, ClassDrift()).add(box, alike)

    def add_cloud(self, actual: Array, expected: Array) -> None:
        """Point for point."""
        gaps_m = np.linalg.norm(actual - expected, axis=-1) if actual.shape == expected.shape else [math.inf]
        self.cloud_gaps_m.append(float(np.nan_to_num(np.mean(gaps_m), nan=math.inf, posinf=math.inf)))

    def measures(self) -> list[Measure]:
        return [*self.of_outputs(), *self.of_boxes(), *self.of_clouds()]

    def of_outputs(self) -> list[Measure]:
        return [noise.measure(name) for name, noise in self.outputs.items()]

    def of_boxes(self) -> list[Measure]:
        return [measure for label, drift in self.classes.items() for measure in drift.measures(label)]

    def of_clouds(self) -> list[Measure]:
        name = "the mean gap of the completed points in metres"
        return [Measure(name, float(np.mean(self.cloud_gaps_m)), MAX_CLOUD_GAP_M)] if self.cloud_gaps_m else []


def rows_at_shared_cells(actual: Mapping[str, Array], expected: Mapping[str, Array], boxes: str) -> tuple[Array, Array]:
    """Each side's regression output `boxes`, at the cells that both chose. Rounding reorders the candidates."""
    cells = boxes.replace("boxes_", "cells_")
    _, ours, theirs = np.intersect1d(actual[cells], expected[cells], return_indices=True)
    return actual[boxes][ours], expected[boxes][theirs]


def worst(measures: Sequence[Measure]) -> Measure | None:
    return max(measures, key=lambda measure: measure.share, default=None)
