"""Sensor-to-world poses, one for each scan."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from edgekit_runtime import EdgekitError, Sensor

from .calibration import Calibration, find_raw_calibration
from .files import blame, check_file, first_existing, list_files, number, numbers, read_json, read_rows
from .scans import drive_folders, map_npy
from .timeline import Timeline, select_rows, stamp_us, to_microseconds

RIGID_TOLERANCE = 1e-3
_TUM_COLUMNS = 8
_EARTH_RADIUS_M = 6378137.0


def read_poses(path: Path, timeline: Timeline, sensor: Sensor) -> np.ndarray:
    """(scans, 4, 4) float64."""
    if path.is_dir():
        return _read_folder(path, timeline)
    if path.suffix.lower() == ".json":
        return _read_argoverse(path, [path], timeline)
    if path.suffix.lower() == ".npy":
        poses = _read_npy(path)
    else:
        places, first_column, table = _read_table(path)
        if table.shape[1] == _TUM_COLUMNS:
            return _from_tum(path, places, first_column, table, timeline)
        poses = _from_matrices(table)
        _check_rigid(poses, places)
    rows = select_rows(path, "poses", len(poses), len(timeline.paths), timeline.numbers)
    if _moves_like_a_camera(poses) and not any(sensor.mount_rpy_deg[:2]):
        poses = poses @ _camera_from_lidar(path, timeline)
    return poses[list(rows)]


def rotation_from_quaternion(wxyz: np.ndarray) -> np.ndarray:
    length = np.linalg.norm(wxyz)
    if abs(length - 1) > 10 * RIGID_TOLERANCE:  # trajectories are often written with three or four decimals
        raise ValueError(f"the rotation is not rigid: its quaternion has length {length:.4g}, not 1")
    w, x, y, z = wxyz / length
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.eye(3) + 2 * w * cross + 2 * cross @ cross


def pose_from_record(record: Mapping[str, Any]) -> np.ndarray:
    """From `translation` and a w x y z `rotation`, as Argoverse and nuScenes store them."""
    rotation = rotation_from_quaternion(np.array(numbers(record["rotation"], 4, "rotation")))
    return _pose(rotation, numbers(record["translation"], 3, "translation"))


def _pose(rotation: np.ndarray, translation: np.ndarray | list[float]) -> np.ndarray:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation, translation
    return pose


def _read_table(path: Path) -> tuple[list[str], list[str], np.ndarray]:
    """Each row's place, its first field as written (a time needs more digits than a float has), and its numbers."""
    places, first_column, rows = [], [], list[np.ndarray]()
    for place, fields in read_rows(path):
        with blame(place):
            if rows and len(fields) != len(rows[0]):
                raise ValueError(f"{len(fields)} values, but the rows above have {len(rows[0])}")
            if len(fields) not in (12, 16, _TUM_COLUMNS):
                raise ValueError(f"{len(fields)} values, but a pose has 12 or 16 (KITTI) or 8 (TUM)")
            rows.append(np.array([number(field) for field in fields]))
        places.append(place)
        first_column.append(fields[0])
    if not rows:
        raise EdgekitError(f"{path}: holds no poses")
    return places, first_column, np.array(rows)


def _read_npy(path: Path) -> np.ndarray:
    check_file(path)
    array = map_npy(path)
    if array.shape in ((3, 4), (4, 4)):
        array = array[None]
    if array.shape[1:] not in ((3, 4), (4, 4), (12,), (16,)) or array.dtype.kind not in "fiu" or not array.size:
        raise EdgekitError(f"{path}: poses are (N, 4, 4) or (N, 3, 4) numbers, not {array.shape} of {array.dtype}")
    poses = _from_matrices(array.reshape(len(array), -1))
    _check_rigid(poses, [f"{path}, pose {index}" for index in range(len(poses))])
    return poses


def _from_matrices(table: np.ndarray) -> np.ndarray:
    poses = np.tile(np.eye(4).ravel(), (len(table), 1))
    poses[:, : table.shape[1]] = table
    return poses.reshape(-1, 4, 4)


def _check_rigid(poses: np.ndarray, places: list[str]) -> None:
    rotations = poses[:, :3, :3]
    with np.errstate(all="ignore"):
        stretch = np.abs(rotations.transpose(0, 2, 1) @ rotations - np.eye(3)).max(axis=(1, 2))
        faults = {
            "it holds NaN or infinity": ~np.isfinite(poses).all(axis=(1, 2)),
            "its last row is not 0 0 0 1": np.abs(poses[:, 3] - (0, 0, 0, 1)).max(axis=1) > RIGID_TOLERANCE,
            f"its rotation scales or shears by more than {RIGID_TOLERANCE}": ~(stretch <= RIGID_TOLERANCE),
            "its rotation is mirrored": np.linalg.det(rotations) < 0,
        }
    for cause, found in faults.items():
        if found.any():
            raise EdgekitError(f"{places[found.argmax()]}: the pose is not rigid: {cause}")


def _moves_like_a_camera(poses: np.ndarray) -> bool:
    """KITTI's odometry poses are the camera's, which travels along its z axis. No vehicle's upright LiDAR does."""
    steps = np.einsum("nji,nj->ni", poses[:-1, :3, :3], np.diff(poses[:, :3, 3], axis=0))
    return bool(steps[:, 2].sum() > max(2.0, 0.95 * np.linalg.norm(steps, axis=1).sum()))


def _camera_from_lidar(path: Path, timeline: Timeline) -> np.ndarray:
    calibration = first_existing(folder / "calib.txt" for folder in (*drive_folders(timeline.paths[0]), path.parent))
    if calibration is None:
        raise EdgekitError(
            f"{path}: these poses travel along their z axis, so they are a camera's, as in KITTI odometry; "
            "give the LiDAR's poses, or put the sequence's calib.txt (with 'Tr') beside this file"
        )
    return Calibration(calibration).transform((3, 4), "Tr", "Tr_velo_to_cam", "Tr_velo_cam")


def _from_tum(path: Path, places: list[str], times: list[str], table: np.ndarray, timeline: Timeline) -> np.ndarray:
    """Rows of time, x y z, and a quaternion x y z w."""
    poses, times_us = [], list[int]()
    for place, time, row in zip(places, times, table, strict=True):
        with blame(place):
            poses.append(_pose(rotation_from_quaternion(row[[7, 4, 5, 6]]), row[1:4]))
            times_us.append(to_microseconds(time))
            if len(times_us) > 1 and times_us[-1] < times_us[-2]:
                raise ValueError("the time runs backwards")
    scans_us = timeline.times_us
    if (
        timeline.has_clock
        and times_us[0] <= scans_us[0]
        and scans_us[-1] <= times_us[-1]
        and len(poses) != len(scans_us)
    ):
        return np.array([_interpolate(table, np.array(times_us), t_us) for t_us in scans_us])
    if len(poses) > len(scans_us):
        raise EdgekitError(
            f"{path}: cannot tell which poses belong to the scans: {len(poses)} TUM rows for {len(scans_us)} scans, "
            "whose times are unknown or outside the trajectory; give one row for each scan"
        )
    return np.array(poses)[list(select_rows(path, "poses", len(poses), len(scans_us), None))]


def _interpolate(table: np.ndarray, times_us: np.ndarray, t_us: int) -> np.ndarray:
    after = int(np.searchsorted(times_us, t_us))
    before = max(after - 1, 0)
    share = (t_us - times_us[before]) / max(times_us[after] - times_us[before], 1)
    start, end = table[before, [7, 4, 5, 6]], table[after, [7, 4, 5, 6]]
    blend = (1 - share) * start + np.copysign(share, start @ end) * end  # q and -q are the same rotation
    position = (1 - share) * table[before, 1:4] + share * table[after, 1:4]
    return _pose(rotation_from_quaternion(blend / np.linalg.norm(blend)), position)


def _read_folder(path: Path, timeline: Timeline) -> np.ndarray:
    folder = first_existing(path / name for name in ("poses", "oxts/data", "data")) or path
    if files := list_files(folder, ".json"):
        return _read_argoverse(folder, files, timeline)
    if files := [file for file in list_files(folder, ".txt") if file.stem.isdecimal()]:
        return _read_oxts(folder, files, timeline)
    raise EdgekitError(f"{path}: no poses in this folder (looked for Argoverse .json and KITTI OXTS .txt files)")


def _read_argoverse(folder: Path, files: list[Path], timeline: Timeline) -> np.ndarray:
    by_time = {stamp_us(file.stem): file for file in files}
    poses = []
    for scan, t_us in zip(timeline.paths, timeline.times_us, strict=True):
        if t_us not in by_time:
            raise EdgekitError(f"{folder}: too few poses: no file is named after the time of {scan.name}")
        record = read_json(by_time[t_us])
        with blame(by_time[t_us]):
            poses.append(pose_from_record(record))
    return np.array(poses)


def _read_oxts(folder: Path, files: list[Path], timeline: Timeline) -> np.ndarray:
    """The GPS and IMU records of a raw KITTI drive, on a Mercator map that is true to scale at the first scan."""
    records = {int(file.stem): file for file in files}
    if timeline.numbers and records.keys() >= set(timeline.numbers):
        files = [records[scan_number] for scan_number in timeline.numbers]
    elif len(files) != len(timeline.paths) or timeline.numbers:
        raise EdgekitError(f"{folder}: too few poses: OXTS files must be numbered like the scans, one for each")
    rows = []
    for file in files:
        with blame(file):
            rows.append(numbers(next(read_rows(file), ("", []))[1], 30, "an OXTS record")[:6])
    mount = find_raw_calibration(files[0], "calib_imu_to_velo.txt")
    if mount is None:
        raise EdgekitError(f"{folder}: OXTS poses need calib_imu_to_velo.txt in the drive's folder or the one above")
    scale_m = _EARTH_RADIUS_M * np.cos(np.radians(rows[0][0]))
    poses = []
    for latitude_deg, longitude_deg, altitude_m, roll, pitch, yaw in rows:
        east_m, north_m = scale_m * np.radians(longitude_deg), scale_m * np.arcsinh(np.tan(np.radians(latitude_deg)))
        poses.append(_pose(_turn(2, yaw) @ _turn(1, pitch) @ _turn(0, roll), [east_m, north_m, altitude_m]))
    return np.array(poses) @ np.linalg.inv(mount.rotation_and_translation())


def _turn(axis: int, angle: float) -> np.ndarray:
    return rotation_from_quaternion(np.array([np.cos(angle / 2), *np.sin(angle / 2) * np.eye(3)[axis]]))
