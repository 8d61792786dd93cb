"""A detector, its optimiser and one step of learning."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from edgekit.config import DetectorConfig
from edgekit.models.centerpoint import CenterPoint
from edgekit.models.weights import load_weights

from .batches import Batch
from .device import has_bf16
from .encoder import pillar_image
from .loss import box_loss, heat_loss
from .optimizer import Optimizer, restore_learning
from .samples import CLASS

PRIOR_LOGIT = -4.0
USUAL_OBJECTS_PER_CROP = 4  # a fixed divisor keeps an object's weight the same in empty and in crowded batches


class Learner:
    """The encoder learns on features of like size. `weights` folds that scale back in, for features in metres."""

    def __init__(self, config: DetectorConfig, device: torch.device, seed: int, init: Path | None = None) -> None:
        torch.manual_seed(seed)
        self._config, self._device = config, device
        self._half = has_bf16(device)
        usual = {"x": 100.0, "y": 100.0, "intensity": config.intensity_max, "age": 0.4, "deviation": 3.0}
        usual |= dict.fromkeys(("mean_dx", "mean_dy", "center_dx", "center_dy"), config.cell_m)
        self._scale = torch.tensor([usual.get(name, 1.0) for name in config.features], device=device)

        self.model = CenterPoint(config)
        if init:
            load_weights(self.model, init)
        self.model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        with torch.no_grad():
            if init:
                self.model.get_parameter("trunk.encoder.0.weight").mul_(self._scale)
            else:
                for group in range(len(config.groups)):
                    nn.init.constant_(self.model.get_parameter(f"trunk.heatmaps.{group}.1.bias"), PRIOR_LOGIT)
        self._optimizer = Optimizer(self.model)

    def learn(self, batch: Batch, rate: float) -> float:
        """Returns the loss before the step. A batch without points teaches nothing."""
        if len(batch.cells) < 2:
            return 0.0
        loss = self._loss(batch)
        loss.backward()
        self._optimizer.step(rate)
        return loss.item()

    def weights(self) -> dict[str, Tensor]:
        state = self.model.state_dict()
        state["trunk.encoder.0.weight"] = state["trunk.encoder.0.weight"] / self._scale
        return state

    def state(self) -> dict[str, Tensor]:
        return self.model.state_dict() | self._optimizer.state()

    def restore(self, state: dict[str, Tensor]) -> None:
        restore_learning(self.model, self._optimizer, state)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32 if array.dtype.kind == "f" else None, device=self._device)

    def _loss(self, batch: Batch) -> Tensor:
        trunk, targets, tensor = self.model.trunk, batch.targets, self._tensor
        features, cells = tensor(batch.features), tensor(batch.cells)
        if self._device.type == "cpu":
            dtype = torch.bfloat16 if self._half else torch.float32
            image = pillar_image(trunk.encoder, features, self._scale, cells, batch.shape, dtype)
        else:
            image = trunk.scatter(features / self._scale, cells, batch.shape)

        classes = [self._config.classes.index(group[0]) for group in self._config.groups]
        groups = np.searchsorted(classes, targets.objects[:, CLASS], side="right") - 1
        chosen = [groups == group for group in range(len(classes))]
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._half):
            shared = trunk.backbone(image)
            logits = torch.cat([heatmap(shared) for heatmap in trunk.heatmaps], dim=1)
            boxes = self.model.regression(shared, *(tensor(targets.cells[rows]) for rows in chosen))
        loss = heat_loss(logits.float(), tensor(targets.heat), tensor(targets.heat_weight))
        for predicted, rows in zip(boxes, chosen, strict=True):
            wanted = (tensor(array[rows]) for array in (targets.offsets, targets.objects, targets.weights))
            loss = loss + box_loss(predicted.float(), *wanted)
        return loss / (batch.shape[0] * USUAL_OBJECTS_PER_CROP)
