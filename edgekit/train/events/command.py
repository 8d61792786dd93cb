"""From the options of `edgekit train` to a weight file of the event detector."""

from collections.abc import Callable
from pathlib import Path

import torch

from edgekit.event_config import EventsConfig
from edgekit.models.ssla import SSLADet
from edgekit.models.ssla_weights import read_event_weights, write_event_weights
from edgekit_runtime import EdgekitError

from ..device import best_device
from ..loop import Run
from .simulation import Simulation
from .stream import StreamLearner
from .window import WindowLearner


def train_events(
    config: EventsConfig,
    output: Path,
    steps: int,
    seed: int = 0,
    init: Path | None = None,
    events: Path | None = None,
    labels: Path | None = None,
    event_size: str | None = None,
    camera: str | None = None,
    report: Callable[[str], None] = print,
) -> None:
    """Writes the weights to `output` at the end. Until then a checkpoint beside it lets the same call resume."""
    torch.manual_seed(seed)
    if init:
        model, stored = read_event_weights(init)
        config = config.over(stored | {"mode": "stream"})
    else:
        model = SSLADet(config.size, len(config.classes))
    if events:
        raise EdgekitError("only simulated events can be trained on")
    source, device = Simulation(config, seed), best_device()
    recipe = f"{config.model_dump_json(exclude={'weights'})} {source.identity} {steps} {seed}"
    kind = StreamLearner if config.mode == "stream" else WindowLearner
    learner = kind(model.to(device), source, steps, seed, init is not None)
    with Run(output, recipe, init, report) as run:
        run.train(learner, learner.learn, steps, device)
        write_event_weights(output, model, config)
