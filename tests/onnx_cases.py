"""The ONNX package's own tests of the operators that we claim, and ways to run many of them cheaply."""

import functools
import warnings
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import edgekit
from edgekit.compile import compile_bundle
from edgekit.compile.onnx_file import onnx_program
from edgekit_export.graph import Graph
from edgekit_export.onnx_import import add_onnx
from edgekit_export.onnx_operators import OPERATORS
from edgekit_targets.tensor import Tensor, tensor_scope

# The inputs that stay data when weights and settings become constants. For any other operator it is the first.
DATA_INPUTS = {"Attention": 3, "GridSample": 2, "ConstantOfShape": 0, "If": 0, "Range": 0}


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    feeds: dict
    expected: dict
    tolerances: dict

    @property
    def operator(self):
        return self.model.graph.node[0].op_type

    def with_constants(self):
        """As a real model has it; None if that changes nothing."""
        kept = DATA_INPUTS.get(self.operator, 1)
        fixed = {name: value for name, value in list(self.feeds.items())[kept:] if isinstance(value, np.ndarray)}
        if not fixed:
            return None
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        model.ir_version = max(model.ir_version, 4)
        del model.graph.input[kept:]
        model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in fixed.items())
        feeds = {name: value for name, value in self.feeds.items() if name not in fixed}
        return Case(f"{self.name}+constants", model, feeds, self.expected, self.tolerances)

    def is_met_by(self, outputs):
        def matches(actual, wanted):
            if actual.dtype != wanted.dtype or actual.shape != wanted.shape:
                return False
            if wanted.dtype.kind != "f":
                return np.array_equal(actual, wanted)
            return np.allclose(actual, wanted, equal_nan=True, **self.tolerances)

        return all(matches(outputs[name], wanted) for name, wanted in self.expected.items())


def _by_name(ports, values):
    def array(value):
        if isinstance(value, onnx.TensorProto):
            return numpy_helper.to_array(value)
        return value if isinstance(value, list | None) else np.asarray(value)

    return {port.name: array(value) for port, value in zip(ports, values, strict=True)}


@functools.cache
def all_cases():
    """Each as it is given, and with constants."""
    with warnings.catch_warnings(action="ignore"):
        tests = load_model_tests(kind="node")
    cases = []
    for test in tests:
        graph = test.model.graph
        if "_expanded" not in test.name and graph.node[0].op_type in OPERATORS and not graph.node[0].domain:
            ports = map(_by_name, (graph.input, graph.output), test.data_sets[0])
            case = Case(test.name.removeprefix("test_"), test.model, *ports, {"rtol": test.rtol, "atol": test.atol})
            cases += filter(None, (case, case.with_constants()))
    return cases


def import_case(case, folder):
    """As far as `compile` goes before it schedules."""
    onnx.save(case.model, folder / "case.onnx")
    with tensor_scope():
        onnx_program(folder, folder / "case.onnx", ()).graph()


def _merged(cases):
    """For each opset, a model of all its cases side by side, with its feeds."""

    def opset(case):
        return case.model.opset_import[0].version

    for version in sorted(set(map(opset, cases))):
        group, graph = [case for case in cases if opset(case) == version], onnx.GraphProto()
        for case in group:
            graph.MergeFrom(onnx.compose.add_prefix_graph(case.model.graph, f"{case.name}/"))
        feeds = {f"{case.name}/{name}": value for case in group for name, value in case.feeds.items()}
        yield group, onnx.helper.make_model(graph, opset_imports=group[0].model.opset_import), feeds


def _outputs_of(case, outputs):
    return {name: outputs[f"{case.name}/{name}"] for name in case.expected}


def compiled_outputs(cases, folder):
    """Each case with what its bundle gives."""
    for group, model, feeds in _merged(cases):
        onnx.save(model, folder / "cases.onnx")
        compile_bundle(folder / "cases.onnx", folder / "bundle")
        with edgekit.load(folder / "bundle") as pipeline:
            outputs = pipeline.run(feeds)
        yield from ((case, _outputs_of(case, outputs)) for case in group)


def evaluated_outputs(cases):
    """Each case with what the imported operators give when the compiler folds them, which needs no code. An output
    of an operator that has a template is None."""
    for group, model, feeds in _merged(cases):
        with tensor_scope():
            tensors = add_onnx(Graph(), model, {name: Tensor.constant(value) for name, value in feeds.items()})
        outputs = {name: tensor.value for name, tensor in tensors.items()}
        yield from ((case, _outputs_of(case, outputs)) for case in group)
