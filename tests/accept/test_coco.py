"""Against values worked out by hand. COCO reads the precision at 101 recalls, 0, 0.01 ... 1."""

import pytest

from edgekit.accept.coco import coco_scores
from edgekit_runtime import EventBox

CLASSES = ["car", "pedestrian"]


def box(x, score=1.0, label="car", width=100):
    return EventBox(label, score, (x, 0, width, 50))


def test_a_false_box_between_two_true_ones():
    scores = coco_scores([[box(0, 0.9), box(500, 0.8)], [box(0, 0.7)]], [[box(0)], [box(0)]], CLASSES)
    assert [scores["map"], scores["ap50"]] == pytest.approx([(51 + 50 * 2 / 3) / 101] * 2)
    assert scores["classes"]["pedestrian"] == {"map": None, "ap50": None, "ap75": None, "labels": 0}


def test_an_overlap_of_0_62_passes_three_thresholds_of_ten():
    scores = coco_scores([[box(0, width=62)]], [[box(0)]], CLASSES)
    assert [scores[name] for name in ("map", "ap50", "ap75")] == pytest.approx([0.3, 1, 0])


def test_classes_weigh_the_same_and_do_not_match_each_other():
    truths = [[box(0), box(200), box(400, label="pedestrian"), box(600, label="tram")]]
    scores = coco_scores([[box(0), box(200), box(400, 0.5), box(600, label="tram")]], truths, CLASSES)
    assert [row["map"] for row in scores["classes"].values()] == pytest.approx([1, 0])
    assert (scores["map"], scores["labels"]) == (pytest.approx(0.5), 3)


def test_a_second_box_on_a_label_and_a_box_in_an_empty_image_are_false():
    detections = [[box(0, 0.9), box(1, 0.8), box(200, 0.6)], [box(0, 0.7)]]
    assert coco_scores(detections, [[box(0), box(200)], []], CLASSES)["ap50"] == pytest.approx((51 + 50 / 2) / 101)


def test_an_ignored_box_excuses_a_match_but_not_whatever_lies_inside_it():
    truths, ignored = [[box(0)]], [[box(200), box(400)]]
    assert coco_scores([[box(200, 0.9), box(0, 0.5)]], truths, CLASSES)["map"] == pytest.approx(0.5)
    assert coco_scores([[box(200, 0.9), box(0, 0.5)]], truths, CLASSES, ignored)["map"] == pytest.approx(1)
    assert coco_scores([[box(200, 0.9, width=9), box(0, 0.5)]], truths, CLASSES, ignored)["map"] == pytest.approx(0.5)


def test_nothing_found_scores_zero_and_nothing_to_find_has_no_score():
    assert coco_scores([[]], [[box(0)]], CLASSES)["map"] == 0
    assert coco_scores([[box(0)]], [[]], CLASSES)["map"] is None
    assert coco_scores([], [], CLASSES)["map"] is None
