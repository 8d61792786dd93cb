"""Scan files. A new format is one entry in FORMATS."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from edgekit_runtime import EdgekitError

from .files import blame, check_file, list_files

_SCAN_FOLDERS = ("velodyne", "velodyne_points/data", "scans", "lidar", "data")
_INTENSITY_FIELDS = ("intensity", "scalar_intensity", "reflectance", "reflectivity", "remission", "i")
_MAX_ARRAY_COLUMNS = 16
_POSE_ARRAY = re.compile(r"(poses|trajectory).*\.npy$", re.IGNORECASE)


@dataclass(frozen=True)
class ScanFormat:
    suffix: str
    read: Callable[[Path], np.ndarray]  # rows that begin with x y z, or records with those fields
    count: Callable[[Path], int | None]  # checks the file without reading its points; None if it cannot


def _count_floats(path: Path, width: int) -> int:
    size = path.stat().st_size
    if size % (4 * width):
        raise EdgekitError(
            f"{path}: the scan is cut short or of another layout: {size:,} bytes is not a whole number of "
            f"{4 * width}-byte points (.bin holds 4 float32 a point, .pcd.bin holds 5)"
        )
    return size // (4 * width)


def _read_floats(path: Path, width: int) -> np.ndarray:
    return np.fromfile(path, "<f4", _count_floats(path, width) * width).reshape(-1, width)


def map_npy(path: Path) -> np.ndarray:
    """Maps the array, which checks its length against the header and never unpickles."""
    with blame(f"{path}: is cut short or not a .npy array of numbers"):
        return np.lib.format.open_memmap(path, mode="r")


def _read_npy(path: Path) -> np.ndarray:
    array = map_npy(path)
    if array.dtype.names or array.shape == (0,):
        return array.reshape(-1) if array.dtype.names else np.empty((0, 4))
    if array.ndim not in (2, 3) or not 3 <= array.shape[-1] <= _MAX_ARRAY_COLUMNS or array.dtype.kind not in "fiu":
        raise EdgekitError(f"{path}: a scan is (N, 3) or (N, 4) numbers, not {array.shape} of {array.dtype}")
    return array.reshape(-1, array.shape[-1])


def _read_ply(path: Path) -> np.ndarray:
    import plyfile

    try:
        return plyfile.PlyData.read(str(path))["vertex"].data
    except KeyError:
        raise EdgekitError(f"{path}: has no 'vertex' element") from None
    except (plyfile.PlyParseError, ValueError, OverflowError, MemoryError) as error:
        raise EdgekitError(f"{path}: is cut short or not a PLY file: {error}") from None


def _count_ply(path: Path) -> int | None:
    with path.open("rb") as file:
        is_text = b"format ascii" in file.read(256)
    return None if is_text else len(_read_ply(path))  # binary files are only mapped


# The first suffix that fits decides.
FORMATS = (
    ScanFormat(".pcd.bin", partial(_read_floats, width=5), partial(_count_floats, width=5)),
    ScanFormat(".bin", partial(_read_floats, width=4), partial(_count_floats, width=4)),
    ScanFormat(".npy", _read_npy, lambda path: len(_read_npy(path))),
    ScanFormat(".ply", _read_ply, _count_ply),
)
_KNOWN = ", ".join(entry.suffix for entry in FORMATS)


def _format_of(path: Path) -> ScanFormat:
    for entry in FORMATS:
        if path.name.lower().endswith(entry.suffix):
            return entry
    raise EdgekitError(f"{path}: is not in a scan format that edgekit reads ({_KNOWN})")


def scan_name(path: Path) -> str:
    """The file's name without the format's suffix."""
    return path.name[: -len(_format_of(path).suffix)]


def check_scan(path: Path) -> int | None:
    """Refuses a damaged file as far as that is cheap. Gives its number of points, if that is cheap too."""
    check_file(path)
    return _format_of(path).count(path)


def read_scan(path: Path) -> np.ndarray:
    """float32 x y z, with intensity as a fourth column if the file has one. Values are as stored, NaN included."""
    check_file(path)
    array = _format_of(path).read(path)
    with blame(path), np.errstate(over="ignore"):
        if not array.dtype.names:
            convert = np.array if isinstance(array, np.memmap) else np.asarray  # a mapped file must be let go
            return convert(array[:, :4], np.float32, order="C")
        fields = {name.lower(): name for name in array.dtype.names}
        wanted = ["x", "y", "z", *[name for name in _INTENSITY_FIELDS if name in fields][:1]]
        return np.stack([np.asarray(array[fields[name]], np.float32) for name in wanted], axis=1)


def write_scan(folder: Path, name: str, points: np.ndarray) -> None:
    """As KITTI .bin, or as .npy where there is no intensity to fill its fourth column."""
    if points.shape[1] == 4:
        points.astype("<f4").tofile(folder / f"{name}.bin")
    else:
        np.save(folder / f"{name}.npy", points)


def find_scans(path: Path) -> list[Path]:
    """The scan at `path`, or those in that folder or in its data set's usual subfolder, in natural order."""
    if not path.is_dir():
        check_file(path)
        return [path]
    own = _list_scans(path)
    # One file beside a folder of scans is rather the drive's map than its only scan.
    below = (_list_scans(path / name) for name in _SCAN_FOLDERS if len(own) < 2 and (path / name).is_dir())
    scans = next(filter(None, below), own)
    if not scans:
        raise EdgekitError(f"{path}: no scans in this folder (looked for {_KNOWN})")
    examples = {_format_of(scan).suffix: scan.name for scan in scans}
    if len(examples) > 1:
        names = ", ".join(examples.values())
        raise EdgekitError(f"{scans[0].parent}: holds scans of several formats ({names}); keep one")
    return scans


def _list_scans(folder: Path) -> list[Path]:
    suffixes = tuple(entry.suffix for entry in FORMATS)
    files = (file for file in list_files(folder) if file.name.lower().endswith(suffixes))
    return [file for file in files if not _POSE_ARRAY.search(file.name)]


def drive_folders(scan: Path) -> list[Path]:
    """Where the files that accompany a scan may be: its folder, and the one above a data set's scan folder."""
    folder = scan.absolute().parent
    return [folder, folder.parent] if folder.name in {Path(name).name for name in _SCAN_FOLDERS} else [folder]
