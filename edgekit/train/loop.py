"""The training loop, with its checkpoint."""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, Self

import torch
from torch import Tensor

from edgekit.config import PipelineConfig
from edgekit.models.weights import read_tensors, write_tensors
from edgekit_runtime import EdgekitError

from .batches import Batches
from .device import best_device
from .learner import Learner
from .sources import Source

RATE = 4e-3
FINE_TUNING_RATE = 1e-3
WARM_UP_STEPS = 50
DECAY_SHARE = 0.8  # of the run, over which the rate falls to zero
CHECKPOINT_INTERVAL_S = 30.0


class Resumable(Protocol):
    def state(self) -> dict[str, Tensor]: ...

    def restore(self, state: dict[str, Tensor]) -> None: ...


def checkpoint_path(output: Path) -> Path:
    return output.with_name(output.name + ".checkpoint")


def rate_share(step: int, steps: int) -> float:
    """A short warm-up, a plateau and a linear decay."""
    return min((step + 1) / WARM_UP_STEPS, 1.0, (1 - step / steps) / DECAY_SHARE)


def train_detector(
    config: PipelineConfig,
    source: Source,
    output: Path,
    steps: int,
    seed: int = 0,
    init: Path | None = None,
    report: Callable[[str], None] = print,
) -> None:
    """Writes the weights to `output` at the end. Until then a checkpoint beside it lets the same call resume."""
    device = best_device()
    learner = Learner(config.detector, device, seed, init)
    batches = Batches(source, config.detector, config.window.max_points, seed)
    settings = config.model_dump_json(
        exclude={"budget": True, "completion": True, "events": True, "lidar": {"weights"}}, by_alias=True
    )
    recipe = f"{settings} {source.identity} {steps} {seed}"

    def learn(step: int) -> float:
        return learner.learn(batches.at(step), rate_share(step, steps) * (FINE_TUNING_RATE if init else RATE))

    with Run(output, recipe, init, report) as run:
        run.train(learner, learn, steps, device)
        write_tensors(output, learner.weights())


class Run:
    """The checkpoint of one command. It is deleted when the `with` block, which writes the weights, succeeds."""

    def __init__(self, output: Path, recipe: str, init: Path | None, report: Callable[[str], None]) -> None:
        if output.is_dir():
            raise EdgekitError(f"{output}: is a folder, but the output is a file")
        self._checkpoint, self._report = checkpoint_path(output), report
        self._digest = hashlib.sha256(recipe.encode() + (init.read_bytes() if init else b"")).hexdigest()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None:
            self._checkpoint.unlink()

    def train(self, learner: Resumable, learn: Callable[[int], float], steps: int, device: torch.device) -> None:
        """Calls `learn`, which returns the loss, for each step that the checkpoint does not cover."""
        if self._checkpoint.exists():
            first = self._resume(learner)
            self._report(f"Resuming from step {first} of {self._checkpoint}")
        else:
            self._save(learner, first := 0)  # finds an unwritable folder now, not after the work
        self._report(f"Training on {device.type} for {steps} steps")

        losses, saved_s = [], time.monotonic()
        for step in range(first, steps):
            losses.append(learn(step))
            if (elapsed_s := time.monotonic() - saved_s) >= CHECKPOINT_INTERVAL_S:
                self._save(learner, step + 1)
                left_min = (steps - step - 1) * elapsed_s / len(losses) / 60
                self._report(f"step {step + 1}: loss {sum(losses) / len(losses):.3f}, {left_min:.0f} min left")
                losses, saved_s = [], time.monotonic()

    def _save(self, learner: Resumable, step: int) -> None:
        write_tensors(self._checkpoint, learner.state(), {"run": self._digest, "step": str(step)})

    def _resume(self, learner: Resumable) -> int:
        path = self._checkpoint
        try:
            state, notes = read_tensors(path)
        except EdgekitError:
            raise EdgekitError(f"{path}: not a whole checkpoint; delete it to start again") from None
        if notes.get("run") != self._digest:
            raise EdgekitError(
                f"{path}: belongs to a run with other inputs or options; repeat that command, or delete the file"
            )
        learner.restore(state)
        return int(notes["step"])
