"""A detector, its optimiser and one step of learning."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from edgekit.detector_config import DetectorConfig
from edgekit.models.centerpoint import CenterPoint
from edgekit.models.checkpoints import load_detector

from .batches import Batch
from .device import has_bf16
from .encoder import trunk_image
from .loss import box_loss, heat_loss
from .optimizer import Optimizer, kernel_matrix, restore_learning
from .samples import CLASS

PRIOR_LOGIT = -4.0
USUAL_OBJECTS_PER_CROP = 4  # a fixed divisor keeps an object's weight the same in empty and in crowded batches


def _hidden_matrix(name: str, weight: Tensor) -> Tensor | None:
    in_backbone = name.startswith("trunk.voxels.") and not name.startswith("trunk.voxels.stem.")
    return weight if in_backbone and weight.ndim == 2 else kernel_matrix(name, weight)


class Learner:
    """The encoder learns on features of like size. `weights` folds that scale back in, for features in metres."""

    def __init__(self, config: DetectorConfig, device: torch.device, seed: int, init: Path | None = None) -> None:
        torch.manual_seed(seed)
        self._config, self._device = config, device
        self._half = has_bf16(device)
        usual = {"x": 100.0, "y": 100.0, "intensity": config.intensity_max, "age": 0.4, "deviation": 3.0}
        usual |= dict.fromkeys(("mean_dx", "mean_dy", "center_dx", "center_dy"), config.cell_m)
        usual |= {"center_dz": config.voxels.layer_m} if config.voxels else {}
        self._scale = torch.tensor([usual.get(name, 1.0) for name in config.features], device=device)

        self.model = CenterPoint(config)
        self._first = "trunk.encoder.0.weight" if self.model.trunk.encoder else "trunk.voxels.stem.conv.weight"
        self._first_scale = self._scale.repeat(self.model.get_parameter(self._first).shape[1] // len(self._scale))
        if init:
            load_detector(self.model, config, init, to_train=True)
        self.model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        with torch.no_grad():
            if init:
                self.model.get_parameter(self._first).mul_(self._first_scale)
            else:
                for group in range(len(config.groups)):
                    nn.init.constant_(self.model.get_parameter(f"trunk.heatmaps.{group}.1.bias"), PRIOR_LOGIT)
        self._optimizer = Optimizer(self.model, _hidden_matrix)

    def learn(self, batch: Batch, rate: float) -> float:
        """Returns the loss before the step. A batch without points teaches nothing."""
        if len(batch.inputs["cells"]) < 2:
            return 0.0
        loss = self._loss(batch)
        loss.backward()
        self._optimizer.step(rate)
        return loss.item()

    def weights(self) -> dict[str, Tensor]:
        state = self.model.state_dict()
        state[self._first] = state[self._first] / self._first_scale
        return state

    def state(self) -> dict[str, Tensor]:
        return self.model.state_dict() | self._optimizer.state()

    def restore(self, state: dict[str, Tensor]) -> None:
        restore_learning(self.model, self._optimizer, state)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32 if array.dtype.kind == "f" else None, device=self._device)

    def _all_channels(self, boxes: Tensor) -> Tensor:
        """The loss expects a velocity. A constant one gives no gradient."""
        if self._config.velocity:
            return boxes
        return torch.cat((boxes[:, :8], boxes.new_zeros(len(boxes), 2), boxes[:, 8:]), dim=1)

    def _loss(self, batch: Batch) -> Tensor:
        trunk, targets, tensor = self.model.trunk, batch.targets, self._tensor
        inputs = {name: tensor(array) for name, array in batch.inputs.items()}
        if self._device.type == "cpu":
            dtype = torch.bfloat16 if self._half else torch.float32
            image = trunk_image(trunk, inputs, self._scale, batch.shape, dtype)
        else:
            image = trunk.image(inputs | {"features": inputs["features"] / self._scale}, batch.shape)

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
            loss = loss + box_loss(self._all_channels(predicted.float()), *wanted)
        return loss / (batch.shape[0] * USUAL_OBJECTS_PER_CROP)
