import math

import numpy as np
import pytest
from PIL import Image

from edgekit.io import FrameLabels, open_recording, read_labels
from edgekit.score import score_kitti, write_kitti_submission
from edgekit_runtime import Box, EdgekitError
from tests.kitti_data import detect, image_box, write_frames


def check(root, seed, expected):
    labels = read_labels(root, open_recording(root))
    score = score_kitti(detect(labels, seed), labels)
    figures = {
        f"{name} {measure}": [ap or 0 for ap in aps.values()]
        for name, part in score.classes.items()
        for measure, aps in part.ap.items()
    }
    assert figures == {name: pytest.approx(values, abs=1e-9) for name, values in expected.items()}
    return score


def submitted(root, boxes):
    write_kitti_submission(root / "out", [boxes], open_recording(root))
    return [line.split() for line in (root / "out/000000.txt").read_text().splitlines()]


def car(x, y, yaw=0.0):
    return Box("car", 0.5, (x, y, -0.9), (4.2, 1.7, 1.5), yaw, (0.0, 0.0))


def test_the_figures_are_those_of_the_benchmarks_own_program(tmp_path, official):
    check(write_frames(tmp_path), 0, official["kitti generated"])


def test_the_same_on_real_labels(shared, official):
    score = check(shared / "data/kitti_object/training", 3, official["kitti real"])
    assert "at most (N - 1) / 40" in score.notes[-1]


def test_a_rotated_long_box_comes_back_from_the_submission(tmp_path):
    root, box = write_frames(tmp_path, frames=1), car(15, 4, yaw=2.2)
    [(name, *fields)] = submitted(root, [box])
    _, _, alpha, *rectangle, height, width, length, x, y, z, rotation_y, score = map(float, fields)
    assert (name, height, width, length, score) == ("Car", 1.5, 1.7, 4.2, 0.5)
    assert (x, y, z) == pytest.approx((-4, 1.57, 14.73), abs=0.15)
    assert rotation_y == pytest.approx(math.tau - 2.2 - math.pi / 2, abs=1e-4)
    assert alpha == pytest.approx(rotation_y - math.atan2(x, z), abs=1e-3)
    assert rectangle == pytest.approx(image_box(box.size, (x, y, z), rotation_y), abs=0.02)
    [[back]] = [frame.boxes for frame in read_labels(root / "out", open_recording(root))]
    assert (*back.center, *back.size, back.yaw) == pytest.approx((*box.center, *box.size, box.yaw), abs=1e-4)


def test_real_labels_are_written_as_they_were_read(shared, tmp_path):
    root = shared / "data/kitti_object/training"
    labels = read_labels(root, recording := open_recording(root))
    cars = [[box for box in frame.boxes if box.label == "car"] for frame in labels]
    assert write_kitti_submission(tmp_path / "out", cars, recording) == 56
    lines = [line for file in sorted(tmp_path.glob("out/*.txt")) for line in file.read_text().splitlines()]
    written = np.array([line.split()[1:15] for line in lines], float)
    given = np.vstack([frame.original.rows[frame.original.names == "car"] for frame in labels])
    assert written[:, 7:] == pytest.approx(given[:, 7:], abs=1e-4)
    assert np.median(np.abs(written - given)[:, 2]) < 0.01 and np.median(np.abs(written - given)[:, 3:7]) < 1


def test_image_boxes_are_clipped_and_boxes_out_of_view_left_out(tmp_path):
    root = write_frames(tmp_path, frames=1)
    (root / "image_2").mkdir()
    Image.new("L", (1224, 370)).save(root / "image_2/000000.png")
    [beside] = submitted(root, [car(1.5, -2), car(-10, 0), car(5, 30)])  # the first reaches behind the camera
    left, _, right, bottom = map(float, beside[4:8])
    assert 800 < left < 900 and (right, bottom) == (1223, 369)
    assert submitted(root, []) == []


def test_a_submission_never_replaces_labels(tmp_path):
    root = write_frames(tmp_path, frames=1)
    with pytest.raises(EdgekitError, match="neither empty nor an earlier output"):
        write_kitti_submission(root / "label_2", [[]], open_recording(root))


def test_no_detections_score_zero_and_other_labels_are_refused(tmp_path):
    labels = read_labels(write_frames(tmp_path, frames=4), open_recording(tmp_path))
    assert score_kitti([[]] * 4, labels).classes["car"].ap["3d"]["hard"] == 0
    assert score_kitti([[car(9, 0)]], labels[3:]).classes["car"].ap["3d"]["hard"] is None
    with pytest.raises(EdgekitError, match="label_2"):
        score_kitti([[]], [FrameLabels((car(9, 0),))])
