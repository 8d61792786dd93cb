"""The loss of stream mode: each event that reaches the head answers for the boxes of its own time."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import one_hot

from edgekit.models.ssla_routing import STRIDE

from .boxes import decode, overlaps
from .clips import IGNORED, Clip

# A cell answers for a box if it is this near its centre, along both axes: in cells, or as a share of the box's side.
CENTRE_CELLS, CENTRE_SHARE = 1.5, 0.3
BOX_WEIGHT = 3.0
MIN_POSITIVES = 16  # as a divisor, so that a nearly empty batch does not weigh more


class Targets(NamedTuple):
    """A row for each event."""

    boxes: np.ndarray
    classes: np.ndarray  # negative where the event answers for no box
    weights: np.ndarray  # zero where the truth is unknown


def assign(clip: Clip, cells_xy: np.ndarray, t_us: np.ndarray) -> Targets:
    """Of several boxes, a cell takes the one whose centre is nearest, measured in that box's sides."""
    boxes, classes, labelled = clip.labels_at(t_us)
    if not classes.shape[1]:
        return Targets(np.zeros((len(t_us), 4), np.float32), np.full(len(t_us), -1), labelled.astype(np.float32))
    sides = boxes[..., 2:] - boxes[..., :2]
    offsets = np.abs((cells_xy[:, None] + 0.5) * STRIDE - (boxes[..., :2] + sides / 2))
    touches = (offsets <= (sides + STRIDE) / 2).all(axis=2)
    central = touches & (offsets < np.maximum(CENTRE_CELLS * STRIDE, CENTRE_SHARE * sides)).all(axis=2) & (classes >= 0)
    distances = np.where(central, np.linalg.norm(offsets / (sides + STRIDE), axis=2), np.inf)
    chosen, positive = (np.arange(len(t_us)), distances.argmin(axis=1)), central.any(axis=1) & labelled
    known = positive | (labelled & ~(touches & (classes == IGNORED)).any(axis=1))
    return Targets(boxes[chosen], np.where(positive, classes[chosen], -1), known.astype(np.float32))


def stream_loss(raw: Tensor, cells_xy: np.ndarray, targets: Targets) -> Tensor:
    """Objectness learns the IoU of the event's own box, so that the score ranks boxes by their fit."""

    def tensor(array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=raw.device)

    positive = np.flatnonzero(targets.classes >= 0)
    rows, weights = raw[tensor(positive)], tensor(targets.weights)
    iou, giou = overlaps(decode(rows, tensor(cells_xy[positive])), tensor(targets.boxes[positive]))
    fit = torch.zeros_like(weights).index_copy(0, tensor(positive), iou.detach())
    wanted = one_hot(tensor(targets.classes[positive]).long(), raw.shape[1] - 5).float()
    per_positive = BOX_WEIGHT * (1 - giou) + cross_entropy(rows[:, 5:], wanted, reduction="none").sum(dim=1)
    total = cross_entropy(raw[:, 4], fit, weights, reduction="sum") + per_positive @ weights[tensor(positive)]
    return total / max(targets.weights[positive].sum(), MIN_POSITIVES)
