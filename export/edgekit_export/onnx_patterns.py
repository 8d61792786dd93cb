"""Conversions that look at what came before a node, to find the operator that an exporter has taken apart."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tvm
from tvm import relax

from edgekit_targets.expr import Dim, as_dim, same
from edgekit_targets.operators import MIN_ATTENTION_SIDE, are_patches


def _call(value: Any, name: str) -> Any:
    """The call that made the value, if it is of that operator."""
    call = relax.BlockBuilder.current().lookup_binding(value) if isinstance(value, tvm.tirx.Var) else value
    return call if isinstance(call, tvm.ir.Call) and str(call.op.name) == f"relax.{name}" else None


def _first_operand(value: Any, name: str) -> Any:
    call = _call(value, name)
    return None if call is None else call.args[0]


def instance_norm(inputs: Any, attrs: Mapping[str, Any], _opset: int) -> Any:
    """Exporters write GroupNorm as this between two reshapes, which would tie it to one layout."""
    data, scale, shift = inputs
    source, (batch, groups, *_) = _first_operand(data, "reshape"), data.ty.shape.values
    if str(data.ty.dtype.dtype) != "float32" or not all(
        isinstance(n, tvm.tirx.IntImm) for n in list(data.ty.shape.values)[1:]
    ):
        return None
    shape = list(source.ty.shape.values) if source is not None and source.ty.shape is not None else []
    static = len(shape) > 2 and all(isinstance(n, tvm.tirx.IntImm) for n in shape[1:])
    if not static or not same(shape[0], batch) or int(shape[1]) % int(groups):
        source, shape = data, list(data.ty.shape.values)
    scale, shift = (relax.op.repeat(values, int(shape[1]) // int(groups)) for values in (scale, shift))
    axes, epsilon = list(range(2, len(shape))), attrs.get("epsilon", 1e-5)
    return relax.op.reshape(relax.op.nn.group_norm(source, scale, shift, int(groups), 1, axes, epsilon), data.ty.shape)


def reshape(inputs: Any, _attrs: Mapping[str, Any], _opset: int) -> Any:
    """Back to where an earlier reshape came from, it is nothing."""
    source = _first_operand(inputs[0], "reshape")
    if source is None or source.ty.shape is None or not isinstance(inputs[1], tvm.ir.GenericConst | relax.ShapeExpr):
        return None
    wanted = inputs[1].values if isinstance(inputs[1], relax.ShapeExpr) else inputs[1].value.numpy().tolist()
    before = list(source.ty.shape.values)
    return source if len(wanted) == len(before) and all(map(same, map(as_dim, wanted), map(as_dim, before))) else None


def _unscaled(scores: Any) -> tuple[Any, float]:
    for name, power in (("multiply", 1), ("divide", -1)):
        call = _call(scores, name)
        factor = (
            call.args[1].value.numpy() if call is not None and isinstance(call.args[1], tvm.ir.GenericConst) else ()
        )
        if np.shape(factor) in ((), (1,)) and np.any(factor):
            return call.args[0], float(np.ravel(factor)[0]) ** power
    return scores, 1.0


def _is_key_bias(bias: Any, queries: list[Dim], _keys: list[Dim], values: list[Dim]) -> bool:
    shape = [] if bias.ty.shape is None else [as_dim(size) for size in bias.ty.shape.values]
    fits = len(shape) == 4 and all(map(same, shape, (queries[0], 1, 1, values[2])))
    return fits and are_patches(*queries[2:], *values[2:])


def matmul(inputs: Any, _attrs: Mapping[str, Any], _opset: int) -> Any:
    """After a product, a scale, perhaps a bias for each key, and a softmax, it is attention."""
    softmax, values = _call(inputs[0], "nn.softmax"), inputs[1]
    if softmax is None:
        return None
    biased = _call(softmax.args[0], "add")
    (scores, scale), bias = (
        _unscaled((softmax if biased is None else biased).args[0]),
        None if biased is None else biased.args[1],
    )
    if (product := _call(scores, "matmul")) is None:
        return None
    tensors = [*product.args, values]
    if any(tensor.ty.shape is None or str(tensor.ty.dtype.dtype) != "float32" for tensor in tensors):
        return None
    shapes = [[as_dim(size) for size in tensor.ty.shape.values] for tensor in tensors]
    rank, sides = len(shapes[0]), [size for shape in shapes[1:] for size in shape[-2:]]
    if rank not in (3, 4) or any(len(shape) != rank for shape in shapes) or int(softmax.attrs.axis) % rank != rank - 1:
        return None
    same_batch = all(all(map(same, shape[:-2], shapes[0][:-2])) for shape in shapes)
    if not same_batch or not all(isinstance(n, int) and n for n in sides) or min(sides[1:]) < MIN_ATTENTION_SIDE:
        return None
    if bias is not None and not (rank == 4 and _is_key_bias(bias, *shapes)):
        return None
    queries, keys, values = (relax.op.expand_dims(tensor, 1) if rank == 3 else tensor for tensor in tensors)
    swap = [0, 2, 1, 3]
    operands = map(relax.op.permute_dims, (queries, keys, values), (swap, [0, 3, 1, 2], swap))
    result = relax.op.permute_dims(
        relax.op.nn.attention(*operands, bias, scale=tvm.tirx.FloatImm("float32", scale)), swap
    )
    return relax.op.squeeze(result, [1]) if rank == 3 else result
