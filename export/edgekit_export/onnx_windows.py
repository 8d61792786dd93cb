"""The padding of convolutions, and pooling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tvm import relax, tirx

from edgekit_targets.expr import Dim, Expr, as_dim, cast, ceil_div, index
from edgekit_targets.operators import Stage
from edgekit_targets.tensor import Tensor

from .definitions import extreme_start
from .graph import Graph
from .onnx_node import Node, shape_of


@dataclass
class Span:
    """A window along one axis."""

    size: Dim
    kernel: int
    stride: int
    dilation: int
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def share_padding(self, total: int, node: Node) -> None:
        self.before = total // 2 if node.attrs.get("auto_pad") == b"SAME_UPPER" else total - total // 2
        self.after = total - self.before

    def positions(self, ceil_mode: bool) -> Dim:
        room = self.size + self.before + self.after - self.reach
        if not ceil_mode:
            return as_dim(room // self.stride + 1)
        # No window starts in the padding at the end.
        return as_dim(tirx.min(index(ceil_div(room, self.stride) + 1), ceil_div(self.size + self.before, self.stride)))

    def source(self, position: Expr, tap: Dim) -> Expr:
        return position * self.stride + tap * self.dilation - self.before


def _is_same(node: Node) -> bool:
    return node.attrs.get("auto_pad") in (b"SAME_UPPER", b"SAME_LOWER")


def _spans(node: Node, kernel: Sequence[int]) -> list[Span]:
    rank, pads = len(kernel), node.attrs.get("pads") or [0] * 2 * len(kernel)
    steps = (node.attrs.get(name) or [1] * rank for name in ("strides", "dilations"))
    spans = list(map(Span, node.shape[2:], kernel, *steps, pads[:rank], pads[rank:]))
    for span in spans if _is_same(node) and node.kind != "ConvTranspose" else ():
        total = as_dim((ceil_div(span.size, span.stride) - 1) * span.stride + span.reach - span.size)
        if not isinstance(total, int):
            raise ValueError("its padding depends on a run-time count")
        span.share_padding(max(total, 0), node)
    return spans


def _state_padding(node: Node, spans: Sequence[Span]) -> None:
    node.attrs.update(auto_pad=b"NOTSET", pads=(*(span.before for span in spans), *(span.after for span in spans)))


def convolution(node: Node) -> None:
    """Leaves the rest to TVM."""
    _state_padding(node, _spans(node, shape_of(node.values[1])[2:]))


def transposed_convolution(node: Node) -> None:
    """Leaves the rest to TVM."""
    spans = _spans(node, shape_of(node.values[1])[2:])
    extra, wanted = list(node.attrs.get("output_padding") or [0] * len(spans)), node.attrs.get("output_shape")
    for at, span in enumerate(spans if wanted or _is_same(node) else ()):
        length = wanted[at - len(spans)] if wanted else span.size * span.stride
        total = int(as_dim((span.size - 1) * span.stride + span.reach + extra[at] - length))
        span.share_padding(max(total, 0), node)
        extra[at] += max(-total, 0) if wanted else 0
    node.attrs["output_padding"] = extra
    _state_padding(node, spans)


class Pool:
    def __init__(self, node: Node) -> None:
        self.node, self.kernel = node, node.attrs["kernel_shape"]
        self.spans = _spans(node, self.kernel)
        self.is_dilated = any(span.dilation > 1 for span in self.spans)
        if self.is_dilated and _is_same(node):
            raise ValueError("with dilations and auto_pad, engines disagree on its shape; state its pads")
        self.shape = [*node.shape[:2], *(span.positions(node.attrs.get("ceil_mode", 0)) for span in self.spans)]

    def source(self, axes: Sequence[Expr], taps: Sequence[Expr]) -> list[Expr]:
        return [*axes[:2], *map(Span.source, self.spans, axes[2:], taps)]

    def inside_or(self, data: Tensor, at: Sequence[Expr], outside: Expr) -> Expr:
        """Only the borders that a window can cross are checked."""
        checks = []
        for span, i, size, positions in zip(self.spans, at[2:], data.shape[2:], self.shape[2:], strict=True):
            past = as_dim(span.source(positions - 1, span.kernel - 1) - span.size)
            checks += [i >= 0] * (span.before > 0) + [i < size] * (not isinstance(past, int) or past >= 0)
        return tirx.if_then_else(tirx.all(*checks), data[at], outside) if checks else data[at]

    def reduced(self, value: Any, kind: str) -> Any:
        def definition(graph: Graph, output: Tensor, data: Tensor) -> Tensor:
            start = 0 if kind == "add" else extreme_start(kind, data.dtype)

            def element(axes: Sequence[Expr], taps: Sequence[Expr]) -> Expr:
                return self.inside_or(data, self.source(axes, taps), tirx.const(start, data.dtype))

            return graph.compute(Stage.reduce(output, kind, start, self.kernel, element))

        return self.node.define(definition, [value], self.shape)

    def places_of(self, peaks: Any) -> Any:
        """The first place that holds each, in the flattened input."""
        order = [0, 1, *range(2, len(self.shape))[:: -1 if self.node.attrs.get("storage_order") else 1]]

        def definition(graph: Graph, output: Tensor, data: Tensor, peaks: Tensor) -> Tensor:
            def place(axes: Sequence[Expr], taps: Sequence[Expr]) -> Expr:
                at, flat = self.source(axes, taps), index(0)
                for axis in order:
                    flat = flat * data.shape[axis] + at[axis]
                inside = tirx.all(*(tirx.all(i >= 0, i < size) for i, size in zip(at[2:], data.shape[2:], strict=True)))
                found = tirx.all(inside, self.inside_or(data, at, peaks[axes]) == peaks[axes])
                return tirx.Select(found, flat, index(data.size))

            return graph.compute(Stage.reduce(output, "min", data.size, self.kernel, place))

        return self.node.define(definition, [self.node.values[0], peaks], self.shape, "int64")

    def tap_counts(self) -> Any:
        """Of each window. Those past the padding never count."""
        padded = self.node.attrs.get("count_include_pad", 0)

        def taps(span: Span, position: Expr, size: Dim) -> Expr:
            first = span.source(position, 0)
            end = tirx.min(ceil_div(size + padded * span.after - first, span.dilation), span.kernel)
            return end - tirx.max(ceil_div(-padded * span.before - first, span.dilation), 0)

        def definition(graph: Graph, output: Tensor, sizes: Sequence[Dim]) -> Tensor:
            def count(*axes: Expr) -> Expr:
                return cast(output.dtype, math.prod(map(taps, self.spans, axes, sizes)))

            return graph.compute(Stage.compute(output, count))

        return self.node.define(definition, [self.node.shape[2:]], self.shape[2:])


def max_pool(node: Node) -> list[Any]:
    pool = Pool(node)
    peaks = pool.reduced(node.values[0], "max")
    return [peaks, pool.places_of(peaks)] if node.output_count > 1 else [peaks]


def average_pool(node: Node) -> Any:
    pool = Pool(node)
    if node.attrs.get("ceil_mode") and node.attrs.get("count_include_pad") and pool.is_dilated:
        raise ValueError("with dilations, ceil_mode and count_include_pad, engines disagree on its divisor")
    return relax.op.divide(pool.reduced(node.values[0], "add"), pool.tap_counts())
