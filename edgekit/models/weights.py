"""Weight files: safetensors of a model's state dict."""

from pathlib import Path

import safetensors
import safetensors.torch
from torch import nn

from edgekit_runtime import EdgekitError


def load_weights(model: nn.Module, path: Path) -> None:
    """Fills the model, or names the first tensor that does not fit it."""
    try:
        state = safetensors.torch.load(path.read_bytes())
    except safetensors.SafetensorError as error:
        raise EdgekitError(f"{path}: not a whole safetensors file ({error})") from None
    wanted = model.state_dict()
    for name in sorted(wanted.keys() | state.keys()):
        have, need = (f"shape {tuple(side[name].shape)}" if name in side else "none" for side in (state, wanted))
        if have != need:
            raise EdgekitError(f"{path}: weights of another model: for '{name}' it has {have}, the pipeline {need}")
        if not state[name].isfinite().all():
            raise EdgekitError(f"{path}: '{name}' holds NaN or infinity")
    model.load_state_dict(state)
