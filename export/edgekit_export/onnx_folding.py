"""Computes while importing what exporters make of constants and shapes. A size may follow a run-time count."""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from tvm import tirx

from edgekit_targets.expr import Dim, as_dim, index, same
from edgekit_targets.tensor import Array

from .onnx_node import Node, shape_of

MAX_FOLDED_FILL = 64  # exporters build lists such as Pad's from fills; larger ones stay broadcasts
FILLS = {"ConstantOfShape": 0, "Expand": 1}  # and the input that is their shape
CONSTANT_TYPES = {"value_float": "float32", "value_floats": "float32", "value_int": "int64", "value_ints": "int64"}

# They only move the elements of these inputs.
MOVES = {
    **dict.fromkeys(("Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose"), slice(1)),
    **{"Unsqueeze": slice(1), "Concat": slice(None), "Where": slice(1, None)},
}
PLAIN = {"Add", "Cast", "Ceil", "Div", "Equal", "Floor", "Max", "Min", "Mod", "Mul", "Neg", "ReduceProd", "Sub"}


def _factors(size: Dim) -> list[Dim]:
    if isinstance(size, tirx.Mul):
        return [*_factors(size.a), *_factors(size.b)]
    return [int(size) if isinstance(size, tirx.IntImm) else size]


def divided(size: Dim, divisor: Dim) -> Dim:
    """Rounded down. TVM does not cancel a count."""
    above, below = _factors(size), []
    for factor in _factors(divisor):
        twins = [at for at, other in enumerate(above) if same(factor, other)]
        if twins:
            del above[twins[0]]
        else:
            below.append(factor)
    return as_dim(index(math.prod(above)) // index(math.prod(below)))


def _equal(a: Dim, b: Dim) -> bool | None:
    """Exporters compare sizes with -1."""
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    return True if same(a, b) else False if any(isinstance(size, int) and size < 0 for size in (a, b)) else None


ON_SIZES: dict[str, Callable[..., Any]] = {
    **{"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Div": divided, "Mod": operator.mod},
    **{"Max": lambda a, b: tirx.max(index(a), index(b)), "Min": lambda a, b: tirx.min(index(a), index(b))},
}


def sizes(values: list[Dim], shape: tuple[int, ...]) -> Array:
    """As plain numbers, unless one varies."""
    values = [as_dim(value) for value in values]
    array = np.empty(len(values), np.int64 if all(isinstance(value, int) for value in values) else object)
    for at, value in enumerate(values):
        array[at] = value
    return array.reshape(shape)


def _evaluate(proto: onnx.NodeProto, opset: int, values: list[Any]) -> list[Array]:
    names = ["" if value is None else f"input {at}" for at, value in enumerate(values)]
    node = onnx.NodeProto(op_type=proto.op_type, input=names, output=proto.output, attribute=proto.attribute)
    evaluator = ReferenceEvaluator(onnx.GraphProto(node=[node]), opsets={"": opset})  # a bare node takes the newest
    with np.errstate(all="ignore"):
        results = evaluator.run(list(proto.output), dict(zip(names, values, strict=True)))
    return [np.asarray(result) for result in results]


def _moved(proto: onnx.NodeProto, node: Node) -> list[Array] | None:
    """Moves each size's place in a list, and then looks it up."""
    values, pool = list(node.values), list[Dim]()
    for at in range(len(values))[MOVES[node.kind]]:
        elements = values[at].ravel().tolist()
        values[at] = np.arange(len(pool), len(pool) + len(elements)).reshape(values[at].shape)
        pool += elements
    if any(value is not None and value.dtype == object for value in values):
        return None
    return [sizes([pool[at] for at in places.flat], places.shape) for places in _evaluate(proto, node.opset, values)]


def _of_sizes(proto: onnx.NodeProto, node: Node) -> list[Array] | None:
    first = node.values[0]
    if node.kind in MOVES:
        return _moved(proto, node)
    if node.kind == "Cast" and node.attrs["to"] == onnx.TensorProto.INT64:
        return [first]
    if node.kind == "ReduceProd" and first.ndim == 1 and not node.attrs.get("noop_with_empty_axes"):
        return [sizes([math.prod(first.tolist())], (1,) * node.attrs.get("keepdims", 1))]
    if len(node.values) != 2 or node.kind not in (*ON_SIZES, "Equal"):
        return None
    a, b = np.broadcast_arrays(*node.values)
    pairs = zip(a.ravel().tolist(), b.ravel().tolist(), strict=True)
    if node.kind in ON_SIZES:
        return [sizes(list(itertools.starmap(ON_SIZES[node.kind], pairs)), a.shape)]
    equal = list(itertools.starmap(_equal, pairs))
    return None if None in equal else [np.array(equal).reshape(a.shape)]


def fold(proto: onnx.NodeProto, node: Node) -> list[Array] | None:
    """The node's outputs, or None if they are left to the compiler."""
    if node.kind == "Constant":
        ((key, value),) = node.attrs.items()
        if key != "value" and key not in CONSTANT_TYPES:
            raise ValueError(f"it holds a {key}")
        return [onnx.numpy_helper.to_array(value) if key == "value" else np.array(value, CONSTANT_TYPES[key])]
    if node.kind == "Shape":
        shape = node.shape[node.attrs.get("start", 0) : node.attrs.get("end")]
        return [sizes(shape, (len(shape),))]
    if node.kind == "Size":
        return [sizes([math.prod(node.shape)], ())]
    known = [value for value in node.values if value is not None]
    if not all(isinstance(value, np.ndarray) for value in known):
        return None
    if any(value.dtype == object for value in known):
        return _of_sizes(proto, node)
    if node.kind in FILLS:
        small = math.prod([*node.setting(FILLS[node.kind]), *shape_of(known[0])]) <= MAX_FOLDED_FILL
        return _evaluate(proto, node.opset, node.values) if small else None
    return _evaluate(proto, node.opset, node.values) if node.kind in MOVES or node.kind in PLAIN else None
