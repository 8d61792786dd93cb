"""The detector's loss."""

import torch
from torch import Tensor
from torch.nn import functional

from .samples import SIZE, VELOCITY, YAW

# Offset, z, log size, heading, velocity and axis, in the order of the regression's channels.
CHANNEL_WEIGHTS = (0.25, 0.25, 0.2, 0.6, 0.6, 0.6, 0.12, 0.12, 0.12, 0.12, 0.2, 0.2)


def heat_loss(logits: Tensor, wanted: Tensor, weight: Tensor) -> Tensor:
    """A focal loss that also takes targets between 0 and 1, summed."""
    entropy = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    return (weight * (logits.sigmoid() - wanted).square() * entropy).sum()


def box_loss(boxes: Tensor, offsets: Tensor, objects: Tensor, weights: Tensor) -> Tensor:
    """L1 over the regression's rows, summed. Unknown (NaN) velocities count for nothing."""
    yaw = objects[:, YAW, None]
    heading, axis = (yaw.sin(), yaw.cos()), ((2 * yaw).sin(), (2 * yaw).cos())
    wanted = torch.cat((offsets, objects[:, 2:3], objects[:, SIZE].log(), *heading, objects[:, VELOCITY], *axis), dim=1)
    wanted = wanted[:, : boxes.shape[1]]
    errors = (boxes - wanted.nan_to_num()).abs() * wanted.isfinite()
    # Most things stand still. Plain L1 would let them pin the velocity at zero before any motion is learnt.
    slips = errors[:, 8:10]
    errors = torch.cat((errors[:, :8], (slips.square() + 1).sqrt() - 1, errors[:, 10:]), dim=1)
    return weights @ errors @ boxes.new_tensor(CHANNEL_WEIGHTS[: boxes.shape[1]])
