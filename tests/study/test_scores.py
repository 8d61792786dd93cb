import numpy as np
import pytest
from scipy import stats

from edgekit.io import FrameLabels
from edgekit.study.scores import Score, difference, mean_ap, score_drives
from edgekit_runtime import Box


def box(label, x):
    return Box(label, 0.9, (x, 0.0, 0.0), (4.0, 2.0, 1.5), 0.0, (0.0, 0.0))


def test_map_is_over_the_detectors_classes_that_have_labels_in_range():
    truth = [FrameLabels((box("car", 10), box("pedestrian", 20), box("cyclist", 45)), (box("truck", 30),))]
    found = [[box("car", 10)]]
    assert mean_ap(found, truth, ["car", "tram"]) == pytest.approx(100)
    assert mean_ap(found, truth, ["Car", "pedestrian", "cyclist"]) == pytest.approx(50)
    assert mean_ap(found, truth, ["car", "pedestrian", "truck"]) == pytest.approx(100 / 3)
    assert mean_ap(found, truth, ["cyclist"]) is None
    assert mean_ap(found, truth, ["tram"]) is None


def test_the_margin_of_a_mean_is_that_of_a_paired_t_test():
    def score(values):
        return Score(values.mean(), [np.delete(values, at).mean() for at in range(len(values))])

    first, second = np.random.default_rng(0).normal(60, 5, (2, 8))
    low, high = stats.ttest_rel(first, second).confidence_interval()
    expected = {"map_change": (low + high) / 2, "map_margin": (high - low) / 2}
    assert difference(score(first), score(second)) == pytest.approx(expected)


def test_whole_drives_are_left_out_and_one_drive_gives_no_margin():
    truth, found = [FrameLabels((box("car", 10),))] * 4, [[box("car", 10)]] * 2 + [[]] * 2
    assert score_drives(found, truth, [0, 0, 1, 1], ["car"]).without_each_group == pytest.approx([0, 100])
    assert len(score_drives(found * 6, truth * 6, range(24), ["car"]).without_each_group) == 10
    alone = score_drives(found, truth, [0] * 4, ["car"])
    assert difference(alone, alone) == {"map_change": 0, "map_margin": None}
