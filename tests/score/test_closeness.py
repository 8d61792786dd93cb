from dataclasses import replace

import numpy as np
import pytest

from edgekit import Box
from edgekit.accept import gates
from edgekit.score.closeness import Closeness

CARS = [Box("car", 0.8, (6.0 * i, 2.0, -1.0), (4.4, 1.8, 1.5), 0.3, (0.0, 0.0)) for i in range(30)]
PEOPLE = [Box("pedestrian", 0.6, (3.0 * i, 9.0, -1.0), (0.6, 0.6, 1.7), 1.0, (0.0, 0.0)) for i in range(12)]


def judged(people):
    closeness = Closeness()
    closeness.add_boxes([*CARS, *people], [*CARS, *PEOPLE], 0.2, 200)
    return gates.closeness_gate("close_boxes", closeness.of_boxes())


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda box: replace(box, size=tuple(0.95 * side for side in box.size)), "size_m gap of 'pedestrian'"),
        (lambda box: replace(box, center=(*box.center[:2], -0.9)), "center_m gap of 'pedestrian'"),
        (lambda box: replace(box, yaw=1.1), "yaw_rad gap of 'pedestrian'"),
        (lambda box: replace(box, score=0.5), "score gap of 'pedestrian'"),
        (lambda box: replace(box, label="cyclist"), "'pedestrian' boxes lost"),
    ],
)
def test_one_class_that_shrinks_moves_turns_or_fades_fails_by_name(change, named):
    gate = judged(list(map(change, PEOPLE)))
    assert gate.verdict == "fail" and named in gate.message and "'car'" not in gate.message


def test_small_gaps_one_lost_box_and_unsure_boxes_pass():
    moved = [replace(box, center=(box.center[0] + 0.02, *box.center[1:])) for box in PEOPLE[1:]]
    assert judged([*moved, replace(PEOPLE[0], center=(-9.0, 0.0, 0.0), score=0.25)]).verdict == "pass"
    assert gates.closeness_gate("close_boxes", Closeness().of_boxes()).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        (lambda a: a + 0.01, "pass"),
        (lambda a: a + 0.1, "fail"),  # small beside the values, but not beside their spread
        (lambda a: np.where(a == a.max(), np.nan, a), "fail"),
        (lambda a: a[1:], "fail"),
    ],
)
def test_noise_counts_against_an_outputs_spread(change, verdict):
    closeness, expected = Closeness(), np.random.default_rng(0).normal(100, 1, 500)
    closeness.add_outputs({"y": change(expected)}, {"y": expected})
    assert gates.closeness_gate("raw_outputs", closeness.of_outputs()).verdict == verdict
