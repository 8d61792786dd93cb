"""Rewrites for convolutions with too few channels on one side to fill a vector."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from tvm import tirx

from edgekit_targets.expr import Expr, ceil_div, substitute
from edgekit_targets.kernel import unravel
from edgekit_targets.operators import Conv, Operator, Stage, Window
from edgekit_targets.tensor import Tensor

from .graph import Graph

MAX_FOLDED_INPUTS = 16
MAX_TAP_OUTPUTS = 32
MIN_TAP_INPUTS = 32


def widen_thin_convs(graph: Graph) -> None:
    for conv in list(graph.operators):
        if not isinstance(conv, Conv) or conv.units or conv.channel_axis != 1 or len(conv.windows) != 3:
            continue
        phases, taps, inputs, outputs = conv.weights.shape
        windows = conv.windows[1:]
        if phases > 1 or any(w.dilation > 1 or not isinstance(w.size, int) for w in windows):
            continue
        strides = math.prod(w.stride for w in windows)
        long_kernel = all(w.kernel > 2 * w.stride for w in windows)
        if strides > 1 and long_kernel and inputs * strides <= MAX_FOLDED_INPUTS and len(conv.sources) == 1:
            graph.insert_before(conv, [_fold_stride_into_channels(conv)])
        elif strides == 1 and taps > 1 and taps * outputs <= MAX_TAP_OUTPUTS and inputs >= MIN_TAP_INPUTS:
            graph.replace(conv, _taps_as_channels(conv))


def _read_padded(tensor: Tensor, leading: Sequence[Expr], position: Sequence[Expr]) -> Expr:
    inside = tirx.all(*(tirx.all(at >= 0, at < size) for at, size in zip(position, tensor.shape[2:], strict=True)))
    return tirx.if_then_else(inside, tensor[(*leading, *position)], tirx.const(0, "float32"))


def _fold_stride_into_channels(conv: Conv) -> Stage:
    """A stem such as 7x7 over RGB with stride 2 becomes 4x4 over 12 channels. Returns the stage that feeds it."""
    (source,), (batch, y, x), (_, _, inputs, outputs) = conv.sources, conv.windows, conv.weights.shape
    rows, columns = ceil_div(y.kernel, y.stride), ceil_div(x.kernel, x.stride)
    weights = np.zeros((rows * y.stride, columns * x.stride, inputs, outputs), np.float32)
    weights[: y.kernel, : x.kernel] = conv.weights.reshape(y.kernel, x.kernel, inputs, outputs)
    weights = weights.reshape(rows, y.stride, columns, x.stride, inputs, outputs).transpose(0, 2, 4, 1, 3, 5)
    conv.weights = weights.reshape(1, rows * columns, -1, outputs)
    conv.windows = batch, *(Window(w.positions + k - 1, w.positions, k) for w, k in ((y, rows), (x, columns)))
    folded = Tensor("fold", (source.shape[0], conv.weights.shape[2], conv.windows[1].size, conv.windows[2].size))
    conv.sources = (folded,)

    def element(n: Expr, channel: Expr, row: Expr, column: Expr) -> Expr:
        c, dy, dx = unravel(channel, (inputs, y.stride, x.stride))
        return _read_padded(source, (n, c), (row * y.stride + dy - y.pad, column * x.stride + dx - x.pad))

    return dataclasses.replace(Stage.compute(folded, element), name="fold")


def _taps_as_channels(conv: Conv) -> list[Operator]:
    """A head such as 3x3 to one channel becomes a 1x1 convolution to nine, which are then shifted and added."""
    (batch, y, x), (_, taps, inputs, outputs) = conv.windows, conv.weights.shape
    partial = Tensor(conv.name, (conv.output.shape[0], taps * outputs, y.size, x.size))
    weights = conv.weights[0].transpose(1, 0, 2).reshape(1, 1, inputs, taps * outputs)
    product = Conv(partial, conv.sources, 1, (batch, Window(y.size, y.size), Window(x.size, x.size)), weights)
    n, channel, row, column = conv.axes
    terms = [
        _read_padded(partial, (n, tap * outputs + channel), (row + dy - y.pad, column + dx - x.pad))
        for tap, (dy, dx) in enumerate(np.ndindex(y.kernel, x.kernel))
    ]
    body = substitute(conv.epilogue, {conv.result: sum(terms[1:], terms[0])})
    return [product, Stage(conv.output, conv.axes, body, name="shift and add")]
