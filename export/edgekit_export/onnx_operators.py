"""Which ONNX operators the compiler takes, and the conversions that replace those of TVM's importer."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tvm
from tvm import relax

from edgekit_targets.operators import COMBINERS
from edgekit_targets.tensor import Array

from . import onnx_patterns

Attributes = Mapping[str, Any]

# Each of these is checked against ONNX Runtime in the tests.
OPERATORS = frozenset(
    """
    Abs Add And ArgMax ArgMin Atan AveragePool BatchNormalization Cast CastLike Ceil Clip Concat Constant
    ConstantOfShape Conv ConvTranspose Cos DepthToSpace Div Dropout Einsum Elu Equal Erf Exp Expand Flatten Floor Gather
    GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual GridSample
    GroupNormalization HardSigmoid HardSwish Identity InstanceNormalization IsNaN LayerNormalization LeakyRelu Less
    LessOrEqual Log LogSoftmax MatMul Max MaxPool Mean Min Mish Mod Mul Neg Not Or Pad Pow PRelu Range Reciprocal
    ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape
    Resize Round ScatterElements ScatterND Selu Shape Sigmoid Sign Sin Slice Softmax Softplus Softsign SpaceToDepth
    Split Sqrt Squeeze Sub Sum Tanh Tile Transpose Trilu Unsqueeze Where Xor
    """.split()  # noqa: SIM905
)
DATA_DEPENDENT = frozenset({"Compress", "NonMaxSuppression", "NonZero", "Unique"})

# Attributes that TVM's importer ignores or gets wrong, with the values that are safe.
ONLY_VALUES: dict[str, dict[str, tuple[Any, ...]]] = {
    "AveragePool": {"dilations": ((1,), (1, 1), (1, 1, 1))},
    "BatchNormalization": {"training_mode": (0,)},
    "ConvTranspose": {"output_shape": ()},
    "Pad": {"mode": (b"constant", b"reflect", b"edge")},
    "Resize": {"mode": (b"nearest", b"linear"), "antialias": (0,), "keep_aspect_ratio_policy": (b"stretch",)},
    "ScatterND": {"reduction": (b"none", *(kind.encode() for kind in COMBINERS))},
    "SpaceToDepth": {"mode": (b"DCR",)},
}
CONSTANT_TYPES = {"value_float": "float32", "value_floats": "float32", "value_int": "int64", "value_ints": "int64"}


def _array(value: Any) -> Array | None:
    """A constant's value; None for an input that is absent or empty."""
    if value is None:
        return None
    if isinstance(value, relax.ShapeExpr):
        return np.array([int(size) if isinstance(size, tvm.tirx.IntImm) else -1 for size in value.values])
    if not isinstance(value, tvm.ir.GenericConst):
        raise ValueError("one of its settings is not a constant")
    array = np.asarray(value.value.numpy())
    return array if array.size else None


def _dtype(value: Any) -> str:
    return str(value.ty.dtype.dtype)


def _constant(_inputs: Any, attrs: Attributes, _opset: int) -> Any:
    key = next((key for key in attrs if key in CONSTANT_TYPES), None)
    return relax.const(np.array(attrs[key]), CONSTANT_TYPES[key]) if key else None


def _dropout(inputs: Any, _attrs: Attributes, _opset: int) -> Any:
    if np.any(_array(inputs[2])):
        raise ValueError("it is in training mode")
    return inputs[0]


def _gather(inputs: Any, attrs: Attributes, _opset: int) -> Any:
    of_shape = isinstance(inputs[0], relax.ShapeExpr) or isinstance(inputs[1], relax.ShapeExpr)
    if of_shape or all(isinstance(value, tvm.ir.GenericConst) for value in inputs):
        return None
    return relax.op.take(inputs[0], inputs[1], attrs.get("axis", 0))


def _mod(inputs: Any, attrs: Attributes, _opset: int) -> None:
    if not attrs.get("fmod") and isinstance(inputs[0].ty, relax.TensorType) and "float" in _dtype(inputs[0]):
        raise ValueError("floats need fmod=1")


def _pow(inputs: Any, _attrs: Attributes, _opset: int) -> Any:
    base, exponent = inputs
    if _dtype(base) != "float32" or _dtype(exponent) == "float32":
        return None
    return relax.op.power(base, relax.op.astype(exponent, "float32"))


def _scatter_nd(inputs: Any, attrs: Attributes, _opset: int) -> Any:
    kind = attrs.get("reduction", b"none").decode()
    return relax.op.scatter_nd(*inputs[:3], "update" if kind == "none" else kind)


def _source_positions(size: int, resized: int, scale: np.float32, mode: bytes) -> Array:
    """In float32, as ONNX Runtime computes them, so that ties round the same way."""
    x = np.arange(resized, dtype=np.float32)
    if mode == b"asymmetric":
        return x / scale
    if mode == b"align_corners":
        return x * (size - 1) / max(resized - 1, 1)
    if mode == b"half_pixel" or mode == b"pytorch_half_pixel":
        return (x + 0.5) / scale - 0.5 if resized > 1 or mode == b"half_pixel" else x
    raise ValueError(f"coordinate_transformation_mode is {mode.decode()}")


ROUNDINGS: dict[bytes, Callable[[Array], Array]] = {
    b"floor": np.floor,
    b"ceil": np.ceil,
    b"round_prefer_floor": lambda x: np.ceil(x - 0.5),
    b"round_prefer_ceil": lambda x: np.floor(x + 0.5),
}


def _resize(inputs: Any, attrs: Attributes, opset: int) -> Any:
    """One axis at a time, from tables of positions and weights."""
    x, shape = inputs[0], inputs[0].ty.shape.values
    scales, sizes = (_array(inputs[1]), None) if opset < 11 else (_array(inputs[2]), _array(inputs[3]))
    mode = attrs.get("coordinate_transformation_mode", b"asymmetric" if opset < 11 else b"half_pixel")
    for i, axis in enumerate(axis % len(shape) for axis in attrs.get("axes", range(len(shape)))):
        wanted = (sizes if scales is None else scales)[i]  # type: ignore[index]
        if wanted == (-1 if scales is None else 1):
            continue
        size = int(shape[axis])
        scale = np.float32(wanted) / np.float32(size if scales is None else 1)
        resized = int(wanted if scales is None else size * scale)
        if scale == 1:
            continue
        at = np.clip(_source_positions(size, resized, scale, mode), 0, size - 1)

        def pick(positions: Array, x: Any = x, axis: int = axis) -> Any:
            return relax.op.take(x, relax.const(positions, "int32"), axis)

        if attrs.get("mode", b"nearest") == b"nearest":
            old_rule = b"floor" if scale > 1 else b"ceil"
            x = pick(ROUNDINGS[attrs.get("nearest_mode", old_rule if opset < 11 else b"round_prefer_floor")](at))
        else:
            upper = (at - np.floor(at)).reshape(-1, *[1] * (len(shape) - 1 - axis))
            x = pick(np.floor(at)) * relax.const(1 - upper, _dtype(inputs[0])) + pick(np.ceil(at)) * relax.const(
                upper, _dtype(inputs[0])
            )
    return x


# Each returns None to leave the node to TVM. Index operators stay plain, for the definitions that check their range.
CONVERSIONS: dict[str, Callable[[Any, Attributes, int], Any]] = {
    "Constant": _constant,
    "Dropout": _dropout,
    "Gather": _gather,
    "GatherElements": lambda inputs, attrs, _: relax.op.gather_elements(*inputs, attrs.get("axis", 0)),
    "GatherND": lambda inputs, attrs, _: relax.op.gather_nd(*inputs, attrs.get("batch_dims", 0)),
    "InstanceNormalization": onnx_patterns.instance_norm,
    "MatMul": onnx_patterns.matmul,
    "Mod": _mod,
    "Pow": _pow,
    "Reshape": onnx_patterns.reshape,
    "Resize": _resize,
    "ScatterND": _scatter_nd,
}


def convert(name: str, inputs: Any, attrs: Attributes, opset: int) -> Any:
    """The node in Relax, or None to leave it to TVM. Raises ValueError for a use that would come out wrong."""
    for key, allowed in ONLY_VALUES.get(name, {}).items():
        if key in attrs and attrs[key] not in allowed:
            raise ValueError(f"{key} is {attrs[key].decode() if isinstance(attrs[key], bytes) else attrs[key]}")
    if name != "Split" and attrs["tvm_custom"]["num_outputs"] > 1:
        raise ValueError("only its first output can be used")
    return CONVERSIONS[name](inputs, attrs, opset) if name in CONVERSIONS else None
