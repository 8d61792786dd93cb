"""Window training, by the paper's recipe."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from edgekit.models.ssla import WIDTHS, SSLADet
from edgekit.models.ssla_routing import grid_shapes, route_windows

from ..device import has_bf16
from ..optimizer import Optimizer, restore_learning
from .clips import Clip
from .simota import simota_loss
from .source import EventSource

RATE, FINE_TUNING_RATE = 1e-3, 2e-4
WEIGHT_DECAY = 0.01
EPOCHS = 40  # the rate follows a cosine in this many stairs
WINDOWS = 8  # a step
MIN_KEPT_SHARE = 0.8
PASS_VALUES = 12_000_000  # events times the first stage's width; a larger batch takes several passes


class WindowLearner:
    def __init__(self, model: SSLADet, source: EventSource, steps: int, seed: int, fine_tuning: bool) -> None:
        self._model, self._source, self._steps, self._seed = model.train(), source, steps, seed
        self._rate = FINE_TUNING_RATE if fine_tuning else RATE
        self._device = next(model.parameters()).device
        self._half = has_bf16(self._device)
        self._optimizer = Optimizer(model, lambda *_: None, (0.9, 0.999), WEIGHT_DECAY, max_norm=math.inf)

    def learn(self, step: int) -> float:
        """Returns the loss before the step."""
        rng, total = np.random.default_rng((self._seed, step)), 0.0
        windows = [_augmented(self._source.window(rng, step, step * WINDOWS + n), rng) for n in range(WINDOWS)]
        for group in _passes(windows, PASS_VALUES // WIDTHS[self._model.size]):
            loss = self._loss(group) * len(group) / WINDOWS
            loss.backward()
            total += loss.item()
        self._optimizer.step(self._rate * (1 + math.cos(math.pi * (step * EPOCHS // self._steps) / EPOCHS)) / 2)
        return total

    def state(self) -> dict[str, Tensor]:
        return self._model.state_dict() | self._optimizer.state()

    def restore(self, state: dict[str, Tensor]) -> None:
        restore_learning(self._model, self._optimizer, state)

    def _loss(self, windows: list[Clip]) -> Tensor:
        size = self._source.size
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._half):
            features = self._model.cell_features(route_windows([window.events for window in windows], size))
        raw = self._model.head(features).unflatten(0, (len(windows), -1))
        labels = [window.labels_at(np.array([window.duration_us - 1])) for window in windows]
        boxes, classes = ([torch.as_tensor(label[part][0], device=self._device) for label in labels] for part in (0, 1))
        return simota_loss(raw, grid_shapes(size)[-1][1], boxes, classes).sum()


def _augmented(window: Clip, rng: np.random.Generator) -> Clip:
    window = window.only(rng.random(len(window.events)) < rng.uniform(MIN_KEPT_SHARE, 1))
    if rng.random() < 0.5:
        window = window.mirrored()
        # The paper mirrors a box's centre as it does a pixel's index.
        window = replace(window, boxes=window.boxes - np.array([1, 0, 1, 0], np.float32))
    return window


def _passes(windows: list[Clip], max_events: int) -> Iterator[list[Clip]]:
    group: list[Clip] = []
    for window in windows:
        if group and sum(len(member.events) for member in (*group, window)) > max_events:
            yield group
            group = []
        group.append(window)
    yield group
