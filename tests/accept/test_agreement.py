from dataclasses import replace

import numpy as np
import pytest

from edgekit import Box
from edgekit.accept.agreement import Agreement, Decisions


def car(x, score):
    """Two of them d apart overlap by (4 - d) / (4 + d), which is 0.2 at 8/3."""
    return Box("car", score, (x, 0, 0), (4, 2, 1.5), 0.0, (0, 0))


def compare(actual, expected, contenders=None, max_boxes=100):
    """Gives the matched, excused and differing counts."""
    decisions = Decisions(0.1, 0.2, max_boxes, 0.0, lambda: [*actual, *expected] if contenders is None else contenders)
    agreement = Agreement()
    agreement.add_boxes(7, actual, expected, decisions)
    assert agreement.first_differing_frame == (7 if agreement.boxes_differing else None)
    return agreement.boxes_matched, agreement.boxes_excused, agreement.boxes_differing


def test_boxes_within_a_centimetre_match_in_any_order():
    assert compare([car(0.009, 0.9), car(10, 0.5)], [car(10, 0.5005), car(0, 0.9)]) == (2, 0, 0)
    assert compare([], []) == (0, 0, 0)


@pytest.mark.parametrize(
    "change",
    [
        {"center": (0.011, 0, 0)},
        {"size": (4, 2.011, 1.5)},
        {"yaw": np.pi},
        {"velocity": (0.1, 0)},
        {"score": 0.902},
        {"label": "cyclist"},
    ],
    ids=str,
)
def test_a_changed_box_is_not_mistaken_for_a_tie(change):
    box = car(0, 0.9)
    assert compare([replace(box, **change)], [box], contenders=[box]) == (0, 0, 2)


def test_a_missing_or_doubled_box_differs():
    assert compare([], [car(0, 0.9)]) == (0, 0, 1)
    assert compare([car(0, 0.9), car(0, 0.9)], [car(0, 0.9)]) == (1, 0, 1)


def test_the_score_threshold():
    assert compare([car(0, 0.1005)], []) == compare([], [car(0, 0.1005)]) == (0, 1, 0)
    assert compare([car(0, 0.102)], []) == (0, 0, 1)


def test_the_last_place_in_a_full_list():
    assert compare([car(0, 0.5)], [car(10, 0.5004)], max_boxes=1) == (0, 2, 0)
    assert compare([car(0, 0.5)], [car(10, 0.6)], max_boxes=1) == (0, 1, 1)


def test_a_tie_between_overlapping_boxes():
    assert compare([car(0, 0.9)], [car(1, 0.9004)]) == (0, 2, 0)
    assert compare([car(0, 0.8)], [car(1, 0.9)]) == (0, 0, 2)


def test_an_overlap_on_the_limit_and_the_boxes_that_it_decides():
    best, tipped, hidden, freed = car(0, 0.9), car(8 / 3, 0.8), car(4.5, 0.7), car(6.5, 0.6)
    assert compare([best, tipped, freed], [best, hidden]) == (1, 3, 0)
    assert compare([best, car(2.5, 0.8)], [best]) == (1, 0, 1)


def test_raw_outputs_keep_their_largest_error():
    agreement = Agreement()
    for error in (0.25, 0.125):
        agreement.add_outputs({"y": np.array([0.5 + error]), "z": np.zeros(0)}, {"y": [0.5], "z": np.zeros(0)})
    assert (agreement.frames, agreement.output_errors) == (2, {"y": 0.25, "z": 0})


@pytest.mark.parametrize(("distance_m", "counts"), [(5.0005, (1, 1, 0)), (5.1, (1, 0, 1))])
def test_a_box_on_the_edge_of_a_suppression_circle_is_excused(distance_m, counts):
    boxes, agreement = [car(0, 0.9), car(distance_m, 0.5)], Agreement()
    agreement.add_boxes(0, boxes[:1], boxes, Decisions(0.1, 0.2, 100, 0.0, lambda: boxes, circle_m2=25.0))
    assert (agreement.boxes_matched, agreement.boxes_excused, agreement.boxes_differing) == counts
