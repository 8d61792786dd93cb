import math

import numpy as np
import pytest

from edgekit.io import open_recording, read_labels
from edgekit_runtime import EdgekitError, load_sensor
from tests.nuscenes_data import DataSet


@pytest.fixture
def data():
    return DataSet(samples=2, objects=20, clutter=0)


def test_sweeps_come_in_order_with_their_poses(data, tmp_path):
    recording = open_recording(data.write(tmp_path))
    assert [scan.t_us for scan in recording] == data.times_us and recording.sensor == load_sensor("hdl32e")
    assert recording.poses == pytest.approx(np.array(data.poses))
    assert {frame: key.token for frame, key in recording.key_frames.items()} == data.key_frames
    assert [path.parts[-3] for path in recording.timeline.paths[:4]] == ["samples", "sweeps", "sweeps", "samples"]


def test_key_frames_are_labelled_in_the_frame_of_their_scan(data, tmp_path):
    labels = read_labels(data.write(tmp_path), open_recording(tmp_path))
    assert [frame for frame, truth in enumerate(labels) if truth.labelled] == list(data.key_frames)
    records = [row for row in data.tables["sample_annotation"] if row["sample_token"] == data.key_frames[3]]
    boxes = {box.size: box for box in (*labels[3].boxes, *labels[3].ignored)}
    by_token, pose = {row["token"]: row for row in data.tables["sample_annotation"]}, data.poses[3]
    assert len(boxes) == len(records) > 10
    for record in records:
        width, length, height = record["size"]
        box = boxes[length, width, height]
        assert pose[:3] @ (*box.center, 1) == pytest.approx(record["translation"])
        assert (box.label == "hidden") == (record["num_lidar_pts"] == 0)
        before = by_token[record["prev"]]["translation"] if record["prev"] else [math.nan] * 3
        velocity = np.subtract(record["translation"], before) * 1e6 / (data.times_us[3] - data.times_us[0])
        assert box.velocity == pytest.approx(velocity @ pose[:3, :2], abs=1e-4, nan_ok=True)


@pytest.mark.parametrize(
    "text",
    ["scene-0003\nscene-0001\n", '\ufeffName\r\n"SCENE-0001";\r\n\r\nscene-0003', '["scene-0001", "scene-0003"]'],
)
def test_scenes_are_chosen_by_name_or_from_a_file(data, tmp_path, text):
    root = data.write(tmp_path / "a@b")
    (tmp_path / "val.txt").write_text(text)
    for names in (tmp_path / "val.txt", ",".join(["scene-0003", "scene-0001"] * 30)):
        assert open_recording(f"{root}@{names}").timeline.times_us == data.times_us[:4] + data.times_us[8:]


def test_scans_of_any_folder_are_chosen_the_same_way(make_scans):
    assert [scan.points[0, 0] for scan in open_recording(f"{make_scans(range(5))}@000003,1")] == [1, 3]


def test_one_of_several_versions_must_be_named(data, tmp_path):
    data.write(data.write(tmp_path), "v1.0-test")
    with pytest.raises(EdgekitError, match=r"several versions of nuScenes \(v1.0-mini, v1.0-test\)"):
        open_recording(tmp_path)
    assert len(open_recording(tmp_path / "v1.0-test")) == 12


def test_sweeps_may_share_a_pose(data, tmp_path):
    for record in data.tables["sample_data"]:
        record["ego_pose_token"] = f"lidar-{data.times_us[5]}"
    assert open_recording(data.write(tmp_path)).poses == pytest.approx(np.array([data.poses[5]] * 12))


@pytest.mark.parametrize(
    ("table", "change", "cause"),
    [
        ("sample_data", lambda text: text[:900], "sample_data.json: is cut short or not valid JSON"),
        ("sample_data", lambda text: text.replace("true", "false"), "0 key frames of LIDAR_TOP for 6 samples"),
        ("sample_data", lambda text: text.replace("n0__", "n1__"), "in the tables but not on disk"),
        ("ego_pose", lambda text: "[]", "ego_pose.json: lacks the poses of 12 sweeps"),
        ("ego_pose", lambda text: text.replace("rotation", "turn"), "ego_pose.json: 'rotation' is missing"),
        ("scene", lambda text: "", "scene.json: is cut short"),
        ("sample", lambda text: "[1]", "sample.json: "),
        ("sample_annotation", lambda text: "[]", "has no annotations"),
        (
            "sample_annotation",
            lambda text: text.replace('"prev": ""', '"prev": "x"'),
            "annotation.json: 'x' is missing",
        ),
    ],
)
def test_a_damaged_table_is_named(data, tmp_path, table, change, cause):
    path = data.write(tmp_path) / f"v1.0-mini/{table}.json"
    path.write_text(change(path.read_text()))
    with pytest.raises(EdgekitError, match=cause):
        read_labels(tmp_path, open_recording(tmp_path))


@pytest.mark.parametrize(
    ("suffix", "cause"),
    [
        ("@scene-0009", "has no scene 'scene-0009'"),
        ("@val.txt", "val.txt: no such file"),
        ("@", "no scene is named"),
        ("/samples/LIDAR_TOP", "give this folder as --lidar too"),
    ],
)
def test_a_bad_choice_is_refused(data, tmp_path, suffix, cause):
    with pytest.raises(EdgekitError, match=cause):
        read_labels(tmp_path, open_recording(f"{data.write(tmp_path)}{suffix}"))
