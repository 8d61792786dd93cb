"""Reading a scan from an open recording, against the libraries of its format. All give the same arrays.

Times are of one thread's processor time, with the file in the page cache. The comparison for pcap runs only where
ouster-sdk can be imported: it pins other versions of edgekit's libraries, so install it apart and add it to PYTHONPATH.
"""

import sys
import time

import numpy as np
import plyfile
import pytest
from mcap.reader import make_reader
from rosbags.highlevel import AnyReader

from edgekit.io import open_recording
from tests import point_readers as peers
from tests.bags import PERIOD_NS, START_NS, Messages, as_records, typestore, write_recording
from tests.benchmarks.figures import against, size, span, times
from tests.benchmarks.timing import QUICK, process

ROUNDS, BAG_SCANS, CLOUD = 1 if QUICK else 15, 6, "sensor_msgs/msg/PointCloud2"
KITTI = "kitti_raw_0005/2011_09_26/2011_09_26_drive_0005_sync/velodyne_points/data/0000000126.bin"
OUSTER_POINT = {"x": ("f4", 0), "y": ("f4", 4), "z": ("f4", 8), "intensity": ("f4", 16), "t": ("u4", 20)}


def compare(record, name, recording, **others):
    """Each of `others` yields every scan. They take turns with edgekit, and the least time of each counts."""
    readers = {"edgekit": lambda: (scan.points for scan in recording), **others}
    best_s = dict.fromkeys(readers, np.inf)
    for _ in range(ROUNDS):
        for peer, read in readers.items():
            start_s = time.thread_time()
            assert sum(map(len, read())) > 0
            best_s[peer] = min(best_s[peer], (time.thread_time() - start_s) / len(recording))
    for read in others.values():
        np.testing.assert_allclose(np.sort(next(iter(read())), 0), np.sort(recording[0].points, 0), atol=1e-4)
    cells, ratio = against(best_s)
    record("readers", {"Format": name}, {"Points": f"{len(recording[0].points):,}"} | cells)
    record.goal(f"Reading a scan against the fastest library: {name}", ratio, 1)


@pytest.mark.parametrize(
    ("name", "pattern", "peer", "read"),
    [
        ("KITTI", KITTI, "numpy", peers.read_bin),
        ("nuScenes", "nuscenes/*", "numpy", peers.read_bin),
        ("PLY", "argoverse1/lidar/*", "plyfile", peers.read_ply),
        ("Feather", "argoverse2/*/sensors/lidar/*", "pyarrow", peers.read_feather),
        ("PCD binary", "point_formats/1673*", "pypcd4", peers.read_pcd),
        ("PCD ascii", "point_formats/1691*", "pypcd4", peers.read_pcd),
        ("PCD compressed", "point_formats/kneeling*", "pypcd4", peers.read_pcd),
    ],
)
def test_files(record, shared, name, pattern, peer, read):
    path = min((shared / "data").glob(pattern))
    compare(record, name, open_recording(path), **{peer: lambda: [read(path)[0]]})


def test_written_files(record, shared, tmp_path):
    np.save(path := tmp_path / "0.npy", peers.read_bin(shared / "data" / KITTI)[0])
    compare(record, "`.npy`", open_recording(path), numpy=lambda: [peers.read_npy(path)[0]])


def test_text_ply(record, shared, tmp_path):
    vertices = as_records(peers.read_bin(shared / "data" / KITTI)[0][:5000])
    plyfile.PlyData([plyfile.PlyElement.describe(vertices, "vertex")], text=True).write(path := tmp_path / "0.ply")
    compare(record, "PLY text", open_recording(path), plyfile=lambda: [peers.read_ply(path)[0]])


@pytest.mark.parametrize("kind", ["ros1", "ros1-lz4", "sqlite", "mcap", "mcap-zstd", "mcap-lz4"])
def test_bags(record, shared, tmp_path, kind):
    """A KITTI scan in the 48-byte points of Ouster's driver."""
    points, messages = peers.read_bin(shared / "data" / KITTI)[0], Messages(kind)
    records = np.zeros(len(points), OUSTER_POINT | {"other": ("u4", 44)})
    for name, column in zip(OUSTER_POINT, (*points.T, np.linspace(0, 1e8, len(points))), strict=True):
        records[name] = column
    for frame in range(BAG_SCANS):
        messages.cloud("/points", START_NS + frame * PERIOD_NS, records)
    path, store = messages.write(tmp_path), typestore(messages.is_ros1)
    decode = store.deserialize_ros1 if messages.is_ros1 else store.deserialize_cdr

    def scans(stored):
        return (peers.from_message(decode(data, CLOUD))[0] for data in stored)

    with AnyReader([path]) as bag, (path if path.is_file() else path / "metadata.yaml").open("rb") as file:
        others = {"rosbags": lambda: scans(data for *_, data in bag.messages())}
        if path.suffix == ".mcap":
            reader = make_reader(file)
            others["mcap"] = lambda: scans(message.data for *_, message in reader.iter_messages())
        compare(record, f"Bag, {kind}", open_recording(path), **others)


def test_pcap(record, shared):
    core, pcap = (pytest.importorskip(f"ouster.sdk.{name}") for name in ("core", "pcap"))
    recording = open_recording(shared / "data/ouster_pcap")
    path, metadata = map(str, recording.files[:2])
    source = pcap.PcapFrameSetSource(path, meta=[metadata])
    to_xyz = core.XYZLutFloat(source.sensor_info[0])

    def scans():
        for [frame] in source:
            ranges = frame.field("RANGE")
            places = np.flatnonzero(ranges)
            points = np.empty((len(places), 4), np.float32)
            points[:, :3] = to_xyz(ranges).reshape(-1, 3).take(places, axis=0)
            points[:, 3] = frame.field("REFLECTIVITY").take(places)
            (frame.timestamp - frame.timestamp[0]).astype(np.float32).take(places % ranges.shape[1])
            yield points

    compare(record, "pcap", recording, **{"ouster-sdk": scans})


@pytest.mark.parametrize("kind", ["ros1", "sqlite", "mcap-zstd", "pcap"])
def test_ten_times_as_long(record, tmp_path, kind):
    """Opening and reading 20 and 200 scans of 30,000 points, each time in a new process."""
    code = (
        "import sys, time; from edgekit.io import open_recording;"
        "read = lambda path: sum(1 for _ in open_recording(path, sensor='hdl64e'));"
        "read(sys.argv[1]); start_s = time.process_time(); read(sys.argv[2]);"
        "print(time.process_time() - start_s)"
    )
    paths = [write_recording(tmp_path / str(frames), kind, frames) for frames in (20, 200)]
    runs = [process(sys.executable, "-c", code, paths[0], path) for path in paths]
    cells = {
        words: f"{span(float(run.output))}; {size(run.peak_bytes)}"
        for words, run in zip(("20 scans", "200 scans"), runs, strict=True)
    }
    record(
        "lengths", {"Format": kind}, cells | {"Growth in time": times(float(runs[1].output) / float(runs[0].output))}
    )
