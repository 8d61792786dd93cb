"""An SSLA layer's scatter, recurrence and gather in plain PyTorch operations, for any device."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .ssla_routing import SAMPLE, X, Y


class Folded(NamedTuple):
    """A layer as four matrices. Index k * D + d is channel d of the window in which the event has position k."""

    query: Tensor  # (I, P * P * D)
    value: Tensor
    gate: Tensor
    out: Tensor  # (P * P * D, D)


def attend(inputs: Tensor, weights: Folded, side: int, cells: np.ndarray, read: np.ndarray, state: Tensor) -> Tensor:
    """The summed read-outs of the events `read`. Advances `state`, (samples, rows, columns, D), without gradient."""
    _, rows, columns, width = state.shape
    places, chosen = torch.as_tensor(cells, device=state.device).long(), torch.as_tensor(read, device=state.device)
    position = torch.arange(side * side, device=state.device)
    y, x = places[:, Y, None] + side // 2 - position // side, places[:, X, None] + side // 2 - position % side
    copies = ((y >= 0) & (y < rows) & (x >= 0) & (x < columns)).flatten().nonzero()[:, 0]
    windows, order = ((places[:, SAMPLE, None] * rows + y) * columns + x).flatten()[copies].sort(stable=True)
    copies = copies[order]
    occupied, lengths = windows.unique_consecutive(return_counts=True)
    ends, flat_state = lengths.cumsum(0), state.view(-1, width)
    starts = ends - lengths

    gate = (inputs @ weights.gate).reshape(-1, width)[copies].to(state.dtype).sigmoid()
    value = (inputs @ weights.value).reshape(-1, width)[copies].to(state.dtype)
    # The carried state goes into each segment's first value, and a zero gate there cuts off the segment before.
    value = value.index_add(0, starts, gate[starts] * flat_state[occupied])
    hidden = _Recurrence.apply(gate.index_fill(0, starts, 0), value, int(lengths.max()) if len(lengths) else 0)
    flat_state[occupied] = hidden.detach()[ends - 1]

    by_event = hidden.new_zeros(len(inputs) * side * side, width).index_copy(0, copies, hidden)
    return ((inputs[chosen] @ weights.query) * by_event.view(len(inputs), len(weights.out))[chosen]) @ weights.out


class _Recurrence(torch.autograd.Function):
    """h[j] = gate[j] * h[j - 1] + value[j]. Its gradient is the same scan reversed, so no round is stored."""

    @staticmethod
    def forward(context: Any, gate: Tensor, value: Tensor, longest: int) -> Tensor:
        hidden, context.longest = _scan(gate.clone(), value.clone(), longest), longest
        context.save_for_backward(gate, hidden)
        return hidden

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        gate, hidden = context.saved_tensors
        d_value = _scan(gate.roll(-1, 0).flip(0), gradients[0].flip(0), context.longest).flip(0)
        return d_value * hidden.roll(1, 0), d_value, None


def _scan(gate: Tensor, value: Tensor, longest: int) -> Tensor:
    """In place. Each round doubles the span that a row has absorbed."""
    span = 1
    while span < longest:
        value[span:] += gate[span:] * value[:-span]
        gate[span:] = gate[span:] * gate[:-span]
        span *= 2
    return value
