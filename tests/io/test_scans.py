import subprocess
import sys

import numpy as np
import plyfile
import pytest

from edgekit import EdgekitError
from edgekit.io import open_recording

POINTS = np.float32([[1, 2, 3, 4], [np.nan, 6, 7, 8], [9, 10, 11, 12]])


def write_ply(path, text=False):
    names = "intensity,x,y,z,ring"
    vertices = np.rec.fromarrays([POINTS[:, 3], *POINTS.T[:3], [0] * 3], names=names, formats="u1,f8,f8,f8,u2")
    plyfile.PlyData([plyfile.PlyElement.describe(vertices, "vertex")], text=text, byte_order=">").write(path)


WRITERS = {
    "a.bin": POINTS.tofile,
    "a.BIN": POINTS.tofile,
    "a.Pcd.bin": np.pad(POINTS, ((0, 0), (0, 1))).tofile,
    "a.npy": lambda path: np.save(path, np.asfortranarray(POINTS, np.float64)),
    "records.npy": lambda path: np.save(path, np.rec.fromarrays(POINTS.T, names="X,Y,Z,Intensity")),
    "a.ply": write_ply,
    "text.ply": lambda path: write_ply(path, text=True),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_points(tmp_path, name):
    WRITERS[name](tmp_path / name)
    recording = open_recording(tmp_path / name)
    (scan,) = recording
    np.testing.assert_array_equal(scan.points, POINTS, strict=True)
    assert scan.points.flags.c_contiguous and scan.pose is None
    assert recording.point_counts() == [3]


@pytest.mark.parametrize("name", ["a.bin", "a.Pcd.bin", "a.npy", "a.ply"])
def test_a_cut_scan_is_refused_on_opening(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(EdgekitError, match=f"{name}.*cut short"):
        open_recording(tmp_path)


def test_an_lfs_pointer_of_a_plausible_size_is_refused(tmp_path):
    (tmp_path / "0.bin").write_bytes(b"version https://git-lfs.github.com/spec/v1\n".ljust(128))
    with pytest.raises(EdgekitError, match=r"0\.bin.*Git LFS"):
        open_recording(tmp_path)


@pytest.mark.parametrize("array", [np.zeros((3, 100)), np.zeros(12), np.array([[None] * 4])])
def test_arrays_that_are_no_scans_are_refused(tmp_path, array):
    np.save(tmp_path / "0.npy", array)
    with pytest.raises(EdgekitError, match=r"0\.npy"):
        open_recording(tmp_path)


def test_an_empty_file_is_an_empty_scan(tmp_path):
    (tmp_path / "0.bin").touch()
    assert open_recording(tmp_path)[0].points.shape == (0, 4)


@pytest.mark.parametrize("folder", ["", "velodyne", "velodyne_points/data", "scans", "lidar"])
def test_scans_are_found_in_natural_order_among_stray_files(make_scans, tmp_path, folder):
    scans = make_scans(["s2.bin", "S10.BIN", "s11.bin"], folder)
    for stray in (".DS_Store", "._s2.bin", "Thumbs.db", "desktop.ini", "README.md"):
        (scans / stray).write_text("stray")
    recording = open_recording(tmp_path)
    assert [(scan.frame, scan.points[0, 0]) for scan in recording] == [(0, 0), (1, 1), (2, 2)]
    assert recording[-1].frame == 2


def test_folders_without_scans_or_with_two_formats_are_refused(tmp_path, make_scans):
    with pytest.raises(EdgekitError, match="no scans"):
        open_recording(tmp_path)
    with pytest.raises(EdgekitError, match="several formats"):
        open_recording(make_scans(["0.bin", "0.ply"]))


@pytest.mark.parametrize(
    ("names", "times_us"),
    [
        ([7, 8, 11], [0, 100_000, 400_000]),
        (["f3_lidar0.bin", "f5_lidar0.bin"], [0, 200_000]),
        (["a.bin", "b.bin"], [0, 100_000]),
        (["PC_315000000000001000.bin", "PC_315000000100002000.bin"], [315000000000001, 315000000100002]),
        (["n1__1500000000000001.bin", "n1__1500000000050002.bin"], [1500000000000001, 1500000000050002]),
        (["1500000000.15.bin", "1500000000.2.bin"], [1500000000150000, 1500000000200000]),
    ],
)
def test_times_from_names(make_scans, names, times_us):
    assert [scan.t_us for scan in open_recording(make_scans(names))] == times_us


@pytest.mark.parametrize(
    "text",
    [
        "0\n1.0e-1\n0.25\n0.5\n",
        "time\r\n0.1\r\n\r\n0,25\r\n",
        "1970-01-01 00:00:00.100000123\n1970-01-01 00:00:00.250000000\n",
    ],
)
def test_times_from_a_file_for_the_drive_or_for_the_scans(make_scans, tmp_path, text):
    (tmp_path / "times.txt").write_text(text)
    assert [scan.t_us for scan in open_recording(make_scans([1, 2], "velodyne"))] == [100_000, 250_000]


def test_times_must_rise(make_scans, tmp_path):
    (tmp_path / "times.txt").write_text("1\n1\n")
    with pytest.raises(EdgekitError, match=r"times\.txt.*000001\.bin"):
        open_recording(make_scans([0, 1]))


def test_reading_needs_no_heavy_library():
    code = "import sys, edgekit.cli; print({'torch', 'tvm', 'scipy', 'numba', 'shapely', 'plyfile'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
