import json
import math

import numpy as np
import pytest

from edgekit import Box, EdgekitError
from edgekit.io import box_from_dict, box_to_dict, open_recording, read_labels
from edgekit.score.detection import count_points

CALIBRATION = """P2: 700 0 600 0 0 700 180 0 0 0 1 0
R0_rect: 1 0 0 0 1 0 0 0 1
Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 -0.5
"""
CAR_ROW = "Car 0 0 0 0 0 0 0 1.5 1.8 4.0 -2 1.7 9.5 -1.8"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def line(frame, x=0.0, label="car", **more):
    box = {"label": label, "center": [x, 0, 0], "size": [4, 2, 1.5], "yaw": 0, **more}
    return json.dumps({"frame": frame, "boxes": [box]}) + "\n"


def test_a_box_survives_json():
    box = Box("car", 0.5, (1.0, 2.0, 3.0), (4.0, 2.0, 1.5), 0.25, (1.0, -1.0))
    assert box_from_dict(json.loads(json.dumps(box_to_dict(box)))) == box
    unknown = box_from_dict(json.loads(line(0))["boxes"][0])
    assert box_to_dict(unknown)["velocity"] is None


def test_empty_and_unlabelled_frames_differ(make_scans, tmp_path):
    path = write(tmp_path / "l.jsonl", line(0, label="Car") + '{"frame": 1, "boxes": []}\n\n' + line(3, label="bus"))
    labels = read_labels(path, open_recording(make_scans(range(4))))
    assert [(f.labelled, len(f.boxes), len(f.ignored)) for f in labels] == [(1, 1, 0), (1, 0, 0), (0, 0, 0), (1, 0, 1)]


@pytest.mark.parametrize(("frames", "expected"), [(range(2), [0, 1]), (range(9), [5, 6])])
def test_lines_cover_the_scans_or_the_drive(make_scans, tmp_path, frames, expected):
    path = write(tmp_path / "l.jsonl", "".join(line(frame, x=frame) for frame in frames))
    assert [f.boxes[0].center[0] for f in read_labels(path, open_recording(make_scans([5, 6])))] == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (line(0)[:-9], "line 1: not one JSON object"),
        (line(0) + line(0), "line 2: frame 0 appears twice"),
        ('{"frame": 0}', "line 1: 'boxes' is missing"),
        (line(0, size=[1, 2]), "size must be 3 numbers"),
        (line(0, x=math.nan), "not a finite number"),
        (line(40), "no labels for any"),
        (line(0, label="car\0"), "class must be a name"),
    ],
)
def test_bad_lines_are_named(make_scans, tmp_path, text, cause):
    with pytest.raises(EdgekitError, match=rf"l\.jsonl.*{cause}"):
        read_labels(write(tmp_path / "l.jsonl", text), open_recording(make_scans([0])))


def test_a_class_is_the_same_however_its_accents_are_stored(make_scans, tmp_path):
    [frame] = read_labels(write(tmp_path / "l.jsonl", line(0, label="ve\u0301lo")), open_recording(make_scans([0])))
    assert frame.ignored[0].label == "v\u00e9lo"


def test_velocity_is_over_the_ground_along_the_scans_axes(make_scans, tmp_path):
    # The sensor faces the world's +y and drives at 10 m/s; the car pulls away at another 5 m/s.
    poses = write(tmp_path / "poses.txt", "".join(f"0 -1 0 0 1 0 0 {i} 0 0 1 0\n" for i in range(3)))
    path = write(tmp_path / "l.jsonl", "".join(line(i, x=10 + i / 2, track=7) for i in range(3)))
    scans = make_scans(range(3))
    for frame in read_labels(path, open_recording(scans, poses)):
        assert frame.boxes[0].velocity == pytest.approx((15, 0))
    assert math.isnan(read_labels(path, open_recording(scans, "none"))[0].boxes[0].velocity[0])


def test_kitti_object(make_scans, tmp_path):
    dont_care = "DontCare -1 -1 -10 590 170 610 190 -1 -1 -1 -1000 -1000 -1000 -10"
    write(tmp_path / "label_2/000004.txt", f"{CAR_ROW}\nVan 0 0 0 0 0 0 0 2 2 5 8 1.7 19.5 0\n{dont_care}\n")
    recording = open_recording(make_scans([4, 9], "velodyne"))
    with pytest.raises(EdgekitError, match=r"calib/000004\.txt"):
        read_labels(tmp_path, recording)
    write(tmp_path / "calib/000004.txt", CALIBRATION)
    labels, unlabelled = read_labels(tmp_path, recording)
    (car,) = labels.boxes
    assert (*car.center, *car.size, car.yaw) == pytest.approx((10, 2, -0.95, 4, 1.8, 1.5, 1.8 - math.pi / 2))
    assert labels.covers(np.array([[10, 2, -1], [-10, 0, 0], [5, 10, 0]])).tolist() == [True, False, False]
    assert labels.ignores(np.array([[20, -10, 0], [30, 0, 0], [10, 2, -1]])).tolist() == [True, True, False]
    assert not unlabelled.labelled


def test_kitti_tracking_is_refused_when_its_frames_could_count_either_way(make_scans, tmp_path):
    path = write(tmp_path / "label_02/0000.txt", f"0 1 {CAR_ROW}\n2 1 {CAR_ROW}\n")
    write(tmp_path / "calib/0000.txt", CALIBRATION.replace("R0_rect:", "R_rect").replace("_to_cam:", "_cam"))
    labels = read_labels(path, open_recording(make_scans([7, 8, 9], "exact")))
    assert [(frame.labelled, len(frame.boxes)) for frame in labels] == [(True, 1), (True, 0), (True, 1)]
    with pytest.raises(EdgekitError, match="cannot tell which labels"):
        read_labels(path, open_recording(make_scans(range(1, 6))))


def test_tracklets(make_scans, tmp_path):
    poses = "".join(f"<item><tx>{x}</tx><ty>1</ty><tz>-2</tz><rz>0.5</rz></item>" for x in (10, 11))
    item = f"<objectType>Cyclist</objectType><h>2</h><w>1</w><l>3</l><first_frame>4</first_frame><poses>{poses}</poses>"
    path = write(tmp_path / "t.xml", f"<root><tracklets><item>{item}</item></tracklets></root>")
    recording = open_recording(make_scans([3, 5]))
    before, during = read_labels(path, recording)
    assert before.labelled and not before.boxes
    assert [(box.label, box.center, box.size) for box in during.boxes] == [("cyclist", (11, 1, -1), (3, 1, 2))]
    assert during.covers(np.array([[10, 0, 0], [-10, 0, 0]])).tolist() == [True, False]
    with pytest.raises(EdgekitError, match=r"t\.xml: not valid XML"):
        read_labels(write(path, "<root><tracklets>"), recording)


def test_real_tracklets_and_tracking_labels_agree(kitti_drive):
    recording = open_recording(kitti_drive, kitti_drive / "oxts")
    tracklets, tracking = (read_labels(path, recording) for path in (kitti_drive, kitti_drive.parents[1] / "tracking"))
    for first, second in zip(tracklets[:17], tracking[:17], strict=True):  # then one file ends a track earlier
        rows = [sorted((*b.center, *b.size, math.sin(b.yaw), *b.velocity) for b in f.boxes) for f in (first, second)]
        np.testing.assert_allclose(*rows, atol=1e-3)
    parked = [math.hypot(*box.velocity) for frame in tracklets for box in frame.boxes if box.label == "car"]
    assert np.median(parked) < 0.5


@pytest.mark.parametrize("name", ["kitti_object/training", "argoverse1"])
def test_real_cars_lie_on_their_points(shared, name):
    recording = open_recording(shared / "data" / name)
    counts = [
        count_points(box, scan.points)
        for scan, labels in zip(recording, read_labels(shared / "data" / name, recording), strict=True)
        for box in labels.boxes
        if box.label == "car" and math.hypot(*box.center[:2]) < 30
    ]
    assert np.median(counts) > 100
