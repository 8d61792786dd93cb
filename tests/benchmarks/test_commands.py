"""Whole commands, start-up included, on all cores. No other tool does these jobs, so none has a peer."""

import json
import sys

import numpy as np
import pytest

from edgekit.io import open_events, open_recording, read_labels, write_events
from tests import kitti_data, nuscenes_data
from tests.benchmarks import builds, recipes
from tests.benchmarks.drives import kitti_paths, linked_drive
from tests.benchmarks.figures import size, span, times
from tests.benchmarks.timing import QUICK, command, process

SIZES = {"A tenth": 0.1, "Usual": 1, "Ten times": 10}
VERDICTS = 0, 1, 3
# Runs `edgekit train`, and prints the seconds of each step.
TRAINING = """
import sys, time
from edgekit.cli import main
from edgekit.train.loop import Run
train = Run.train
def timed_train(run, learner, learn, *rest):
    def timed(step):
        start_s = time.perf_counter()
        loss = learn(step)
        print("step_s", time.perf_counter() - start_s)
        return loss
    train(run, learner, timed, *rest)
Run.train = timed_train
main(sys.argv[1:])
"""


def cell(run):
    return f"{span(run.seconds)}; {size(run.peak_bytes)}"


def once(record, name, run):
    record("commands", {"Command": name}, {"Time": span(run.seconds), "Peak memory": size(run.peak_bytes)})
    return run.seconds


def at_three_sizes(record, name, usual, unit, run, warm_up=False):
    """`run` takes the input's size. A warm-up fills Numba's cache."""
    amounts = {words: round(factor * usual) for words, factor in SIZES.items()}
    if QUICK:
        runs = dict.fromkeys(SIZES, run(amounts["A tenth"]))
    else:
        if warm_up:
            run(amounts["A tenth"])
        runs = {words: run(amount) for words, amount in amounts.items()}
    cells = {"Usual input": f"{usual:,} {unit}"} | {words: cell(one) for words, one in runs.items()}
    growth = runs["Ten times"].seconds / runs["Usual"].seconds
    record("growth", {"Command": name}, cells | {"Growth in time": times(growth)})


@pytest.mark.parametrize("arguments", ["--help", "boards"])
def test_starting(record, arguments):
    name = f"`edgekit {arguments}`"
    record.goal(name, once(record, name, command(arguments, runs=5)), 0.5, 0.2, span)


@pytest.mark.parametrize("what", ["a scan", "events"])
def test_inspecting_a_file(record, shared, scans, what):
    path = scans[0].path if what == "a scan" else shared / "data/events_prophesee/evt3_sample.raw"
    name = f"`edgekit inspect` on {what}"
    record.goal(name, once(record, name, command("inspect", path, runs=5)), 0.5, 0.2, span)


@pytest.mark.parametrize("recipe", [recipes.LIDAR])
def test_inspecting_a_bundle(record, recipe):
    name = "`edgekit inspect` on a bundle"
    record.goal(name, once(record, name, command("inspect", recipe.bundle, runs=5)), 0.5, 0.2, span)


@pytest.mark.parametrize("recipe", [recipes.LIDAR])
def test_compiling(record, board, recipe, tmp_path):
    """Building the recipe has cached the C core."""
    run = command("compile", recipe.source, "--board", board, "-o", tmp_path / "bundle")
    record.goal("`edgekit compile lidar`", once(record, "`edgekit compile lidar`", run), 30, 10, span)


@pytest.mark.parametrize(
    "recipe",
    [
        *recipes.FRAME_PRESETS,
        recipes.EVENTS,
        recipes.FULL,
        *(recipe.reduced("int8") for recipe in recipes.FRAME_PRESETS),
        *recipes.ZOO,
    ],
)
def test_cost_of_the_build(record, recipe):
    record_cost(record, recipe)


@pytest.mark.parametrize("recipe", recipes.FULL_SIZE)
def test_cost_of_a_full_size_build(record, shared, recipe):
    record_cost(record, recipe)


def record_cost(record, recipe):
    cost = json.loads((builds.built(recipe) / builds.COST).read_text())
    cells = {"Processor time": span(cost["cpu_s"]), "Peak memory": size(cost["peak_bytes"])}
    cells["Library"] = size((recipe.bundle / "libedgekit.so").stat().st_size)
    record("builds", {"Model": recipe.name}, cells)


def test_demo(record, tmp_path):
    record.goal("`edgekit demo`", once(record, "`edgekit demo`", command("demo", "-o", tmp_path)), 120, 45, span)


@pytest.mark.parametrize("recipe", [recipes.LIDAR])
def test_running_on_scans(record, scans, recipe, tmp_path_factory):
    def run(frames):
        folder = tmp_path_factory.mktemp("run")
        return command("run", recipe.bundle, *linked_drive(folder, scans, frames), "-o", folder / "results.jsonl")

    at_three_sizes(record, "`run`, `lidar`", 20, "scans", run)


@pytest.mark.parametrize("recipe", [recipes.EVENTS])
def test_running_on_events(record, shared, recipe, tmp_path):
    """The EVT2 sample, over and over, as a DAT file."""
    recording = open_events(shared / "data/events_prophesee/evt2_sample.raw")
    sample = recording.read()

    def run(count):
        def looped():
            events = sample.copy()
            for first in range(0, count, len(sample)):
                yield events[: count - first]
                events["t"] += np.ptp(sample["t"]) + 1

        write_events(tmp_path / "events.dat", looped(), recording.size)
        return command("run", recipe.bundle, "--events", tmp_path / "events.dat", "-o", tmp_path / "results.jsonl")

    at_three_sizes(record, "`run`, `events`", 3_000_000, "events", run)


def test_eventify(record, scans, tmp_path_factory):
    def run(frames):
        folder = tmp_path_factory.mktemp("eventify")
        return command("eventify", *linked_drive(folder, scans, frames), "-o", folder / "out")

    at_three_sizes(record, "`eventify`", 20, "scans", run)


def test_simulating_scans(record, tmp_path):
    at_three_sizes(
        record, "`simulate`", 20, "scans", lambda n: command("simulate", "--frames", n, "-o", tmp_path), warm_up=True
    )


def test_simulating_events(record, tmp_path):
    def run(duration_ms):
        return command("simulate", "--kind=events", "--seconds", duration_ms / 1000, "-o", tmp_path)

    at_three_sizes(record, "`simulate --kind events`", 2000, "ms", run, warm_up=True)


def test_scoring_nuscenes(record, tmp_path_factory):
    def run(frames):
        folder, data = tmp_path_factory.mktemp("score"), nuscenes_data.DataSet(scenes=frames // 4, samples=4)
        results = nuscenes_data.write_results(folder / "results.jsonl", data.detections, data.times_us)
        return command("score", results, "--labels", data.write(folder / "nuscenes"))

    at_three_sizes(record, "`score`, nuScenes' rules", 40, "key frames", run)


def test_scoring_kitti(record, tmp_path_factory):
    def run(frames):
        folder = tmp_path_factory.mktemp("score")
        root = kitti_data.write_frames(folder / "kitti", frames=frames)
        found = kitti_data.detect(read_labels(root, open_recording(root)))
        return command("score", nuscenes_data.write_results(folder / "results.jsonl", found), "--labels", root)

    at_three_sizes(record, "`score`, KITTI's rules", 40, "frames", run)


@pytest.mark.parametrize("recipe", [recipes.RESIZED[0]])
def test_reporting(record, recipe, tmp_path):
    """The model takes under a millisecond, so most of the time goes to the report."""
    np.savez(feeds := tmp_path / "feeds.npz", **recipe.feeds)

    def run(frames):
        options = "--tensors", feeds, "--frames", frames, "-o", tmp_path / "report"
        return command("accept", recipe.bundle, *options, codes=VERDICTS)

    at_three_sizes(record, "`accept`, a small ONNX model", 200, "results", run)


@pytest.mark.parametrize("recipe", [recipes.LIDAR])
def test_accepting_scans(record, shared, recipe, tmp_path):
    drive, poses = kitti_paths()
    options = "--lidar", drive, "--poses", poses, "--percentile=50", "--frames=20", "-o", tmp_path
    once(
        record,
        "`edgekit accept`, `lidar`, 2 s of labelled scans",
        command("accept", recipe.bundle, *options, codes=VERDICTS),
    )


@pytest.mark.parametrize("preset", ["lidar", "lidar-voxel", "lidar-ptv3", "completion", "events"])
def test_training(record, preset, tmp_path):
    steps = 2 if QUICK else 7
    run = process(sys.executable, "-c", TRAINING, "train", preset, "--steps", steps, "-o", tmp_path / "new.safetensors")
    _, *later_s = (float(line.split()[1]) for line in run.output.splitlines() if line.startswith("step_s"))
    assert len(later_s) == steps - 1
    cells = {"A step": span(np.mean(later_s)), "Start, first step and end": span(run.seconds - sum(later_s))}
    record("training", {"Preset": f"`{preset}`"}, cells | {"Peak memory": size(run.peak_bytes)})
