"""The same frames through a C program, a Python program and `edgekit run`: a new process each, on one thread."""

import itertools
import statistics
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.benchmarks import recipes
from tests.benchmarks.drives import linked_drive, there_and_back
from tests.benchmarks.figures import size, span
from tests.benchmarks.timing import QUICK, command, process
from tests.runtime.c_programs import call

SCANS = """
import sys, time, numpy as np, edgekit_runtime
pipeline, file = edgekit_runtime.load(sys.argv[1], threads=1), open(sys.argv[3], "rb")
for index in range(int(sys.argv[2])):
    pose = np.fromfile(file, "f8", 16).reshape(4, 4)
    points = np.fromfile(file, "f4", 4 * np.fromfile(file, "i4", 1)[0]).reshape(-1, 4)
    start_s = time.perf_counter()
    pipeline.push_scan(points, pose, 100_000 * index)
    print(time.perf_counter() - start_s)
"""
TENSORS = """
import sys, time, numpy as np, edgekit_runtime
pipeline, feeds = edgekit_runtime.load(sys.argv[1], threads=1), dict(np.load(sys.argv[3]))
for index in range(int(sys.argv[2])):
    start_s = time.perf_counter()
    pipeline.run(feeds)
    print(time.perf_counter() - start_s)
"""
FRAMES = {recipes.BIG_PILLAR: 20, recipes.BIG_VOXEL: 4, recipes.BIG_PTV3: 3, recipes.BIG_COMPLETION: 2}
USUAL_FRAMES = 40


def c_program(source, bundle, folder, *options, library="libedgekit.so"):
    libraries = bundle / library, f"-Wl,-rpath,{bundle}", "-lm", "-pthread"
    call("gcc", "-O2", f"-I{bundle}", *options, Path(__file__).with_name(source), *libraries, "-o", folder / "program")
    return folder / "program"


def frame_cell(run):
    """The first frame is left out, as it is from the command's figure."""
    return f"{span(statistics.mean(map(float, run.output.split()[1:])))}; {size(run.peak_bytes)}"


@pytest.mark.parametrize(
    "recipe",
    [
        *recipes.FRAME_PRESETS,
        recipes.FULL,
        recipes.BIG_PILLAR,
        recipes.BIG_COMPLETION,
        *(pytest.param(recipe, marks=pytest.mark.long) for recipe in (recipes.BIG_VOXEL, recipes.BIG_PTV3)),
    ],
)
def test_scans(record, scans, recipe, tmp_path):
    frames, bundle, stream = 2 if QUICK else FRAMES.get(recipe, USUAL_FRAMES), recipe.bundle, tmp_path / "scans"
    with stream.open("wb") as file:
        for points, pose, _ in itertools.islice(there_and_back(scans), frames):
            file.writelines([np.float64(pose).tobytes(), np.int32(len(points)).tobytes(), points.tobytes()])
    c = process(c_program("frames.c", bundle, tmp_path, "-DTAKES_SCANS=1"), frames, stream)
    python = process(sys.executable, "-c", SCANS, bundle, frames, stream)
    stream.unlink()
    run = "run", bundle, "--threads=1", "-o", tmp_path / "results.jsonl"
    one = command(*run, *linked_drive(tmp_path / "one", scans, 1), runs=1 if recipe.is_full_size else 3)
    many = command(*run, *linked_drive(tmp_path / "many", scans, frames))
    cells = {"C": frame_cell(c), "Python": frame_cell(python)}
    cells["`edgekit run`"] = f"{span((many.seconds - one.seconds) / (frames - 1))}; {size(many.peak_bytes)}"
    record("interfaces", {"Model": recipe.name}, cells | {"The command on one frame": span(one.seconds)})
    if recipe == recipes.LIDAR:
        record.goal(f"{recipe.name}, peak memory of a run", many.peak_bytes, 150e6, 60e6, size)
    if recipe == recipes.BIG_COMPLETION:
        record.goal(f"{recipe.name}, peak memory", many.peak_bytes, 1e9, 500e6, size)


@pytest.mark.parametrize("recipe", recipes.ZOO)
def test_tensors(record, recipe, tmp_path):
    frames, bundle, feeds = 2 if QUICK else 20, recipe.bundle, tmp_path / "feeds.npz"
    np.savez(feeds, **recipe.feeds)
    (tmp_path / "inputs").write_bytes(b"".join(array.tobytes() for array in recipe.feeds.values()))
    c = process(c_program("frames.c", bundle, tmp_path, "-DTAKES_SCANS=0"), frames, tmp_path / "inputs")
    python = process(sys.executable, "-c", TENSORS, bundle, frames, feeds)
    one = command("run", bundle, "--tensors", feeds, "--threads=1", "-o", tmp_path / "out.npz")
    cells = {"C": frame_cell(c), "Python": frame_cell(python), "`edgekit run`": size(one.peak_bytes)}
    record("interfaces", {"Model": recipe.name}, cells | {"The command on one frame": span(one.seconds)})
