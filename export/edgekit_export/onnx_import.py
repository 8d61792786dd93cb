"""From an ONNX file to a Relax function, refusing by name what the compiler cannot build."""

import logging
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxscript.optimizer
import tvm
from google.protobuf.message import DecodeError
from tvm import relax

from edgekit_runtime import EdgekitError
from edgekit_targets.expr import new_var
from edgekit_targets.tensor import Tensor

from .from_relax import add_relax
from .graph import Graph
from .onnx_folding import fold
from .onnx_node import Node, Value, as_relax, checked_type, shape_expr, type_of
from .onnx_operators import DATA_DEPENDENT, OPERATORS, convert
from .optimizer_rules import without_slow_rules

STANDARD_DOMAINS = ("", "ai.onnx")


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


def _simplified(model: onnx.ModelProto) -> onnx.ModelProto:
    plain = onnx.ModelProto()
    plain.CopyFrom(model)
    # Old exporters list weights as inputs, which would keep them from being folded.
    del plain.graph.input[:]
    plain.graph.input.extend(graph_inputs(model))
    plain.ir_version = max(plain.ir_version, 4)
    for library in ("onnxscript", "onnx_ir"):  # they warn of each thing that they leave as it is
        logging.getLogger(library).setLevel(logging.ERROR)
    with without_slow_rules():
        return onnxscript.optimizer.optimize(plain)


def _check_operators(graph: onnx.GraphProto) -> None:
    used = {node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}" for node in graph.node}
    if varying := sorted(used & DATA_DEPENDENT):
        raise EdgekitError(f"{', '.join(varying)} gives a shape that depends on the data, which is not supported")
    if unknown := sorted(used - OPERATORS):
        raise EdgekitError(f"unsupported operator{'s' * (len(unknown) > 1)}: {', '.join(unknown)}")


def _parameters(model: onnx.ModelProto) -> dict[str, Any]:
    counts: dict[str, Any] = {}
    parameters = {}
    for value in graph_inputs(model):
        kind = value.type.tensor_type
        shape = [
            counts.setdefault(d.dim_param, new_var("count")) if d.dim_param else d.dim_value for d in kind.shape.dim
        ]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type).name
        parameters[value.name] = relax.Var("input", relax.TensorType(shape_expr(shape), dtype))
    return parameters


class _Importer:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.builder = relax.BlockBuilder()
        self.opset = max((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), default=1)
        self.values: dict[str, Value] = {}
        self.definitions: list[Callable[..., Any]] = []

    def module(self, graph: onnx.GraphProto, parameters: Mapping[str, Any]) -> Any:
        self.values |= parameters
        with self.builder.function("main", list(parameters.values())):
            try:
                outputs = [as_relax(self.values[name]) for name in self.add_graph(graph)]
            except EdgekitError:
                self.builder._end_block()  # or TVM prints a warning
                raise
            self.builder.emit_func_output(relax.Tuple(outputs))
        return self.builder.get()

    def add_graph(self, graph: onnx.GraphProto) -> list[str]:
        """Returns the names of its outputs."""
        _check_operators(graph)
        self.values |= {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        for node in graph.node:
            self.add(node)
        return [value.name for value in graph.output]

    def branch(self, node: Node) -> list[Value]:
        taken = node.attrs["then_branch" if node.constant(0).item() else "else_branch"]
        return [self.values[name] for name in self.add_graph(taken)]

    def add(self, proto: onnx.NodeProto) -> None:
        settings = ((attribute.name, onnx.helper.get_attribute_value(attribute)) for attribute in proto.attribute)
        attrs = {name: tuple(value) if isinstance(value, list) else value for name, value in settings}
        values = [self.values[name] if name else None for name in proto.input]
        node = Node(proto.op_type, values, attrs, len(proto.output), self.opset, self.definitions)
        try:
            results = self.branch(node) if node.kind == "If" else fold(proto, node) or convert(node)
            if unmade := [name for name in proto.output[len(results) :] if name]:
                raise ValueError(f"its output '{unmade[0]}' is not computed")
            for name, result in zip(proto.output, results, strict=False):
                self.values[name] = result if isinstance(result, np.ndarray) else self.bound(result)
        except Exception as error:  # TVM raises many types
            which = f"node '{proto.name or next(filter(None, proto.output))}'"
            raise EdgekitError(f"this use of {node.kind} ({which}) is not supported: {_first_line(error)}") from None

    def bound(self, result: Any) -> Value:
        result = self.builder.normalize(result)
        if isinstance(result, tvm.ir.GenericConst):
            return result.value.numpy()
        if not isinstance(result.ty.shape, relax.ShapeExpr):
            raise ValueError("the shape of its result is not known when compiling")
        checked_type(type_of(result))
        return self.builder.emit(result) if isinstance(result, tvm.ir.Call) else result


def add_onnx(graph: Graph, model: onnx.ModelProto, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Adds the model to the graph's current step, and returns its outputs by name."""
    plain, parameters = _simplified(model), _parameters(model)
    importer = _Importer(plain)
    with warnings.catch_warnings(action="ignore"):
        module = importer.module(plain.graph, parameters)
    outputs = add_relax(graph, module, [inputs[name] for name in parameters], importer.definitions)
    return dict(zip((value.name for value in model.graph.output), outputs, strict=True))
