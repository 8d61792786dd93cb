"""The study from start to end: weights, bundles, drives and the two output files."""

import contextlib
import dataclasses
import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from edgekit.accept.machine import describe_machine, describe_versions
from edgekit.config import SweepMode
from edgekit_runtime import EdgekitError, Pipeline, Sensor
from edgekit_runtime.atomic import LISTING, replace_folder
from edgekit_runtime.bundle import sha256_of
from edgekit_runtime.scratch import scratch_folder
from edgekit_targets.kept import keeping

from .drives import Data
from .experiments import PAIRED_MODES, WAYMO, WAYMO_SETTINGS, Experiments, Pipelines
from .networks import MODES, Backbone
from .tables import as_markdown

JSON_FILE, MARKDOWN_FILE = "study.json", "study.md"
WEIGHTS_FOLDER = "trained"


def run_study(
    backbones: Sequence[Backbone],
    given: Mapping[str, Path],
    data: Data,
    output: Path,
    steps: int,
    seed: int,
    report: Callable[[str], None],
) -> dict[str, Any]:
    """Trains the backbones whose weights are not `given`. Returns what study.json holds."""
    plain, weights = backbones[0], dict(given)
    sources = {item.name: data.training(item.config) for item in backbones if item.name not in given}
    with replace_folder(output, is_study) as new, contextlib.ExitStack() as stack:
        _check_room(output)
        scratch = stack.enter_context(scratch_folder())
        stack.enter_context(keeping(scratch))  # a backbone's bundles differ only in their windows

        def load(item: Backbone, modes: Sequence[SweepMode], sensor: Sensor, *settings: str) -> Pipelines:
            pipelines = {}
            for mode in modes:
                report(f"{item.name}: compiling for {mode}{' in the Waymo setting' if settings else ''}")
                bundle = Path(tempfile.mkdtemp(dir=scratch))
                item.compile(weights[item.name], bundle, [*settings, f"window.mode={mode}"])
                pipelines[mode] = stack.enter_context(Pipeline(bundle, sensor))
            return pipelines

        # Given weights come first, so that a file that does not fit is refused before any training.
        loaded = {item.name: load(item, MODES, data.sensor) for item in backbones if item.name in given}
        for item in backbones:
            if item.name in sources:
                output.mkdir(parents=True, exist_ok=True)
                (output / LISTING).touch()  # a stopped study's folder is then known as one
                weights[item.name] = item.train(sources[item.name], output / WEIGHTS_FOLDER, steps, seed, report)
                loaded[item.name] = load(item, MODES, data.sensor)
        loaded = {item.name: loaded[item.name] for item in backbones}

        experiments = Experiments(plain.config, data.sensor, loaded, load(plain, PAIRED_MODES, WAYMO, *WAYMO_SETTINGS))
        for index in range(data.drives):
            report(f"drive {index + 1} of {data.drives}")
            experiments.add(data.drive(index), index)
        report("scoring")
        study = {
            "format": "edgekit-study",
            "format_version": 1,
            "source": plain.source,
            "pipeline": plain.config.model_dump(mode="json", exclude={"lidar": {"weights"}}, exclude_none=True),
            "simulated": data.simulated,
            "data": data.description,
            "drives": data.drives,
            "sensor": dataclasses.asdict(data.sensor),
            "machine": describe_machine(),
            "versions": describe_versions(),
            "backbones": {
                item.name: {
                    "parameters": item.parameters(),
                    "weights": str(weights[item.name]),
                    "sha256": sha256_of(weights[item.name]),
                    "training": None if item.name in given else {"steps": steps, "seed": seed},
                }
                for item in backbones
            },
            **experiments.tables(),
            "notes": [*fairness_notes(list(loaded), given), *experiments.notes()],
        }
        (new / JSON_FILE).write_text(json.dumps(study, indent=2) + "\n")
        (new / MARKDOWN_FILE).write_text(as_markdown(study), encoding="utf-8")
    return study


def fairness_notes(names: Sequence[str], given: Mapping[str, Path]) -> list[str]:
    notes = []
    if len(names) == 1:
        notes.append("This pipeline has no event-aware backbone (`event_aware_levels`), so those rows are left out.")
    if given:
        notes.append("Given weights are fair only if they learnt from all four inputs, and from no scan tested on.")
    if len(names) > 1 and given:
        known = "One backbone was trained here and one given" if len(given) == 1 else "Both backbones were given"
        notes.append(f"{known}: unless they were trained alike, their difference is also one of training.")
    return notes


def is_study(folder: Path) -> bool:
    return (folder / LISTING).is_file() and _listed(folder) <= {JSON_FILE, MARKDOWN_FILE}


def _listed(folder: Path) -> set[str]:
    return set((folder / LISTING).read_text(errors="replace").splitlines())


def _check_room(output: Path) -> None:
    """`replace_folder` would refuse this too, but only after the work."""
    for name in (JSON_FILE, MARKDOWN_FILE):
        if (output / name).exists() and name not in _listed(output):
            raise EdgekitError(f"{output / name}: was not written by a study and is in the way; move it")
