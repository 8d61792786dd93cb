"""Sixteen floats as one Numba value.

The scan walks runs as short as 12 floats, which LLVM's own vectoriser leaves to scalar tail loops. These operations
are generic LLVM vectors, so they compile for any CPU. Arrays of uint16 hold bfloat16.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
_FLOATS, _WORDS, _HALVES = (ir.VectorType(item, LANES) for item in (ir.FloatType(), ir.IntType(32), ir.IntType(16)))


class _LanesType(types.Type):
    pass


_lanes = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _all(vector: ir.VectorType, value: float) -> ir.Constant:
    return ir.Constant(vector, [value] * LANES)


def _spread(builder: Any, value: ir.Value) -> ir.Value:
    empty = ir.Constant(ir.VectorType(value.type, LANES), ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, value, ir.IntType(32)(0)), empty, _all(_WORDS, 0))


def _call(builder: Any, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _access(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[ir.VectorType, str, Any, Any]:
    """The stored vector type, its LLVM suffix, the address and the mask for (array, start, count)."""
    vector, suffix = (_HALVES, "v16i16.p0") if signature.args[0].dtype == types.uint16 else (_FLOATS, "v16f32.p0")
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    count = _spread(builder, context.cast(builder, arguments[2], signature.args[2], types.int32))
    mask = builder.icmp_signed("<", ir.Constant(_WORDS, list(range(LANES))), count)
    return vector, suffix, builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer()), mask


@intrinsic
def load(typing: Any, array: Any, start: Any, count: Any) -> Any:
    """Up to `count` values of a contiguous array from the flat index `start`. The other lanes are zero."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> ir.Value:
        vector, suffix, address, mask = _access(context, builder, signature, arguments)
        values = _call(builder, f"llvm.masked.load.{suffix}", vector, address, ir.IntType(32)(2), mask, vector(None))
        if vector is _FLOATS:
            return values
        return builder.bitcast(builder.shl(builder.zext(values, _WORDS), _all(_WORDS, 16)), _FLOATS)

    return _lanes(array, types.intp, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, start: Any, count: Any, values: Any) -> Any:
    """The inverse of `load`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> ir.Value:
        vector, suffix, address, mask = _access(context, builder, signature, arguments)
        values = arguments[3]
        if vector is _HALVES:
            rounded = builder.add(builder.bitcast(values, _WORDS), _all(_WORDS, 0x8000))
            values = builder.trunc(builder.lshr(rounded, _all(_WORDS, 16)), _HALVES)
        _call(builder, f"llvm.masked.store.{suffix}", ir.VoidType(), values, address, ir.IntType(32)(2), mask)
        return context.get_dummy_value()

    return types.none(array, types.intp, types.intp, _lanes), emit


@intrinsic
def spread(typing: Any, value: Any) -> Any:
    """The same number in every lane."""
    return _lanes(types.float32), lambda context, builder, signature, arguments: _spread(builder, arguments[0])


@intrinsic
def total(typing: Any, values: Any) -> Any:
    """The sum over the lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> ir.Value:
        values, half = arguments[0], LANES
        while half := half // 2:
            swapped = ir.Constant(_WORDS, [lane ^ half for lane in range(LANES)])
            values = builder.fadd(values, builder.shuffle_vector(values, values, swapped))
        return builder.extract_element(values, ir.IntType(32)(0))

    return types.float32(_lanes), emit


@intrinsic
def sigmoid(typing: Any, values: Any) -> Any:
    """1 / (1 + 2^(n + f)) with n whole: n goes into the exponent bits, and 2^f is its Taylor series."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> ir.Value:
        power = builder.fmul(arguments[0], _all(_FLOATS, -math.log2(math.e)))
        for beyond, limit in ((">", _all(_FLOATS, 60.0)), ("<", _all(_FLOATS, -60.0))):
            power = builder.select(builder.fcmp_ordered(beyond, power, limit), limit, power)
        whole = _call(builder, "llvm.rint.v16f32", _FLOATS, power)
        fraction, series = builder.fsub(power, whole), None
        for degree in range(6, -1, -1):
            term = _all(_FLOATS, math.log(2) ** degree / math.factorial(degree))
            series = term if series is None else _call(builder, "llvm.fmuladd.v16f32", _FLOATS, series, fraction, term)
        bits = builder.add(
            builder.bitcast(series, _WORDS), builder.shl(builder.fptosi(whole, _WORDS), _all(_WORDS, 23))
        )
        return builder.fdiv(_all(_FLOATS, 1.0), builder.fadd(builder.bitcast(bits, _FLOATS), _all(_FLOATS, 1.0)))

    return _lanes(_lanes), emit


def _define(operation: Callable, instruction: str) -> None:
    @type_callable(operation)
    def result_type(context: Any) -> Callable:
        return lambda left, right: _lanes if left == right == _lanes else None

    @lower_builtin(operation, _LanesType, _LanesType)
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> ir.Value:
        return getattr(builder, instruction)(*arguments, flags=("contract",))


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
