"""The loss of stream mode: each event that reaches the head answers for the boxes of the time that it is shown."""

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
CENTRE_CELLS, CENTRE_SHARE = 1.0, 0.37
SETTLING_US = 25_000  # the first events of a clip cannot know much, so their weight rises over this time
TYPICAL_CELLS = 8  # that a box covers; a larger box's events weigh less, and a smaller one's more
POOR_IOU, GOOD_IOU = 0.2, 0.75  # between which the objectness target rises from 0 to 1
BOX_WEIGHT, CLASS_WEIGHT = 3.0, 0.5
MIN_POSITIVES = 16  # as a divisor, so that a nearly empty batch does not weigh more


class Targets(NamedTuple):
    """A row for each event."""

    boxes: np.ndarray
    classes: np.ndarray  # negative where the event answers for no box
    weights: np.ndarray  # zero where the truth is unknown


def assign(clip: Clip, cells_xy: np.ndarray, t_us: np.ndarray, span_us: int) -> Targets:
    """Of several boxes, a cell takes the one whose centre is nearest, measured in that box's sides.

    The events are those of a stretch that lasts `span_us`.
    """
    # Only a cell's latest event is shown, so a busy cell should not outweigh a quiet one by its count.
    _, cell, counts = np.unique(cells_xy @ (1, 2**16), return_inverse=True, return_counts=True)
    # It is shown until the cell's next one, so it aims ahead by its likely age at a reading.
    boxes, classes, labelled = clip.labels_at(t_us + span_us // (counts[cell] + 1))
    weights = (labelled * np.minimum(t_us / SETTLING_US, 1) / np.sqrt(counts[cell])).astype(np.float32)
    if not classes.shape[1]:
        return Targets(np.zeros((len(t_us), 4), np.float32), np.full(len(t_us), -1), weights)
    sides = boxes[..., 2:] - boxes[..., :2]
    offsets = np.abs((cells_xy[:, None] + 0.5) * STRIDE - (boxes[..., :2] + sides / 2))
    touches = (offsets <= (sides + STRIDE) / 2).all(axis=2)
    central = touches & (offsets < np.maximum(CENTRE_CELLS * STRIDE, CENTRE_SHARE * sides)).all(axis=2) & (classes >= 0)
    distances = np.where(central, np.linalg.norm(offsets / (sides + STRIDE), axis=2), np.inf)
    chosen, positive = (np.arange(len(t_us)), distances.argmin(axis=1)), central.any(axis=1) & labelled
    known = positive | (labelled & ~(touches & (classes == IGNORED)).any(axis=1))
    weights[positive] *= np.sqrt(TYPICAL_CELLS / (sides[chosen][positive] / STRIDE + 1).prod(axis=1))
    return Targets(boxes[chosen], np.where(positive, classes[chosen], -1), weights * known)


def stream_loss(raw: Tensor, cells_xy: np.ndarray, targets: Targets) -> Tensor:
    """Objectness learns the IoU of the event's own box, so that the score ranks boxes by their fit."""

    def tensor(array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=raw.device)

    positive = np.flatnonzero(targets.classes >= 0)
    rows, weights = raw[tensor(positive)], tensor(targets.weights)
    iou, giou = overlaps(decode(rows, tensor(cells_xy[positive])), tensor(targets.boxes[positive]))
    quality = ((iou.detach() - POOR_IOU) / (GOOD_IOU - POOR_IOU)).clamp(0, 1)
    fit = torch.zeros_like(weights).index_copy(0, tensor(positive), quality)
    wanted = one_hot(tensor(targets.classes[positive]).long(), raw.shape[1] - 5).float()
    per_positive = BOX_WEIGHT * (1 - giou) + CLASS_WEIGHT * cross_entropy(rows[:, 5:], wanted, reduction="none").sum(
        dim=1
    )
    total = cross_entropy(raw[:, 4], fit, weights, reduction="sum") + per_positive @ weights[tensor(positive)]
    return total / max(targets.weights[positive].sum(), MIN_POSITIVES)
