"""The training loop, with its checkpoint."""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from edgekit.config import PipelineConfig
from edgekit_runtime import EdgekitError
from edgekit_runtime.atomic import replace_file

from .batches import Batches
from .learner import Learner
from .sources import Source

RATE = 4e-3
FINE_TUNING_RATE = 1e-3
WARM_UP_STEPS = 50
DECAY_SHARE = 0.8  # of the run, over which the rate falls to zero
CHECKPOINT_INTERVAL_S = 30.0


def checkpoint_path(output: Path) -> Path:
    return output.with_name(output.name + ".checkpoint")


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
    if output.is_dir():
        raise EdgekitError(f"{output}: is a folder, but the output is a file")
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    learner, batches = Learner(config.detector, device, seed, init), Batches(source, config.detector, seed)
    recipe = config.model_dump_json(exclude={"budget": True, "detector": {"weights"}})
    run = hashlib.sha256(f"{recipe} {source.identity} {steps} {seed}".encode() + (init.read_bytes() if init else b""))
    checkpoint = checkpoint_path(output)

    def save(step: int) -> None:
        _write(checkpoint, learner.state(), {"run": run.hexdigest(), "step": str(step)})

    if checkpoint.exists():
        first = _resume(learner, checkpoint, run.hexdigest())
        report(f"Resuming from step {first} of {checkpoint}")
    else:
        save(first := 0)  # finds an unwritable folder now, not after the work
    report(f"Training on {device.type} for {steps} steps")

    losses, saved_s = [], time.monotonic()
    for step in range(first, steps):
        share = min((step + 1) / WARM_UP_STEPS, 1.0, (1 - step / steps) / DECAY_SHARE)
        losses.append(learner.learn(batches.at(step), share * (FINE_TUNING_RATE if init else RATE)))
        if (elapsed_s := time.monotonic() - saved_s) >= CHECKPOINT_INTERVAL_S:
            save(step + 1)
            left_min = (steps - step - 1) * elapsed_s / len(losses) / 60
            report(f"step {step + 1}: loss {sum(losses) / len(losses):.3f}, {left_min:.0f} min left")
            losses, saved_s = [], time.monotonic()
    _write(output, learner.weights())
    checkpoint.unlink()


def _resume(learner: Learner, checkpoint: Path, run: str) -> int:
    try:
        with safetensors.safe_open(checkpoint, "pt") as file:
            notes = file.metadata() or {}
        if notes.get("run") != run:
            raise EdgekitError(
                f"{checkpoint}: belongs to a run with other inputs or options; repeat that command, or delete the file"
            )
        learner.restore(safetensors.torch.load_file(checkpoint))
    except safetensors.SafetensorError as error:
        raise EdgekitError(f"{checkpoint}: not a whole checkpoint ({error}); delete it to start again") from None
    return int(notes["step"])


def _write(path: Path, tensors: dict[str, Tensor], notes: dict[str, str] | None = None) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise EdgekitError(f"{path}: not written, because training diverged; check the labels' sizes and velocities")
    with replace_file(path) as new:
        new.write_bytes(safetensors.torch.save({name: t.cpu().contiguous() for name, t in tensors.items()}, notes))
