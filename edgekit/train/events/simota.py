"""The loss of window mode, with SimOTA assignment, as in the paper."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy, binary_cross_entropy_with_logits, one_hot

from edgekit.models.ssla_routing import STRIDE

from .boxes import decode, overlaps
from .clips import IGNORED

NEAR_PX = 12
BEST_CANDIDATES = 10  # whose IoUs add up to the number of cells that a box takes
IOU_COST, FAR_COST = 3.0, 1e6
BOX_WEIGHT = 5.0


def simota_loss(raw: Tensor, columns: int, boxes: Sequence[Tensor], classes: Sequence[Tensor]) -> Tensor:
    """The box, objectness and class terms, for `raw` (samples, cells, 5 + classes) and each sample's labels.

    The cells inside an IGNORED box count neither way, unless another box takes them.
    """
    index = torch.arange(raw.shape[1], device=raw.device)
    cells_xy = torch.stack([index % columns, index // columns], dim=1)
    centres = (cells_xy + 0.5) * STRIDE
    terms, positives = raw.new_zeros(3), 0
    for rows, truth, kinds in zip(raw, boxes, classes, strict=True):
        unsure = truth[kinds == IGNORED][:, None]
        known = ~((centres >= unsure[..., :2]) & (centres <= unsure[..., 2:])).all(dim=2).any(dim=0)
        truth, wanted = truth[kinds >= 0], one_hot(kinds[kinds >= 0].long(), raw.shape[2] - 5).float()
        predicted = decode(rows, cells_xy)
        cells, owners = _assign(rows.detach(), predicted.detach(), centres, truth, wanted)
        iou, giou = overlaps(predicted[cells], truth[owners])
        positive = torch.zeros_like(known).index_fill(0, cells, True)
        box = BOX_WEIGHT * (1 - giou).sum()
        objectness = binary_cross_entropy_with_logits(
            rows[:, 4], positive.float(), (known | positive).float(), reduction="sum"
        )
        kind = binary_cross_entropy_with_logits(
            rows[cells, 5:], wanted[owners] * iou.detach()[:, None], reduction="sum"
        )
        terms, positives = terms + torch.stack([box, objectness, kind]), positives + len(cells)
    return terms / max(positives, 1)


def _assign(rows: Tensor, predicted: Tensor, centres: Tensor, truth: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """The positive cells, and each one's box."""
    near = ((centres - (truth[:, None, :2] + truth[:, None, 2:]) / 2).abs() < NEAR_PX).all(dim=2)
    candidates = near.any(dim=0).nonzero()[:, 0]
    if not len(candidates):
        return candidates, candidates
    iou, _ = overlaps(truth[:, None], predicted[candidates])
    scores = (rows[candidates, 5:].sigmoid() * rows[candidates, 4:5].sigmoid()).sqrt().nan_to_num()
    scores, wanted = torch.broadcast_tensors(scores, wanted[:, None])
    cost = binary_cross_entropy(scores, wanted, reduction="none").sum(dim=2)
    cost = cost - IOU_COST * (iou + 1e-8).log() + FAR_COST * ~near[:, candidates]
    counts = iou.topk(min(BEST_CANDIDATES, len(candidates))).values.sum(dim=1, keepdim=True).floor().clamp(min=1)
    taken = cost.argsort(dim=1, stable=True).argsort(dim=1) < counts
    takers = taken.sum(dim=0)
    owners = torch.where(takers > 1, cost.argmin(dim=0), taken.int().argmax(dim=0))
    return candidates[takers > 0], owners[takers > 0]
