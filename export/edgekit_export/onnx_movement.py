"""Conversions of the operators that only move or make elements, with sizes that may follow a run-time count."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from tvm import relax, tirx

from edgekit_targets.expr import Dim, Expr, as_dim, cast, ceil_div, index, same
from edgekit_targets.operators import Stage
from edgekit_targets.tensor import Tensor

from . import onnx_patterns
from .graph import Graph
from .onnx_folding import divided
from .onnx_node import Node, Value, as_relax, shape_expr, shape_of, type_of

BEYOND_ANY_SIZE = 2**30


def _reshaped(value: Value, shape: Sequence[Dim]) -> Any:
    data, sizes = as_relax(value), shape_expr(shape)
    source = onnx_patterns.reshape([data, sizes], {}, 0)
    return relax.op.reshape(data, sizes) if source is None else source


def reshape(node: Node) -> Any:
    keeps = not node.attrs.get("allowzero")
    shape = [node.shape[at] if keeps and same(size, 0) else size for at, size in enumerate(node.setting(1, "shape"))]
    total, known = (as_dim(math.prod(sizes)) for sizes in (node.shape, (n for n in shape if not same(n, -1))))
    shape = [divided(total, known) if same(size, -1) else size for size in shape]
    if isinstance(known, int) and not same(total, as_dim(math.prod(shape))):
        raise ValueError(f"{tuple(node.shape)} does not fit the shape {tuple(node.setting(1, 'shape'))}")
    return _reshaped(node.values[0], shape)


def flatten(node: Node) -> Any:
    axis = node.attrs.get("axis", 1)
    return _reshaped(node.values[0], [as_dim(math.prod(part)) for part in (node.shape[:axis], node.shape[axis:])])


def _broadcast(value: Value, shape: Sequence[Dim]) -> Any:
    own = shape_of(value)
    rank = max(len(own), len(shape))
    pairs = zip(*([1] * (rank - len(sizes)) + list(sizes) for sizes in (own, shape)), strict=True)
    return relax.op.broadcast_to(as_relax(value), shape_expr([a if same(b, 1) or same(b, -1) else b for a, b in pairs]))


def expand(node: Node) -> Any:
    return _broadcast(node.values[0], node.setting(1))


def constant_of_shape(node: Node) -> Any:
    value = onnx.numpy_helper.to_array(node.attrs["value"]) if "value" in node.attrs else np.zeros(1, np.float32)
    return _broadcast(value.reshape(()), node.setting(0))


def sliced(node: Node, value: Value, spans: dict[int, tuple[Dim, int, Dim]]) -> Any:
    """Each span is an axis's start, step and length."""
    starts, steps, shape = zip(*(spans.get(at, (0, 1, size)) for at, size in enumerate(shape_of(value))), strict=True)

    def definition(graph: Graph, output: Tensor, data: Tensor, starts: Sequence[Dim]) -> Tensor:
        def element(*axes: Expr) -> Expr:
            return data[[i * step + start for i, step, start in zip(axes, steps, starts, strict=True)]]

        return graph.compute(Stage.compute(output, element))

    return node.define(definition, [value, list(starts)], shape, type_of(value))


def _span(start: Dim, end: Dim, step: int, size: Dim) -> tuple[Dim, int, Dim]:
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def inside(bound: Dim) -> Dim:
        if not isinstance(bound, int):
            return as_dim(tirx.min(bound, high))
        if abs(bound) >= BEYOND_ANY_SIZE or bound == low == 0:
            return high if bound > 0 else low
        return as_dim(tirx.max(index(size + bound), low) if bound < 0 else tirx.min(index(bound), high))

    start, end = inside(start), inside(end)
    length = as_dim(ceil_div(end - start if step > 0 else start - end, abs(step)))
    return start, step, length if same(start, 0) and step > 0 else as_dim(tirx.max(index(length), 0))


def slice_(node: Node) -> Any:
    starts, ends, shape = node.setting(1, "starts"), node.setting(2, "ends"), node.shape
    axes, steps = node.setting(3, "axes", range(len(starts))), node.setting(4, default=[1] * len(starts))
    parts = zip(axes, starts, ends, steps, strict=True)
    return sliced(node, node.values[0], {axis % len(shape): _span(*part, shape[axis]) for axis, *part in parts})


def split(node: Node) -> list[Any]:
    axis, parts = node.axis(0), node.output_count
    size = node.shape[axis]
    each = as_dim(ceil_div(size, parts))
    lengths = node.setting(1, "split") or [*[each] * (parts - 1), as_dim(size - each * (parts - 1))]
    return [sliced(node, node.values[0], {axis: (sum(lengths[:at]), 1, n)}) for at, n in enumerate(lengths)]


def tile(node: Node) -> Any:
    def definition(graph: Graph, output: Tensor, data: Tensor) -> Tensor:
        def element(*axes: Expr) -> Expr:
            triples = zip(axes, data.shape, output.shape, strict=True)
            return data[[i if same(size, tiled) else i % size for i, size, tiled in triples]]

        return graph.compute(Stage.compute(output, element))

    shape = [as_dim(size * repeats) for size, repeats in zip(node.shape, node.setting(1), strict=True)]
    return node.define(definition, node.values[:1], shape)


def range_(node: Node) -> Any:
    start, limit, step = node.constant(0).item(), node.setting(1)[0], node.constant(2).item()
    if isinstance(limit, int | float):
        difference = (node.constant(1) - node.constant(0)).item()
        return np.arange(max(math.ceil(difference / step), 0)).astype(node.dtype) * node.constant(2) + node.constant(0)

    def definition(graph: Graph, output: Tensor) -> Tensor:
        return graph.compute(Stage.compute(output, lambda i: cast(output.dtype, i * step + start)))

    length = as_dim(ceil_div(limit - start if step > 0 else start - limit, abs(step)))
    return node.define(definition, [], [length if start == 0 < step else as_dim(tirx.max(length, 0))])
