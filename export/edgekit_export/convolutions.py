"""Relax's convolutions and matrix products, as the one Conv operator where the weights are constant."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import tirx

from edgekit_runtime import EdgekitError
from edgekit_targets.expr import Expr, ceil_div, same
from edgekit_targets.operators import Concat, Conv, Stage, Window
from edgekit_targets.tensor import Array, Tensor

from .graph import Graph

MIN_GROUP_CHANNELS = 32  # narrower groups are merged, to fill a register tile


def _settings(attrs: Any, rank: int) -> list[tuple[int, int, int]]:
    """Stride, dilation and leading padding along each spatial axis."""
    return [(int(attrs.strides[i]), int(attrs.dilation[i]), int(attrs.padding[i])) for i in range(rank)]


def convolution(graph: Graph, output: Tensor, attrs: Any, data: Tensor, weights: Tensor) -> Tensor:
    rank = len(data.shape) - 2
    windows = [
        Window(data.shape[2 + i], output.shape[2 + i], weights.shape[2 + i], *settings)
        for i, settings in enumerate(_settings(attrs, rank))
    ]
    depthwise = attrs.groups > 1 and weights.shape[1] == 1
    if depthwise or weights.value is None or output.dtype != "float32":
        return _as_reduction(graph, output, data, weights, windows, attrs.groups)
    taps = weights.value.reshape(*weights.shape[:2], -1).transpose(2, 1, 0)
    return _add_groups(graph, output, data, windows, np.split(taps[None], attrs.groups, axis=-1))


def transposed_convolution(graph: Graph, output: Tensor, attrs: Any, data: Tensor, weights: Tensor) -> Tensor:
    """Each phase of the output is a plain convolution with every stride-th tap."""
    if weights.value is None or output.dtype != "float32":
        raise EdgekitError("ConvTranspose needs constant float32 weights")
    rank, kernel, windows = len(data.shape) - 2, weights.value, []
    for i, (stride, dilation, pad) in enumerate(_settings(attrs, rank)):
        kernel = np.moveaxis(kernel, 2, -1)
        taps = ceil_div((kernel.shape[-1] - 1) * dilation + 1, stride)
        spread = np.zeros((*kernel.shape[:-1], taps * stride), np.float32)
        spread[..., : kernel.shape[-1] * dilation : dilation] = kernel
        kernel = spread.reshape(*kernel.shape[:-1], taps, stride)[..., ::-1, :]
        skipped, crop = divmod(pad, stride)
        positions = ceil_div(output.shape[2 + i] + crop, stride)
        windows.append(Window(data.shape[2 + i], positions, taps, pad=taps - 1 - skipped, upscale=stride, crop=crop))
    kernel = kernel.transpose(*range(3, 2 + 2 * rank, 2), *range(2, 2 + 2 * rank, 2), 0, 1)
    phases = kernel.reshape(math.prod(window.upscale for window in windows), -1, *weights.shape[:2])
    return _add_groups(graph, output, data, windows, np.split(phases, attrs.groups, axis=-2))


def _add_groups(graph: Graph, output: Tensor, data: Tensor, windows: Sequence[Window], groups: list[Array]) -> Tensor:
    all_windows = (Window(data.shape[0], data.shape[0]), *windows)
    phases, taps, inputs, outputs = groups[0].shape
    merged = ceil_div(MIN_GROUP_CHANNELS, outputs)
    parts = []
    for first in range(0, len(groups), merged):
        chosen = groups[first : first + merged]
        weights = np.zeros((phases, taps, inputs * len(chosen), outputs * len(chosen)), np.float32)
        for i, group in enumerate(chosen):
            weights[..., i * inputs : (i + 1) * inputs, i * outputs : (i + 1) * outputs] = group
        source, part = data, output
        if len(chosen) < len(groups):
            source = _channels(graph, data, first * inputs, weights.shape[2])
            part = Tensor(output.name, (output.shape[0], weights.shape[3], *output.shape[2:]))
        graph.add(Conv(part, (source,), 1, all_windows, weights), output.name)
        parts.append(part)
    if len(parts) > 1:
        graph.add(Concat(output, tuple(parts), 1), output.name)
    return output


def _channels(graph: Graph, data: Tensor, first: int, count: int) -> Tensor:
    part = Tensor("slice", (data.shape[0], count, *data.shape[2:]))
    return graph.compute(Stage.compute(part, lambda n, c, *rest: data[n, c + first, *rest]))


def _as_reduction(
    graph: Graph, output: Tensor, data: Tensor, weights: Tensor, windows: Sequence[Window], groups: int
) -> Tensor:
    if weights.value is not None:
        weights.allocate([*range(1, len(weights.shape)), 0])

    def term(axes: Sequence[Expr], over: Sequence[Expr]) -> Expr:
        n, channel, *position = axes
        at = [p * w.stride + tap * w.dilation - w.pad for p, tap, w in zip(position, over[1:], windows, strict=True)]
        value = data[n, channel // (output.shape[1] // groups) * weights.shape[1] + over[0], *at]
        inside = tirx.all(*(tirx.all(a >= 0, a < w.size) for a, w in zip(at, windows, strict=True)))
        return tirx.if_then_else(inside, value, tirx.const(0, data.dtype)) * weights[channel, *over]

    return graph.compute(Stage.reduce(output, "add", 0, weights.shape[1:], term))


def matmul(graph: Graph, output: Tensor, _attrs: Any, left: Tensor, right: Tensor) -> Tensor:
    is_gemm = len(left.shape) > 1 and len(right.shape) == 2 and left.size and output.size
    if is_gemm and left.value is None and right.value is not None and output.dtype == "float32":
        windows = tuple(Window(size, size) for size in left.shape[:-1])
        graph.add(Conv(output, (left,), len(windows), windows, right.value[None, None]), output.name)
        return output

    def term(axes: Sequence[Expr], over: Sequence[Expr]) -> Expr:
        batch = list(axes)
        column = [batch.pop()] if len(right.shape) > 1 else []
        row = [batch.pop()] if len(left.shape) > 1 else []

        def batch_of(tensor: Tensor) -> list[Expr]:
            sizes = tensor.shape[:-2]
            return [0 if same(n, 1) else i for i, n in zip(batch[len(batch) - len(sizes) :], sizes, strict=True)]

        return left[(*batch_of(left), *row, *over)] * right[(*batch_of(right), *over, *column)]

    return graph.compute(Stage.reduce(output, "add", 0, left.shape[-1:], term))


CONVOLUTIONS: dict[str, Callable[..., Any]] = {
    "matmul": matmul,
    **{f"nn.conv{rank}d": convolution for rank in (1, 2, 3)},
    **{f"nn.conv{rank}d_transpose": transposed_convolution for rank in (1, 2, 3)},
}
