"""Which ONNX operators the compiler takes, and the conversions that replace those of TVM's importer."""

from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import relax
from tvm.relax.frontend.onnx.onnx_frontend import _get_convert_map, onnx_input

from edgekit_targets.expr import same
from edgekit_targets.operators import COMBINERS
from edgekit_targets.tensor import Array

from . import onnx_movement, onnx_patterns
from .onnx_node import Node, type_of
from .onnx_recurrent import recurrent

# Each of these is checked against ONNX Runtime in the tests.
OPERATORS = frozenset(
    """
    Abs Add And ArgMax ArgMin Atan AveragePool BatchNormalization Cast CastLike Ceil Clip Concat Constant
    ConstantOfShape Conv ConvTranspose Cos DepthToSpace Div Dropout Einsum Elu Equal Erf Exp Expand Flatten Floor Gather
    GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual GridSample
    GroupNormalization GRU LSTM RNN
    HardSigmoid HardSwish Identity InstanceNormalization IsNaN LayerNormalization LeakyRelu Less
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
    **{kind: {"clip": (), "input_forget": (0,)} for kind in ("GRU", "LSTM", "RNN")},
    "Pad": {"mode": (b"constant", b"reflect", b"edge")},
    "Resize": {"mode": (b"nearest", b"linear"), "antialias": (0,), "keep_aspect_ratio_policy": (b"stretch",)},
    "ScatterND": {"reduction": (b"none", *(kind.encode() for kind in COMBINERS))},
    "SpaceToDepth": {"mode": (b"DCR",)},
}


def _dropout(node: Node) -> Any:
    if np.any(node.setting(2)):
        raise ValueError("it is in training mode")
    return node.values[0]


def _mod(node: Node) -> None:
    if not node.attrs.get("fmod") and "float" in node.dtype:
        raise ValueError("floats need fmod=1")


def _pow(node: Node) -> Any:
    if node.dtype != "float32" or type_of(node.values[1]) == "float32":
        return None
    return relax.op.power(node.input(0), relax.op.astype(node.input(1), "float32"))


def _scatter_nd(node: Node) -> Any:
    kind = node.attrs.get("reduction", b"none").decode()
    return relax.op.scatter_nd(*node.inputs, "update" if kind == "none" else kind)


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


def _resize(node: Node) -> Any:
    """One axis at a time, from tables of positions and weights."""
    x, shape, attrs, opset = node.input(0), node.shape, node.attrs, node.opset
    scales, sizes = (node.setting(1), None) if opset < 11 else (node.setting(2) or None, node.setting(3))
    mode = attrs.get("coordinate_transformation_mode", b"asymmetric" if opset < 11 else b"half_pixel")
    for i, axis in enumerate(axis % len(shape) for axis in attrs.get("axes", range(len(shape)))):
        wanted = (sizes if scales is None else scales)[i]  # type: ignore[index]
        if same(wanted, shape[axis]) if scales is None else wanted == 1:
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
            x = pick(np.floor(at)) * relax.const(1 - upper, node.dtype) + pick(np.ceil(at)) * relax.const(
                upper, node.dtype
            )
    return x


def _pattern(find: Callable[[Any, Any, int], Any]) -> Callable[[Node], Any]:
    return lambda node: find(onnx_input(node.inputs), node.attrs, node.opset)


# Each returns its output, a list of them, or None to leave the node to TVM. Index operators stay plain, for the
# definitions that check their range.
CONVERSIONS: dict[str, Callable[[Node], Any]] = {
    "ConstantOfShape": onnx_movement.constant_of_shape,
    "Dropout": _dropout,
    "Expand": onnx_movement.expand,
    "Flatten": onnx_movement.flatten,
    "Gather": lambda node: relax.op.take(*node.inputs, node.axis(0)),
    "GatherElements": lambda node: relax.op.gather_elements(*node.inputs, node.axis(0)),
    "GatherND": lambda node: relax.op.gather_nd(*node.inputs, node.attrs.get("batch_dims", 0)),
    "GRU": recurrent,
    "InstanceNormalization": _pattern(onnx_patterns.instance_norm),
    "LSTM": recurrent,
    "MatMul": _pattern(onnx_patterns.matmul),
    "Mod": _mod,
    "Pow": _pow,
    "Range": onnx_movement.range_,
    "Reshape": onnx_movement.reshape,
    "Resize": _resize,
    "RNN": recurrent,
    "ScatterND": _scatter_nd,
    "Slice": onnx_movement.slice_,
    "Split": onnx_movement.split,
    "Tile": onnx_movement.tile,
}


def _by_tvm(node: Node) -> Any:
    """Only the first output."""
    builder, conversion = relax.BlockBuilder.current(), _get_convert_map()[node.kind].get_converter(node.opset)
    attrs = {**node.attrs, "tvm_custom": {"name": node.kind, "num_outputs": 1}}
    result = builder.normalize(conversion(builder, onnx_input(node.inputs), attrs, [{}, {}]))
    return result[0] if isinstance(result.ty, relax.TupleType) else result


def convert(node: Node) -> list[Any]:
    """The node's outputs in Relax. Raises ValueError for a use that would come out wrong."""
    for key, allowed in ONLY_VALUES.get(node.kind, {}).items():
        if (value := node.attrs.get(key)) is not None and value not in allowed:
            raise ValueError(f"{key} is {value.decode() if isinstance(value, bytes) else value}")
    result = CONVERSIONS[node.kind](node) if node.kind in CONVERSIONS else None
    return result if isinstance(result, list) else [_by_tvm(node) if result is None else result]
