"""Box arithmetic that both losses use. Boxes are corners, in pixels."""

import torch
from torch import Tensor

from edgekit.models.ssla_routing import STRIDE

MAX_LOG_SIDE = 10.0  # keeps an area finite


def decode(raw: Tensor, cells_xy: Tensor) -> Tensor:
    centre, sides = (raw[:, :2] + cells_xy) * STRIDE, raw[:, 2:4].clamp(max=MAX_LOG_SIDE).exp() * STRIDE
    return torch.cat([centre - sides / 2, centre + sides / 2], dim=1)


def overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU, broadcast over all axes but the last."""
    low, high = torch.minimum(first, second), torch.maximum(first, second)
    common, hull = _area(high[..., :2], low[..., 2:]), _area(low[..., :2], high[..., 2:])
    union = _area(first[..., :2], first[..., 2:]) + _area(second[..., :2], second[..., 2:]) - common
    iou = common / union.clamp(min=1e-7)
    return iou, iou - (hull - union) / hull.clamp(min=1e-7)


def _area(start: Tensor, end: Tensor) -> Tensor:
    sides = (end - start).clamp(min=0)
    return sides[..., 0] * sides[..., 1]
