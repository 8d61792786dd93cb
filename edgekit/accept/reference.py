"""What a LiDAR bundle should give: ONNX Runtime on the bundle's ONNX files, between the host's own C stages."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.detector_config import DetectorConfig
from edgekit.io import Scan
from edgekit.io.motion import core_input
from edgekit_export.reference import Array, reference_session, run_session
from edgekit_runtime import Box, EdgekitError, Sensor
from edgekit_runtime.bundle import checked_file
from edgekit_runtime.formats import MOTION, sensor_as_used, supports
from edgekit_runtime.stages import Candidates, Window

from .agreement import TOLERANCE, Decisions

# Enough for each cell of a 3x3 block around each candidate, and for those just past the cut.
_SPARE_CANDIDATES = 10


def open_sessions(bundle: Path, manifest: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """On one thread: a pool would keep spinning after its work."""
    return {name: reference_session(checked_file(bundle, manifest, manifest["onnx"][name]), 1) for name in names}


class LidarReference:
    def __init__(self, bundle: Path, manifest: dict[str, Any], sensor: Sensor) -> None:
        self.sessions = open_sessions(bundle, manifest, ["trunk", "regression"])
        self.classes, self.stages = manifest["classes"], manifest["stages"]
        self._sensor, self._deskews = sensor, supports(manifest, MOTION)
        self.window = Window(sensor_as_used(manifest, sensor), self.stages["window"])
        detector = DetectorConfig.model_validate(manifest["pipeline"]["detector"])
        from edgekit.compile.front_end import FrontEnd  # TVM takes seconds to load, and only detectors need it

        self._front_end = FrontEnd(detector, self.stages["window"]["max_points"])

    def push(self, scan: Scan, reset: bool) -> None:
        """Every scan that the bundle gets must come here too, so that both have the same history."""
        if reset or scan.pose is None:
            self.window.reset()
        self._cloud = self.window.push(*core_input(scan, self._sensor, self._deskews))

    def detect(self) -> "ReferenceFrame":
        """In the last scan pushed."""
        return ReferenceFrame(self, self.run("trunk", self._front_end(self._cloud)))

    def run(self, network: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """On those of the arrays that the network takes."""
        session = self.sessions[network]
        return run_session(session, {port.name: arrays[port.name] for port in session.get_inputs()})


class ReferenceFrame:
    def __init__(self, reference: LidarReference, trunk: Mapping[str, Array]) -> None:
        self._reference, self._trunk = reference, trunk
        self._heads, self._to_detector = reference.stages["heads"], reference.window.to_detector
        try:
            self._candidates = self._select(self._heads)
            self._boxes = self._decode(self._candidates)
        except EdgekitError:  # not finite, where the bundle's result is: no box can agree
            self._candidates, self._boxes = [], []
        self.boxes = [box for group in self._boxes for box in group]

    def outputs(self, compiled: Mapping[str, Array]) -> dict[str, Array]:
        """The raw outputs, with the regression at the cells that the compiled model chose, so that rows correspond."""
        groups = range(len(self._heads))
        heatmaps = {f"heatmap_{group}": self._trunk[f"heatmap_{group}"] for group in groups}
        return heatmaps | self._regress([compiled[f"cells_{group}"] for group in groups])

    def groups(self, compiled: list[Box]) -> list[tuple[list[Box], list[Box], Decisions]]:
        """For each group of classes: the compiled boxes, the reference's, and the decisions that chose them."""
        groups = []
        for group, head in enumerate(self._heads):
            names = self._reference.classes[head["first_class"] :][: head["classes"]]
            expected = self._boxes[group] if self._boxes else []
            groups.append(([box for box in compiled if box.label in names], expected, self._decisions(group)))
        return groups

    def _decisions(self, group: int) -> Decisions:
        head = self._heads[group]
        min_score = 1 / (1 + np.exp(-head["min_logit"]))
        if self._candidates and len(self._candidates[group].cells) == head["max_candidates"]:
            min_score = self._unsuppressed(group, {})[-1].score
        return Decisions(
            min_score=min_score,
            max_iou=head["max_iou"],
            max_boxes=head["max_boxes"],
            peak_reach_m=3 * head["cell_m"] if head["peaks_only"] else 0.0,
            contenders=lambda: self._contenders(group, max(min_score - TOLERANCE, 1e-9)),
            circle_m2=head.get("circle_m2", 0.0),
        )

    def _contenders(self, group: int, min_score: float) -> list[Box]:
        """The box of each cell over the score, before any suppression."""
        if not self._candidates:
            return []
        most = _SPARE_CANDIDATES * self._heads[group]["max_candidates"]
        logit = np.log(min_score / (1 - min_score))
        changes = {"min_logit": logit, "max_candidates": most, "peaks_only": 0, "best_class_only": 0}
        return self._unsuppressed(group, changes)

    def _unsuppressed(self, group: int, changes: dict[str, Any]) -> list[Box]:
        heads = list(self._heads)
        head = heads[group] | changes | {"circle_m2": 0.0, "limits_center": 0}
        heads[group] = head | {"max_boxes": head["max_candidates"], "max_iou": np.inf}
        return self._decode(self._select(heads))[group]

    def _select(self, heads: list[dict[str, Any]]) -> list[Candidates]:
        return [Candidates(self._trunk[f"heatmap_{group}"], head) for group, head in enumerate(heads)]

    def _regress(self, cells: list[Array]) -> dict[str, Array]:
        chosen = {f"cells_{group}": rows for group, rows in enumerate(cells)}
        return self._reference.run("regression", {**self._trunk, **chosen})

    def _decode(self, candidates: list[Candidates]) -> list[list[Box]]:
        rows = self._regress([group.cells for group in candidates])
        return [
            group.decode(rows[f"boxes_{index}"], self._to_detector, self._reference.classes)
            for index, group in enumerate(candidates)
        ]
