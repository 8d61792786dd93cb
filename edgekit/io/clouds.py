"""A folder of completed scenes, as `edgekit run --clouds` writes it."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from edgekit_runtime import EdgekitError
from edgekit_runtime.atomic import replace_folder

from .scans import scan_name

MARKER = ".edgekit-clouds"


@contextlib.contextmanager
def replace_clouds(folder: Path, scans: Sequence[Path]) -> Iterator[Path]:
    """Yields a folder to fill, which takes the place of an empty folder or of earlier clouds."""
    if folder.is_dir() and any(parent.samefile(folder) for parent in {scan.resolve().parent for scan in scans}):
        raise EdgekitError(f"{folder}: holds the input scans, which would be lost; choose another folder")
    with replace_folder(folder, lambda earlier: (earlier / MARKER).is_file()) as new:
        (new / MARKER).touch()
        yield new


def write_cloud(folder: Path, scan: Path, points: np.ndarray) -> str:
    """Writes binary PLY under the scan's name, and returns the file's."""
    import plyfile

    name = f"{scan_name(scan)}.ply"
    vertices = np.ascontiguousarray(points, "<f4").view([(axis, "<f4") for axis in "xyz"]).reshape(-1)
    plyfile.PlyData([plyfile.PlyElement.describe(vertices, "vertex")], byte_order="<").write(folder / name)
    return name
