"""Evaluates expressions with NumPy, to fold constants and to compute the background of sparse tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.special
from tvm import tirx

from edgekit_runtime import EdgekitError
from edgekit_targets.expr import Expr, Load, Var, call_name, dtype_of
from edgekit_targets.operators import Stage
from edgekit_targets.tensor import Array, Tensor, tensor_of

Reader = Callable[[Tensor, Sequence[Array]], Array]


def _divide(a: Array, b: Array) -> Array:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


BINARY: dict[Any, Callable[[Array, Array], Array]] = {
    **{tirx.Add: np.add, tirx.Sub: np.subtract, tirx.Mul: np.multiply, tirx.Div: _divide, tirx.Mod: np.fmod},
    **{tirx.FloorDiv: np.floor_divide, tirx.FloorMod: np.mod, tirx.Min: np.minimum, tirx.Max: np.maximum},
    **{tirx.EQ: np.equal, tirx.NE: np.not_equal, tirx.LT: np.less, tirx.LE: np.less_equal, tirx.GT: np.greater},
    **{tirx.GE: np.greater_equal, tirx.And: np.logical_and, tirx.Or: np.logical_or, tirx.BitwiseXor: np.bitwise_xor},
    **{tirx.BitwiseAnd: np.bitwise_and, tirx.BitwiseOr: np.bitwise_or},
}
FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in ("exp", "log", "sqrt", "tanh", "sin", "cos", "tan", "atan", "pow", "fabs")},
    **{name: getattr(np, name) for name in ("floor", "ceil", "trunc", "round", "isnan", "fmod", "log1p")},
    **{name: getattr(np, name) for name in ("asin", "acos")},
    **{"if_then_else": np.where, "nearbyint": np.rint, "rsqrt": lambda x: 1 / np.sqrt(x)},
    **{"erf": scipy.special.erf, "sigmoid": scipy.special.expit},
}
REDUCERS: dict[str, Any] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def read_constant(tensor: Tensor, indices: Sequence[Array]) -> Array:
    assert tensor.value is not None
    # NumPy computes both sides of a choice, so a guarded index may lie outside.
    return tensor.value[tuple(np.clip(i, 0, n - 1) for i, n in zip(indices, tensor.extents, strict=True))]


def evaluate(expr: Expr, values: Mapping[Var, Array], read: Reader = read_constant) -> Array:
    """The expression, broadcast over the arrays that its variables take."""

    def visit(node: Expr) -> Array:
        if isinstance(node, tirx.Var):
            result = values[node]
        elif isinstance(node, tirx.IntImm | tirx.FloatImm):
            result = node.value
        elif isinstance(node, Load):
            result = read(tensor_of(node), [visit(i) for i in node.indices])
        elif isinstance(node, tirx.Cast):
            result = visit(node.value)
        elif isinstance(node, tirx.Not | tirx.BitwiseNot):
            result = ~visit(node.a)
        elif isinstance(node, tirx.Select):
            result = np.where(visit(node.condition), visit(node.true_value), visit(node.false_value))
        elif type(node) in BINARY:
            result = BINARY[type(node)](visit(node.a), visit(node.b))
        elif call_name(node) in FUNCTIONS:
            result = FUNCTIONS[call_name(node)](*map(visit, node.args))
        else:
            raise EdgekitError(f"{call_name(node) or type(node).__name__} of constants is not supported")
        return np.asarray(result).astype(dtype_of(node), copy=False)

    with np.errstate(all="ignore"):
        return visit(expr)


def evaluate_stage(stage: Stage) -> Array:
    """The output of a stage that reads only constants. What it broadcasts takes no memory."""
    shape = list(stage.domain.values())
    result = evaluate(stage.body, dict(zip(stage.domain, np.indices(shape, sparse=True), strict=True)))
    result = np.broadcast_to(result, shape)
    if not stage.reduction:
        return result
    over = tuple(range(len(stage.axes), len(shape)))
    reduced = REDUCERS[stage.reduction.kind].reduce(result, over, initial=stage.reduction.start.value)
    return np.asarray(reduced, stage.output.dtype)
