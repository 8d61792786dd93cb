"""What is found without options."""

import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from edgekit import EdgekitError, load_sensor
from edgekit.io import open_recording, read_labels
from edgekit.io.trajectory import rigid
from tests.bags import START_NS, Messages, as_records, some_points, with_clouds, write_recording


def write_poses(path, x_m, axis=0):
    path.parent.mkdir(exist_ok=True)
    poses = rigid(np.tile(np.eye(3), (len(x_m), 1, 1)), np.outer(x_m, np.eye(3)[axis]))
    np.savetxt(path, poses[:, :3].reshape(-1, 12))


def travelled(recording):
    return (np.linalg.inv(recording.poses[0]) @ recording.poses)[:, 0, 3].round(6).tolist()


@pytest.mark.parametrize("level", ["", "dataset", "dataset/sequences", "dataset/sequences/04/velodyne"])
def test_kitti_odometry_from_any_level(make_scans, tmp_path, level):
    sequence = make_scans(range(3), "dataset/sequences/04/velodyne").parent
    (sequence / "calib.txt").write_text("Tr: 0 -1 0 0 0 0 -1 0 1 0 0 0\n")
    (sequence / "times.txt").write_text("0\n1.04e-01\n2.08e-01\n")
    write_poses(tmp_path / "dataset/poses/04.txt", [0, 0.5, 1], axis=2)
    recording = open_recording(tmp_path / level)
    assert (recording.format, recording.sensor_name) == ("KITTI odometry", "hdl64e")
    assert (travelled(recording), recording.timeline.times_us) == ([0, 0.5, 1], [0, 104_000, 208_000])


def test_several_drives_are_listed(make_scans, tmp_path):
    for number in (0, 1):
        make_scans(range(2), f"sequences/0{number}/velodyne")
    with pytest.raises(EdgekitError, match=r"several recordings; name one: .*sequences/00, .*sequences/01"):
        open_recording(tmp_path)


def test_kitti_object_is_no_drive(make_scans, tmp_path):
    for part in ("training", "testing"):
        (make_scans(range(3), f"{part}/velodyne").parent / "calib").mkdir()
        (tmp_path / part / "calib/000000.txt").touch()
    (tmp_path / "training/label_2").mkdir()
    recording = open_recording(tmp_path)
    assert (recording.is_drive, recording.labels) == (False, tmp_path / "training/label_2")
    with pytest.raises(EdgekitError, match="unrelated"):
        open_recording(tmp_path, "estimate")


def test_found_poses_give_way_to_options_and_stop_nothing(make_scans, tmp_path):
    scans = make_scans(range(3))
    write_poses(tmp_path / "poses.txt", [0, 1, 2])
    write_poses(tmp_path / "other.txt", [0, 2, 4])
    assert travelled(recording := open_recording(scans)) == [0, 1, 2] and recording.files == [tmp_path / "poses.txt"]
    assert travelled(open_recording(scans, tmp_path / "other.txt")) == [0, 2, 4]
    assert open_recording(scans, "none").poses is None
    write_poses(tmp_path / "poses.txt", [0, 1])
    assert (recording := open_recording(scans)).poses is None and "too few poses" in recording.notes[0]


def test_a_profile_beside_the_scans_is_theirs(make_scans, tmp_path):
    (tmp_path / "sensor.toml").write_text('base = "vlp32c"\nrate_hz = 20\n')
    recording = open_recording(make_scans(range(2)))
    assert (recording.sensor.beams, recording.timeline.times_us) == (32, [0, 50_000])
    assert open_recording(tmp_path, sensor="os1-128").sensor == load_sensor("os1-128")


def test_kitti_poses_are_interpolated_by_the_times_beside_them(tmp_path):
    path, times_s = with_clouds(frames=3).write(tmp_path), np.arange(-3, 9) * 0.03
    write_poses(tmp_path / "drive_poses.txt", 10 * times_s)
    np.savetxt(tmp_path / "drive_poses_times.txt", START_NS // 10**9 + times_s, "%.6f")
    assert travelled(open_recording(path)) == [0, 1, 2]


def test_one_tum_row_a_scan_is_still_interpolated_if_it_shares_their_clock(tmp_path):
    times_s = np.arange(3) / 10 + 0.04
    np.savetxt(tmp_path / "tum.txt", [(START_NS // 10**9 + t, 10 * t, 0, 0, 0, 0, 0, 1) for t in times_s], "%.6f")
    recording = open_recording(with_clouds(frames=3).write(tmp_path), tmp_path / "tum.txt")
    assert recording.poses[:, 0, 3] == pytest.approx([0, 1, 2], abs=1e-5)


@pytest.mark.parametrize("source", ["tum", "odometry"])
def test_a_profile_with_a_mounting_makes_poses_the_bodys(tmp_path, source):
    (tmp_path / "roof.toml").write_text('base = "vlp32c"\nmount_xyz_m = [0, 0, 2]\nclock_offset_us = 5_000_000\n')
    messages, times_s = with_clouds(frames=3), np.arange(8) * 0.03
    for t_s in times_s:
        messages.odometry("/odom", START_NS + int((5 + t_s) * 1e9), "odom", "body", rigid(np.eye(3), (10 * t_s, 0, 0)))
    np.savetxt(tmp_path / "tum", [(START_NS // 10**9 + 5 + t, 10 * t, 0, 0, 0, 0, 0, 1) for t in times_s], "%.6f")
    poses = tmp_path / "tum" if source == "tum" else None
    recording = open_recording(messages.write(tmp_path), poses, tmp_path / "roof.toml")
    np.testing.assert_allclose(recording.poses[:, :3, 3], [(0, 0, 2), (1, 0, 2), (2, 0, 2)], atol=1e-4)


def write_table(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table(columns)
    with pa.ipc.new_file(path, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write_table(table, max_chunksize=30)


def test_argoverse_2(tmp_path):
    log, start_ns, points = tmp_path / "val/log", 315_966_265_259_836_500, some_points(0).astype(np.float16)
    for step in range(2):
        columns = dict(zip(("x", "y", "z", "intensity"), points.T, strict=True), offset_ns=np.arange(100) * 10**6)
        write_table(sweep := log / f"sensors/lidar/{start_ns + step * 10**8}.feather", **columns)
    still = {name: [float(name == "qw")] * 2 for name in ("qw", "qx", "qy", "qz", "ty_m", "tz_m")}
    write_table(log / "city_SE3_egovehicle.feather", timestamp_ns=[start_ns, start_ns + 10**9], tx_m=[0, 10], **still)
    boxes = {"category": ["REGULAR_VEHICLE", "BOLLARD"], "track_uuid": ["a", "b"], "tx_m": [5, 9]}
    boxes |= {name: [2.0, 1.0] for name in ("length_m", "width_m", "height_m")}
    write_table(log / "annotations.feather", timestamp_ns=[start_ns] * 2, **boxes, **still)
    recording = open_recording(tmp_path)
    np.testing.assert_array_equal(recording[1].points, points.astype(np.float32), strict=True)
    assert (travelled(recording), recording.sensor_name, recording[0].offsets_s) == ([0, 1], "argoverse", None)
    first, second = read_labels(recording.labels, recording)
    assert [(box.label, box.center) for box in first.boxes + first.ignored] == [("car", (5, 0, 0))]
    assert not second.labelled
    sweep.write_bytes(sweep.read_bytes()[:-20])
    with pytest.raises(EdgekitError, match=f"{sweep.name}: is cut short"):
        open_recording(log)


def test_the_sensor_of_a_bag_is_measured_unless_it_is_like_kittis(command, short_drive, tmp_path):
    points = open_recording(short_drive)[0].points
    for name, scale in (("kitti", 1), ("other", 255)):
        messages = Messages()
        for frame in range(2):
            messages.cloud("/points", START_NS + frame * 50_000_000, as_records(points * (1, 1, 1, scale)))
        recording = open_recording(path := messages.write(tmp_path, name))
        assert (recording.sensor.intensity_max, recording.sensor.rate_hz) == (scale, 20)
        assert recording.sensor_name == ("" if name == "kitti" else "measured")
    code, text, _ = command("inspect", path, "--sensor", "hdl64e", "--save-sensor", tmp_path / "sensor.toml")
    assert code == 0 and "note: the intensities reach" in text and "  intensity_max: 255" in text
    assert load_sensor(tmp_path / "sensor.toml") == recording.sensor
    assert open_recording(path).sensor_name == str(tmp_path / "sensor.toml")


def test_inspect_describes_poses(command, tmp_path):
    write_poses(tmp_path / "a.txt", [0, 1, 3])
    assert json.loads(command("inspect", tmp_path / "a.txt", "--json")[1]) == {
        "format": "KITTI poses",
        "poses": 3,
        "travel_m": 3,
    }


@pytest.mark.parametrize("kind", ["ros1-lz4", "sqlite", "mcap", "pcap"])
def test_ten_times_the_scans_take_the_same_memory(tmp_path, kind):
    def peak_bytes(name, frames):
        path = write_recording(tmp_path / name, kind, frames)
        tracemalloc.start()
        try:
            assert sum(1 for _ in open_recording(path, sensor="hdl64e")) == frames
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak_bytes("imports", 1)
    assert peak_bytes("long", 30) < 1.05 * peak_bytes("short", 3)


def test_only_the_reader_that_is_needed_is_imported(tmp_path):
    code = (
        "import sys; from edgekit.cli.inspect import Path, inspect; inspect(Path(sys.argv[1]));"
        "print(*sorted({'rosbags', 'pyarrow', 'kiss_icp', 'pydantic', 'plyfile', 'lzf', 'scipy'} & set(sys.modules)))"
    )
    for path, libraries in (
        (write_recording(tmp_path / "a", "pcap", 1), ""),
        (with_clouds().write(tmp_path), "rosbags"),
    ):
        assert subprocess.check_output([sys.executable, "-c", code, path], text=True).split("\n")[-2] == libraries
