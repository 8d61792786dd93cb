"""From an ONNX file to a Relax function, refusing by name what the compiler cannot build."""

import contextlib
import io
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import onnxscript.optimizer
import tvm
from google.protobuf.message import DecodeError
from tvm import relax
from tvm.relax.frontend.onnx.onnx_frontend import ONNXGraphImporter

from edgekit_runtime import EdgekitError
from edgekit_targets.tensor import Tensor

from .from_relax import add_relax
from .graph import Graph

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


def load_onnx(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf")
        onnx.checker.check_model(model)
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise EdgekitError(f"{path}: not a whole ONNX file ({_first_line(error)})") from None
    return model


def graph_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _is_constant(value: Any) -> bool:
    return isinstance(value, tvm.ir.GenericConst | relax.ShapeExpr)


class Importer(ONNXGraphImporter):
    """TVM's importer, with errors that name the operator, and index operators left plain for our own definitions."""

    def _convert_operator(self, op_name: str, inputs: list[Any], attrs: dict[str, Any], opset: int) -> Any:
        try:
            plain = self._plain(op_name, inputs, attrs)
            return (
                super()._convert_operator(op_name, inputs, attrs, opset) if plain is None else self.bb.normalize(plain)
            )
        except Exception as error:  # TVM raises many types
            node = attrs["tvm_custom"]["name"]
            raise EdgekitError(
                f"this use of {op_name} (node '{node}') is not supported: {_first_line(error)}"
            ) from None

    def _plain(self, op_name: str, inputs: list[Any], attrs: Mapping[str, Any]) -> Any:
        if op_name == "Gather" and not isinstance(inputs[0], relax.ShapeExpr) and not all(map(_is_constant, inputs)):
            return relax.op.take(inputs[0], inputs[1], attrs.get("axis", 0))
        if op_name == "GatherElements":
            return relax.op.gather_elements(inputs[0], inputs[1], attrs.get("axis", 0))
        if op_name == "GatherND":
            return relax.op.gather_nd(inputs[0], inputs[1], attrs.get("batch_dims", 0))
        if op_name == "ScatterND":
            kind = attrs.get("reduction", b"none").decode()
            return relax.op.scatter_nd(*inputs[:3], "update" if kind == "none" else kind)
        if op_name == "ConvTranspose" and "output_shape" in attrs:
            raise ValueError("it has output_shape; export it with pads")
        return None


def to_relax(model: onnx.ModelProto) -> Any:
    """The module's `main` takes the model's inputs in order."""
    inputs = graph_inputs(model)
    plain = onnx.ModelProto()
    plain.CopyFrom(model)
    # Old exporters list weights as inputs, which would keep them from being folded.
    del plain.graph.input[:]
    plain.graph.input.extend(inputs)
    plain.ir_version = max(plain.ir_version, 4)
    plain = onnxscript.optimizer.optimize(plain)
    used = {
        node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}" for node in plain.graph.node
    }
    if varying := sorted(used & DATA_DEPENDENT):
        raise EdgekitError(f"{', '.join(varying)} gives a shape that depends on the data, which is not supported")
    if unknown := sorted(used - OPERATORS):
        raise EdgekitError(f"unsupported operator{'s' * (len(unknown) > 1)}: {', '.join(unknown)}")
    opset = max((entry.version for entry in plain.opset_import if entry.domain in ("", "ai.onnx")), default=1)
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        return Importer({}, {}).from_onnx(plain.graph, opset)


def add_onnx(graph: Graph, model: onnx.ModelProto, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Adds the model to the graph's current step, and returns its outputs by name."""
    outputs = add_relax(graph, to_relax(model), [inputs[value.name] for value in graph_inputs(model)])
    return dict(zip((value.name for value in model.graph.output), outputs, strict=True))
