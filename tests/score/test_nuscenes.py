import dataclasses
import json
import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from edgekit.io import FrameLabels, open_recording, read_labels
from edgekit.io.calibration import raw_camera
from edgekit.score import score_nuscenes, without_unseen, write_nuscenes_submission
from edgekit_runtime import Box, EdgekitError
from tests.nuscenes_data import DataSet

CASES = {
    "usual": {},
    "sparse": {"seed": 1, "objects": 8, "clutter": 3},
    "crowded": {"seed": 2, "scenes": 2, "samples": 4, "clutter": 520},
}


def at(x, y=0.0, label="car", score=1.0, velocity=(0.0, 0.0)):
    return Box(label, score, (x, y, 0.0), (4.0, 2.0, 1.5), 0.3, velocity)


@pytest.mark.parametrize("case", CASES)
def test_the_figures_are_the_devkits(tmp_path, official, case):
    data, expected = DataSet(**CASES[case]), official[f"nuscenes {case}"]
    score = score_nuscenes(data.detections, read_labels(data.write(tmp_path), open_recording(tmp_path)))
    figures = {name: [*part.ap_by_distance.values(), *part.errors.values()] for name, part in score.classes.items()}
    figures["means"] = [score.mean_ap, score.nds, *score.errors.values()]
    assert figures == {name: pytest.approx(values, abs=1e-6) for name, values in expected.items()}
    assert score.official and score.frames == len(data.key_frames)
    assert any("over 500 boxes" in note for note in score.notes) == (case == "crowded")


def test_a_rotated_long_box_comes_back_from_the_submission(tmp_path):
    data = DataSet(scenes=1, samples=4, objects=1, clutter=0)
    recording, results = open_recording(data.write(tmp_path)), [[] for _ in data.poses]
    results[3] = [Box("Cyclist", 0.75, (12.0, -7.0, -0.5), (1.9, 0.6, 1.4), 2.2, (3.0, -1.0)), at(5, label="tram")]
    assert write_nuscenes_submission(tmp_path / "out.json", results, recording) == 1
    written = json.loads((tmp_path / "out.json").read_text())
    assert list(written["results"]) == list(data.key_frames.values()) and written["meta"]["use_lidar"]
    [record], pose = written["results"][data.key_frames[3]], data.poses[3]
    assert (record["detection_name"], record["attribute_name"]) == ("bicycle", "cycle.with_rider")
    assert (record["size"], record["detection_score"]) == ([0.6, 1.9, 1.4], 0.75)
    assert np.linalg.solve(pose, [*record["translation"], 1]) == pytest.approx([12, -7, -0.5, 1], abs=1e-5)
    rotation = Rotation.from_matrix(pose[:3, :3]).inv() * Rotation.from_quat(np.roll(record["rotation"], -1))
    assert rotation.as_rotvec() == pytest.approx([0, 0, 2.2], abs=1e-6)
    assert record["velocity"] == pytest.approx(pose[:2, :2] @ (3, -1), abs=1e-5)


def test_a_submission_has_the_best_500_boxes_and_no_nan(tmp_path):
    recording = open_recording(DataSet(scenes=1, samples=1, objects=1).write(tmp_path))
    boxes = [at(9, score=rank / 1000, velocity=(math.nan, math.nan)) for rank in range(600)]
    write_nuscenes_submission(tmp_path / "out.json", [boxes], recording)
    [records] = json.loads((tmp_path / "out.json").read_text(), parse_constant=pytest.fail)["results"].values()
    assert [record["detection_score"] for record in records] == [box.score for box in boxes[100:]]


def test_labels_in_the_scan_score_as_perfect_detections(tmp_path):
    labels = read_labels(DataSet(scenes=1).write(tmp_path), open_recording(tmp_path))
    score = score_nuscenes([frame.boxes for frame in labels], labels, ["car", "Pedestrian"])
    assert not score.official and list(score.classes) == ["car", "pedestrian"]
    assert 0.8 < score.mean_ap < 1  # those that only the radar hit are missed
    assert max(score.errors[name] for name in ("translation_m", "scale", "orientation_rad")) < 0.01


def test_other_labels_are_scored_over_their_classes_without_attributes():
    truth = FrameLabels((at(10), at(45), at(45, 9, "pedestrian")), (at(20, label="truck"), at(30, label="bus")))
    score = score_nuscenes([[at(10.7), at(45.7), at(20, label="truck"), at(5, label="cyclist")]], [truth])
    assert list(score.classes) == ["car", "truck"] and not score.official
    assert score.classes["car"].ap_by_distance == pytest.approx({0.5: 0, 1: 1, 2: 1, 4: 1})
    assert (score.mean_ap, score.errors["attribute"]) == (pytest.approx(0.875), None)
    assert score.nds == pytest.approx((5 * 0.875 + (1 - 0.35) + 3) / 9)
    assert "1 cyclist" in score.notes[0] and "no attribute error" in score.notes[1]
    json.dumps(dataclasses.asdict(score), allow_nan=False)
    assert score_nuscenes([[at(10), at(45)]], [truth], ["car", "bus"]).mean_ap == pytest.approx(0.5)


def test_detections_where_nobody_labelled_are_no_mistakes(tmp_path):
    unknown = (math.nan, math.nan)
    truth = FrameLabels((at(10, velocity=unknown),), (at(20, label="van"),), camera=raw_camera(tmp_path / "none"))
    found = [at(10, score=0.5), at(20), at(-10)]
    score = score_nuscenes([found, [at(30)]], [truth, FrameLabels(labelled=False)])
    assert (score.mean_ap, score.nds, score.errors["velocity_mps"]) == (pytest.approx(1), pytest.approx(1), None)
    assert score_nuscenes([[*found, at(30)]], [truth]).mean_ap < 0.5


def test_labels_without_points_can_be_dropped():
    assert without_unseen(FrameLabels((at(10), at(20))), np.array([[20.5, 0, 0]])).boxes == (at(20),)


@pytest.mark.parametrize(
    ("results", "labels", "classes", "cause"),
    [
        ([[], []], [FrameLabels((at(1),))], None, "results for 2 frames, but labels for 1"),
        ([[]], [FrameLabels(labelled=False)], None, "no frame is labelled"),
        ([[]], [FrameLabels((at(60),))], None, "no label in range"),
        ([[]], [FrameLabels((at(1),))], ["cars"], "did you mean 'car'"),
        ([[at(math.nan)]], [FrameLabels((at(1),))], None, "finite"),
    ],
)
def test_bad_input(results, labels, classes, cause):
    with pytest.raises(EdgekitError, match=cause):
        score_nuscenes(results, labels, classes)
