"""A completion network, its optimiser and one step of learning."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from edgekit.models.rapidlidar import DeformableAttention, RapidLiDAR
from edgekit_runtime import EdgekitError

from ..device import has_bf16
from ..loop import rate_share
from ..optimizer import MIN_MUON_WIDTH, Optimizer, restore_learning
from .examples import Examples
from .fused import fused_model
from .loss import completion_loss
from .scenes import Source

RATE = 3e-3
FINE_TUNING_RATE = 1e-3
# Few queries make a step cheap, but teach the points to spread too far. So their number grows as the run ends.
FEW_QUERIES, MOST_QUERIES = 6000, 40_000
GROWING_SHARE = 0.3  # of the run
# A real street bears out fewer guesses than a simulated one, so the run ends with stray points costing more.
CAUTION, CAUTIOUS_SHARE = 1.35, 0.25
USUAL_PLACE_M = (20.0, 20.0, 1.0)
USUAL_MOVE_M = (2.0, 2.0, 0.3)
USUAL_OFFSET_M = (0.7, 0.7, 0.2)


class Learner:
    """The first and last layers learn on values of like size. `trained` folds those gains in, for values in metres."""

    def __init__(
        self, start: RapidLiDAR, source: Source, steps: int, seed: int, rate: float, device: torch.device
    ) -> None:
        self._config, self._steps, self._seed, self._rate, self._device = start.config, steps, seed, rate, device
        self._examples = Examples(source, seed)
        self._model = (fused_model if device.type == "cpu" else RapidLiDAR)(start.config).to(device)
        self._gains = {name: gain.to(device) for name, gain in _gains(start).items()}
        self._model.load_state_dict(start.state_dict())
        for name, parameter in self._model.named_parameters():
            if name in self._gains:
                parameter.data /= self._gains[name]
            if parameter.ndim >= 4:
                parameter.data = parameter.data.movedim(1, -1).contiguous().movedim(-1, 1)
        self._optimizer = Optimizer(self._model, self._as_matrix, max_norm=1.0)

    def learn(self, step: int) -> float:
        """Returns the loss before the step."""
        config, rng = self._config, np.random.default_rng((self._seed, step))
        example = self._examples.at(step, rng)
        growth = max(1 - (1 - step / self._steps) / GROWING_SHARE, 0)
        count = min(round(FEW_QUERIES * (MOST_QUERIES / FEW_QUERIES) ** growth), config.queries)
        seeds = ((np.arange(count) + rng.random(count)) * config.input_points / count).astype(np.int64)
        if config.references == "published":  # a query looks round others, which must be anywhere
            rng.shuffle(seeds)
        arrays = example.inputs, seeds, rng.standard_normal((count, 3), np.float32)
        inputs = tuple(torch.as_tensor(array, device=self._device) for array in arrays)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=has_bf16(self._device)):
            completed = torch.func.functional_call(self._model, self._in_metres(), inputs, tie_weights=False)
        if not completed.sum().isfinite():
            raise EdgekitError(f"training diverged at step {step}; try another --seed")
        caution = CAUTION if step >= (1 - CAUTIOUS_SHARE) * self._steps else 1.0
        loss = completion_loss(completed.flatten(0, 1), example, config, rng, caution)
        loss.backward()
        self._optimizer.step(self._rate * rate_share(step, self._steps))
        return loss.item()

    def trained(self) -> RapidLiDAR:
        model = RapidLiDAR(self._config)
        model.load_state_dict(self._model.state_dict() | self._in_metres())
        return model.eval()

    def state(self) -> dict[str, Tensor]:
        return self._model.state_dict() | self._optimizer.state()

    def restore(self, state: dict[str, Tensor]) -> None:
        restore_learning(self._model, self._optimizer, state)

    def _in_metres(self) -> dict[str, Tensor]:
        return {name: self._model.get_parameter(name) * gain for name, gain in self._gains.items()}

    def _as_matrix(self, name: str, tensor: Tensor) -> Tensor | None:
        hidden = tensor.ndim >= 2 and min(tensor.shape[:2]) >= MIN_MUON_WIDTH and "residual_mlp.4" not in name
        return tensor.movedim(1, -1).flatten(1) if hidden else None


def _gains(model: RapidLiDAR) -> dict[str, Tensor]:
    config, first = model.config, "adaptive_init.displacement_mlp.mlp.0.weight"
    gains = {first: torch.ones(model.get_parameter(first).shape[1])}
    gains[first][config.latent : config.latent + 3] /= torch.tensor(USUAL_PLACE_M)
    outputs = {"adaptive_init.displacement_mlp.mlp.4": torch.tensor(USUAL_MOVE_M) / config.s_max_m}
    for name, layer in model.named_modules():
        if name.endswith("residual_mlp.4"):
            outputs[name] = torch.tensor(USUAL_OFFSET_M).repeat(len(layer.get_parameter("bias")) // 3)
    for name, gain in outputs.items():
        gains |= {f"{name}.weight": gain[:, None], f"{name}.bias": gain}
    return gains


@torch.no_grad()
def untrained(model: RapidLiDAR) -> RapidLiDAR:
    """Sets a new model to leave its seeds in place, spread its points round them, and look in a direction a head."""
    for name, gain in _gains(model).items():
        model.get_parameter(name).mul_(gain * (not name.startswith("adaptive_init.displacement_mlp.mlp.4")))
        if name.endswith("residual_mlp.4.bias"):
            model.get_parameter(name).normal_(0, 0.3).mul_(gain)
    for layer in model.modules():
        if isinstance(layer, DeformableAttention):
            for parameter in (layer.sampling_offsets.weight, *layer.attention_weights.parameters()):
                nn.init.zeros_(parameter)
            heads, _, samples = layer.shape
            angles = torch.arange(heads) * 2 * math.pi / heads
            directions = torch.stack([angles.cos(), angles.sin()], dim=1)[:, None, None]
            layer.sampling_offsets.bias.view(*layer.shape, 2).copy_(directions * torch.arange(1, samples + 1)[:, None])
    return model
