"""From an ONNX file to a Relax function, refusing by name what the compiler cannot build."""

import contextlib
import io
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import onnxscript.optimizer
from google.protobuf.message import DecodeError
from tvm.relax.frontend.onnx.onnx_frontend import ONNXGraphImporter

from edgekit_runtime import EdgekitError
from edgekit_targets.tensor import Tensor

from .from_relax import add_relax
from .graph import Graph
from .onnx_operators import DATA_DEPENDENT, OPERATORS, convert

MAX_FOLDED_FILL = 64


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


class Importer(ONNXGraphImporter):
    """TVM's importer, with our conversions and with errors that name the operator."""

    def _convert_operator(self, op_name: str, inputs: list[Any], attrs: dict[str, Any], opset: int) -> Any:
        try:
            ours = convert(op_name, inputs, attrs, opset)
            return super()._convert_operator(op_name, inputs, attrs, opset) if ours is None else self.bb.normalize(ours)
        except Exception as error:  # TVM raises many types
            node = attrs["tvm_custom"]["name"]
            raise EdgekitError(
                f"this use of {op_name} (node '{node}') is not supported: {_first_line(error)}"
            ) from None

    def _parse_attr(self, attributes: Any) -> dict[str, Any]:
        """TVM cannot read an empty list."""
        empty = {a.name: () for a in attributes if onnx.helper.get_attribute_value(a) == []}
        return {**super()._parse_attr([a for a in attributes if a.name not in empty]), **empty}


def _is_small_fill(node: Any) -> bool | None:
    """Exporters build lists such as Pad's from ConstantOfShape, which the optimiser would leave unfolded."""
    shape = node.inputs[0].const_value if node.op_type == "ConstantOfShape" else None
    return True if shape is not None and shape.numpy().prod() <= MAX_FOLDED_FILL else None


def to_relax(model: onnx.ModelProto) -> Any:
    """The module's `main` takes the model's inputs in order."""
    inputs = graph_inputs(model)
    plain = onnx.ModelProto()
    plain.CopyFrom(model)
    # Old exporters list weights as inputs, which would keep them from being folded.
    del plain.graph.input[:]
    plain.graph.input.extend(inputs)
    plain.ir_version = max(plain.ir_version, 4)
    onnxscript.optimizer.fold_constants(plain, should_fold=_is_small_fill)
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
        importer = Importer({}, {})
        try:
            return importer.from_onnx(plain.graph, opset)
        except ValueError as error:
            importer.bb._end_block()  # or TVM prints a warning
            raise EdgekitError(_first_line(error)) from None


def add_onnx(graph: Graph, model: onnx.ModelProto, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Adds the model to the graph's current step, and returns its outputs by name."""
    outputs = add_relax(graph, to_relax(model), [inputs[value.name] for value in graph_inputs(model)])
    return dict(zip((value.name for value in model.graph.output), outputs, strict=True))
