"""int8 and fp16 against our own FP32 and against the peers' int8, and the accuracy that int8 keeps."""

import pytest

import edgekit
from edgekit.accept.metrics import DetectionMetrics
from edgekit.io import open_recording, read_labels
from edgekit.sim import write_drive
from tests.benchmarks.figures import THREADS, span, times
from tests.benchmarks.peers import peers_of
from tests.benchmarks.recipes import BIG_PILLAR, FRAME_PRESETS, FULL, FULL_SIZE, INT8_PILLAR, LIDAR, RESNET
from tests.benchmarks.running import Running
from tests.benchmarks.test_accuracy import argoverse, kitti_drive, kitti_objects

SIMULATED_DRIVES = 8
PAIRS = ("plain", "reduced")


def pairs(recipes, precision, *marks):
    return [pytest.param(recipe, recipe.reduced(precision), marks=marks) for recipe in recipes]


def compare(record, plain, reduced, scans=None):
    peers = None
    for threads in THREADS:
        ours = Running(reduced, threads, scans)
        peers = peers or peers_of(reduced, ours.pipeline, scans)
        cells, ratio, seconds = ours.race(peers(threads), fp32=Running(plain, threads, scans))
        stages = ours.pipeline.manifest["calibration"].values()
        layers = "{} of {}".format(*(sum(stage[count] for stage in stages) for count in ("reduced", "layers")))
        own = {"Layers": layers, "FP32": span(seconds["fp32"]), "Gain": times(seconds["fp32"] / seconds["edgekit"])}
        record("precisions", {"Model": reduced.name, "Threads": threads}, own | cells)
        if plain == BIG_PILLAR and ratio:
            dagger = " \N{DAGGER}" * (not reduced.every_layer)
            record.goal(f"{reduced.name}, against the peers' int8, {THREADS[threads]}{dagger}", ratio, 1.5, 2.5)


@pytest.mark.parametrize(
    PAIRS,
    [
        *pairs(FRAME_PRESETS, "int8"),
        (BIG_PILLAR, INT8_PILLAR),
        *pairs([LIDAR], "fp16"),
        *pairs([FULL, *FULL_SIZE], "int8", pytest.mark.long),
        *pairs([*FRAME_PRESETS[1:], FULL, *FULL_SIZE], "fp16", pytest.mark.long),
    ],
)
def test_scans(record, scans, plain, reduced):
    compare(record, plain, reduced, scans)


@pytest.mark.parametrize(PAIRS, pairs([RESNET], "int8") + pairs([RESNET], "fp16"))
def test_onnx_file(record, plain, reduced):
    compare(record, plain, reduced)


@pytest.fixture(scope="module")
def drives(shared, tmp_path_factory):
    """None of them is calibrated on."""
    folder = tmp_path_factory.mktemp("drives")
    for seed in range(SIMULATED_DRIVES):
        write_drive(folder / str(seed), edgekit.load_sensor("hdl64e"), 20, seed=9000 + seed)
    simulated = [(path, path / "poses.txt", "hdl64e", path / "labels.jsonl") for path in folder.iterdir()]
    return {
        "KITTI": [kitti_drive(shared), kitti_objects(shared)],
        "Argoverse": [argoverse(shared)],
        "simulated": simulated,
    }


def mean_ap(bundle, drives):
    metrics = DetectionMetrics()
    for scans, poses, sensor, labels in drives:
        recording = open_recording(scans, poses, sensor)
        with edgekit.load(bundle, sensor=sensor, threads=1) as pipeline:
            for scan, truth in zip(recording, read_labels(labels, recording), strict=True):
                metrics.add(scan.points, pipeline.push_scan(scan.points, scan.pose, scan.t_us).boxes, truth)
    return metrics.result().mean_ap


@pytest.mark.long
@pytest.mark.parametrize(PAIRS, pairs(FRAME_PRESETS[:3], "int8"))
def test_accuracy(benchmark, drives, plain, reduced):
    def score():
        return {name: [mean_ap(recipe.bundle, some) for recipe in (plain, reduced)] for name, some in drives.items()}

    for name, (plain_ap, reduced_ap) in benchmark.pedantic(score).items():
        print(f"\n{reduced.name}, {name}: mAP {reduced_ap:.4f} against {plain_ap:.4f}, {reduced_ap / plain_ap:.2%}")
