"""Stream training: several streams side by side, each carrying its state from step to step as it will when deployed."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from edgekit.models.ssla import SSLADet, Streams
from edgekit.models.ssla_routing import SAMPLE, X, Y
from edgekit_runtime.events import EVENT_DTYPE

from ..device import has_bf16
from ..loop import rate_share
from ..optimizer import Optimizer
from .clips import Clip, augmented
from .source import EventSource
from .stream_loss import Targets, assign, stream_loss

RATE, FINE_TUNING_RATE = 2e-3, 8e-4
CONTINUING_RATE = 3e-4  # for weights that know this mode and this data already
STEP_US, MIN_FIRST_STEP_US = 50_000, 30_000
NORM_MOMENTUM = 0.03  # a batch holds few scenes, so BatchNorm averages over many batches
MIN_MUON_SIDE = 8
CONSTANT, MAX_GATE_LOGIT = 2.0, 5.5
TYPICAL_BOX = (0.5, 0.5, 0.8, 1.3)  # as the head writes it


class Lane(NamedTuple):
    """One stream of the batch. It plays one clip after another."""

    steps: int  # that a clip lasts
    carry_chance: float  # that a clip inherits the state of the last one, which stands in for a long past


# Five are cold starts, which show a new scene at every step.
LANES = (*[Lane(1, 0)] * 5, Lane(2, 0), Lane(3, 0.5), Lane(3, 0.9), Lane(6, 0.7), Lane(8, 0.9), *[Lane(12, 0.97)] * 2)


class StreamLearner:
    def __init__(
        self, model: SSLADet, source: EventSource, steps: int, seed: int, fine_tuning: bool, continuing: bool = False
    ) -> None:
        self._model, self._source, self._steps, self._seed = model.train(), source, steps, seed
        self._rate = CONTINUING_RATE if continuing else FINE_TUNING_RATE if fine_tuning else RATE
        self._device = next(model.parameters()).device
        self._half = has_bf16(self._device)
        if not fine_tuning:
            _initialise(model)
        for module in model.modules():
            if isinstance(module, nn.BatchNorm1d):
                module.momentum = NORM_MOMENTUM
        self._optimizer = Optimizer(model, self._as_matrix)
        self._streams = Streams(model, len(LANES), source.size)
        self._playing: dict[int, tuple[Clip, int]] = {}  # by lane: the clip, and the time at which it starts

    def learn(self, step: int) -> float:
        """Returns the loss before the step."""
        loss = self.loss(step)
        if loss.requires_grad:
            loss.backward()
            self._optimizer.step(self._rate * rate_share(step, self._steps))
        return loss.item()

    def loss(self, step: int) -> Tensor:
        """Advances the streams, so steps must come in order."""
        pieces = [self._piece(lane, step) for lane in range(len(LANES))]
        events = [piece.events.astype(EVENT_DTYPE) for piece in pieces]
        for part in events:
            part["t"] += step * STEP_US
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._half):
            features, cells, t_us = self._streams.push(events)
        cells_xy, lanes = cells[:, [X, Y]], [cells[:, SAMPLE] == lane for lane in range(len(LANES))]
        parts = [
            assign(self._playing[lane][0], cells_xy[rows], t_us[rows] - self._playing[lane][1], STEP_US)
            for lane, rows in enumerate(lanes)
        ]
        targets = Targets(*map(np.concatenate, zip(*parts, strict=True)))
        if len(cells) < 2 or not targets.weights.any():
            return torch.zeros(())
        return stream_loss(self._model.head(features), cells_xy, targets)

    def state(self) -> dict[str, Tensor]:
        return self._model.state_dict() | self._carried() | self._optimizer.state()

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, tensor in (self._model.state_dict() | self._carried()).items():
            tensor.copy_(state[name])
        self._optimizer.restore({name: value for name, value in state.items() if "/" in name})

    def _carried(self) -> dict[str, Tensor]:
        router = self._streams.router
        tensors = [*self._streams.states, *map(torch.from_numpy, (router.pixel_us, *router.counters))]
        return {f"carried.{index}": tensor for index, tensor in enumerate(tensors)}

    def _piece(self, lane: int, step: int) -> Clip:
        """What a lane plays during a step. It depends on the seed and the step alone."""
        steps, carry_chance = LANES[lane]
        first = step - (step + lane) % steps  # the lanes change clips at different steps
        if step == first or lane not in self._playing:
            rng = np.random.default_rng((self._seed, lane, first + steps))
            silence_us = int(rng.integers(STEP_US - MIN_FIRST_STEP_US + 1))
            if rng.random() >= carry_chance and step == first:
                self._streams.reset(lane)
            clip = self._source.clip(rng, max(first, 0), steps * STEP_US - silence_us)
            self._playing[lane] = augmented(clip, rng), first * STEP_US + silence_us
        clip, start_us = self._playing[lane]
        return clip.cut(step * STEP_US - start_us, STEP_US)

    def _as_matrix(self, name: str, tensor: Tensor) -> Tensor | None:
        if name.endswith("conv_weights"):  # a matrix for each position, stacked
            tensor = tensor.view(
                len(tensor) * len(self._model.get_parameter(f"{name.rpartition('.')[0]}.norm.bias")), -1
            )
        hidden = tensor.ndim > 1 and min(tensor.shape[:2]) >= MIN_MUON_SIDE and "_preds" not in name
        return tensor.flatten(1) if hidden else None


@torch.no_grad()
def _initialise(model: SSLADet) -> None:
    """No projection has a bias, so channel 0 starts as a constant that stands in for one.

    It opens the queries, and spreads the gates from a memory of two events to one of hundreds.
    """
    for layer, following in pairwise(model.layers):
        layer.norm.weight[0], layer.norm.bias[0] = 0, CONSTANT
        scatter = following.scatter_conv_weights.view(-1, following.width, following.inputs)
        scatter[:, :, 0], scatter[:, 0, :] = 0, 0
        scatter[:, 0, 0] = 1
        gate_logits = torch.linspace(0, MAX_GATE_LOGIT, following.width)
        following.g_proj.weight.mul_(0.5)[:, 0] = gate_logits / CONSTANT
        following.q_proj.weight[:, 0] = 1 / CONSTANT
        following.v_proj.weight[:, 0] *= 0.2
        following.v_proj.weight.mul_((-gate_logits).sigmoid().sqrt()[:, None])  # a long memory sums more events
    for name, bias in (("reg", TYPICAL_BOX), ("obj", (-2.5,)), ("cls", (0.0,))):
        model.head.get_parameter(f"{name}_preds.0.bias").copy_(torch.tensor(bias))
