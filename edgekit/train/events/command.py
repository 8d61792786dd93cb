"""From the options of `edgekit train` to a weight file of the event detector."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from edgekit.event_config import IMPORTED, EventsConfig
from edgekit.io import EventDataset
from edgekit.models.ssla import SSLADet
from edgekit.models.ssla_weights import read_event_weights, write_event_weights
from edgekit_runtime import EdgekitError
from edgekit_runtime.cameras import Camera

from ..device import best_device
from ..loop import Run
from .recordings import LabelledEvents, labelled_classes
from .simulation import Simulation
from .source import EventSource
from .stream import StreamLearner
from .window import WindowLearner

MAX_NOTES = 5


def train_events(
    config: EventsConfig,
    output: Path,
    steps: int,
    seed: int = 0,
    init: Path | None = None,
    dataset: EventDataset | None = None,
    camera: Camera | None = None,
    report: Callable[[str], None] = print,
) -> None:
    """Learns from `dataset`, seen through `camera`, or else from simulation.

    Writes the weights to `output` at the end. Until then a checkpoint beside it lets the same call resume.
    """
    start, stored = read_event_weights(init) if init else (None, {})
    config = _settings(config, stored, dataset)
    if start and start.size != config.size:
        raise EdgekitError(f"{init}: is size {start.size}, but events.size is {config.size}")
    torch.manual_seed(seed)
    model = SSLADet(config.size, len(config.classes))
    if start:
        _inherit(model, config.classes, start, stored["classes"])

    source: EventSource
    if dataset is None:
        source = Simulation(config, seed, fine_tuning=init is not None)
    else:
        source = LabelledEvents(config, dataset, camera or Camera(*dataset.size), seed)
    model.to(device := best_device())
    learner: StreamLearner | WindowLearner
    if config.mode == "stream":
        continuing = dataset is None and stored.get("mode") == "stream"
        learner = StreamLearner(model, source, steps, seed, init is not None, continuing)
    else:
        learner = WindowLearner(model, source, steps, seed, init is not None)
    recipe = f"{config.model_dump_json(exclude={'weights'})} {source.identity} {steps} {seed}"
    with Run(output, recipe, init, report) as run:
        names = ", ".join(config.classes) if len(config.classes) < 10 else f"{len(config.classes)} classes"
        report(f"Size {config.size} in {config.mode} mode, on {source.size[0]}x{source.size[1]} pixels: {names}")
        run.train(learner, learner.learn, steps, device)
        write_event_weights(output, model, config)
    notes = [] if dataset is None else dataset.notes
    for note in notes[:MAX_NOTES]:
        report(f"Note: {note}")
    if len(notes) > MAX_NOTES:
        report(f"Note: and {len(notes) - MAX_NOTES:,} more")


def _settings(config: EventsConfig, stored: dict[str, Any], dataset: EventDataset | None) -> EventsConfig:
    """What the user has set, over the data's classes, over the first weights' settings, over the mode's own."""
    if stored and stored["mode"] != config.mode:  # how boxes are decoded goes with the mode
        stored = {name: stored[name] for name in ("size", "classes", "front_end")}
    settings = (IMPORTED if config.mode == "window" else {}) | stored
    if dataset is not None and not labelled_classes(dataset) <= {name.lower() for name in stored.get("classes", ())}:
        settings["classes"] = list(dataset.classes)
    return config.over(settings)


def _inherit(model: SSLADet, classes: list[str], start: SSLADet, start_classes: list[str]) -> None:
    """A class keeps the weights of its namesake. As many classes under all new names are the old ones renamed."""
    new, old = ([name.lower() for name in names] for names in (classes, start_classes))
    if len(new) == len(old) and set(new).isdisjoint(old):
        old = new
    shared = [name for name in new if name in old]
    inherited = start.state_dict()
    for key, tensor in model.state_dict().items():
        if key.startswith("head.cls_preds"):
            tensor[[new.index(name) for name in shared]] = inherited[key][[old.index(name) for name in shared]]
        else:
            tensor.copy_(inherited[key])
