"""mAP in points of 100, and how sure a difference between two runs on the same drives is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from edgekit.io import FrameLabels
from edgekit.io.frame_labels import CLASSES, class_name
from edgekit.score import score_nuscenes
from edgekit.score.results import Boxes
from edgekit_runtime import EdgekitError

MAX_GROUPS = 10  # each costs one more scoring of every run


@dataclass(frozen=True)
class Score:
    mean_ap: float | None
    without_each_group: list[float | None]


def mean_ap(found: Sequence[Boxes], truth: Sequence[FrameLabels], classes: Sequence[str]) -> float | None:
    """Over those of the classes that have labels in range; None if none has."""
    known = {box.label for frame in truth for box in frame.ignored}.union(CLASSES)
    if not (names := [name for name in map(class_name, classes) if name in known]):
        return None
    try:
        score = score_nuscenes(found, truth, names)
    except EdgekitError:  # no label in range
        return None
    aps = [part.ap for part in score.classes.values() if part.labels]
    return 100 * float(np.mean(aps)) if aps else None


def score_drives(
    found: Sequence[Boxes], truth: Sequence[FrameLabels], drives: Sequence[int], classes: Sequence[str]
) -> Score:
    """`drives` numbers each frame's drive from 0. Neighbouring drives share a group."""
    count = max(drives) + 1
    groups = np.array(drives) * min(count, MAX_GROUPS) // count

    def of(chosen: np.ndarray) -> float | None:
        frames = np.flatnonzero(chosen).tolist()
        return mean_ap([found[at] for at in frames], [truth[at] for at in frames], classes)

    return Score(of(groups >= 0), [of(groups != group) for group in np.unique(groups)])


def difference(score: Score, baseline: Score) -> dict[str, float | None]:
    """The change in mAP, and half the width of its 95% interval by a paired jackknife over the groups of drives."""
    if score.mean_ap is None or baseline.mean_ap is None:
        return {"map_change": None, "map_margin": None}
    changes = np.array(score.without_each_group, float) - np.array(baseline.without_each_group, float)
    freedom = len(changes) - 1
    margin = float(stdtrit(freedom, 0.975) * math.sqrt(freedom * changes.var()))
    return {"map_change": score.mean_ap - baseline.mean_ap, "map_margin": None if math.isnan(margin) else margin}
