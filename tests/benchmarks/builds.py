"""Compiles each bundle once, in a process of its own, and keeps it for as long as the sources stay the same."""

import collections
import functools
import gc
import hashlib
import json
import multiprocessing
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

from edgekit_targets.board import load_board
from edgekit_targets.kept import keeping

BOARD = os.environ.get("EDGEKIT_BENCH_BOARD", "host")
ROOT = Path(__file__).parents[2]
STORE = ROOT / "build" / "benchmarks"
SOURCES = [f"{folder}/**/*" for folder in ("edgekit", "export", "targets", "runtime", "boards")]
SOURCES += ["tests/*.py", *(f"tests/benchmarks/{name}.py" for name in ("recipes", "drives", "convolutions", "zoo*"))]
COST = "cost.json"  # written last, so it marks a finished build

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["edgekit.compile.pipeline", "edgekit.compile.onnx_file", "onnxscript.optimizer"])
_locks = collections.defaultdict(threading.Lock)


def sources_digest():
    digest = hashlib.sha256(repr([load_board("host"), *map(version, ["apache-tvm", "torch", "onnx"])]).encode())
    for path in sorted(path for pattern in SOURCES for path in ROOT.glob(pattern)):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


@functools.cache
def _store():
    current = STORE / sources_digest()
    current.mkdir(parents=True, exist_ok=True)
    for outdated in set(STORE.iterdir()) - {current}:
        shutil.rmtree(outdated)
    return current


def _build(recipe, folder):
    with (folder / "log").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    gc.set_threshold(100_000)  # as the command line does
    compile_it, kept = recipe.prepare(folder), folder.with_name((recipe.base or recipe).slug) / "kept"
    kept.mkdir(exist_ok=True)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of seeding the weights
    before_s = sum(os.times()[:4])
    with keeping(kept):
        compile_it()
    peak_bytes = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    (folder / COST).write_text(json.dumps({"cpu_s": sum(os.times()[:4]) - before_s, "peak_bytes": peak_bytes}))


@functools.cache  # so that a build that fails is tried once
def _build_if_missing(recipe):
    folder = recipe.place(_store())
    if not (folder / COST).exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        process = _processes.Process(target=_build, args=(recipe, folder))
        process.start()
        process.join()
    return folder


def _attempt(recipe):
    if recipe.base:
        _attempt(recipe.base)
    with _locks[recipe]:
        return _build_if_missing(recipe)


def built(recipe):
    """The recipe's folder, with the bundle in it."""
    folder = _attempt(recipe)
    if not (folder / COST).exists():
        raise RuntimeError(f"{recipe.name} did not compile:\n{(folder / 'log').read_text()}")
    return folder


def build_ahead(recipes):
    """On every core, the slow ones first. A failure is left for the benchmarks that need that bundle."""
    _store()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(_attempt, sorted(dict.fromkeys(recipes), key=lambda recipe: recipe.urgency, reverse=True)))
