"""Accuracy of the compiled `completion` preset. Run with `pytest THIS_FILE --benchmark-only`."""

import pytest

from edgekit.io import open_recording
from edgekit.sim import write_drive
from edgekit_runtime import load_sensor
from tests.benchmarks.test_accuracy import whole_drive
from tests.completion_scoring import KITTI_RAW, score_drive, summary

pytestmark = pytest.mark.long


@pytest.fixture
def measure(benchmark, completion_bundle, capsys, request):
    """Scores drives, each (recording, frames), as one set. Returns the fewest points and the gain."""

    def score(drives):
        return [row for drive in drives for row in score_drive(completion_bundle, *drive)]

    def run(drives):
        rows = benchmark.pedantic(score, (drives,), rounds=1)
        fewest, means, gain = summary(rows)
        benchmark.extra_info.update(gain=gain, fewest_points=fewest, scores=means)
        with capsys.disabled():
            print(f"\n{request.node.name}: {len(rows)} scans, {fewest:,} points or more, {gain:.1%} under trivial")
            for name, scores in means.items():
                print(f"  {name:14}", *(f"{key} {value:.3f}" for key, value in scores._asdict().items()), sep="  ")
        return fewest, gain

    return run


def kitti(folder):
    return open_recording(folder / "velodyne_points/data", folder / "oxts")


def test_kitti_20_scans(measure, shared):
    fewest, gain = measure([(kitti(shared / KITTI_RAW), range(0, 20, 2))])
    assert fewest >= 180_000 and gain >= 0.3


def test_kitti_whole_drive(measure):
    recording = kitti(whole_drive())
    assert measure([(recording, range(7, len(recording), 20))])[1] >= 0.3


def test_kitti_whole_drive_in_pieces(measure, tmp_path):
    """Each 20 scans have a map of their own."""

    def drives():
        paths = kitti(whole_drive()).timeline.paths
        for first in range(0, len(paths) - 19, 20):
            (folder := tmp_path / str(first)).mkdir()
            for path in paths[first : first + 20]:
                (folder / path.name).symlink_to(path)
            yield open_recording(folder, whole_drive / "oxts"), (4, 15)

    assert measure(drives())[1] >= 0.1


@pytest.mark.parametrize(
    ("sensor", "scans", "seeds"), [("hdl64e", 20, 12), ("hdl64e", 100, 6), ("vlp32c", 20, 6), ("os1-128", 20, 6)]
)
def test_simulated(measure, tmp_path, sensor, scans, seeds):
    """Drives in which the vehicle stands count too."""

    def drives():
        for seed in range(seeds):
            write_drive(tmp_path, load_sensor(sensor), scans, seed)
            yield open_recording(tmp_path / "scans", tmp_path / "poses.txt", sensor), (scans // 4, 3 * scans // 4)

    assert measure(drives())[1] >= 0.25
