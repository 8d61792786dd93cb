"""A form of GroupNorm that ONNX Runtime computes accurately.

Its InstanceNormalization adds up a whole group in one float32 sum. On a voxel grid, which is large and nearly constant,
that loses three digits more than PyTorch or the compiled kernels do.
"""

import math

import numpy as np
import onnx
from onnx import helper, numpy_helper


def with_accurate_norms(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy of an export in which each GroupNorm, a norm of (batch, group, values), takes its means in two rounds."""
    shapes = {value.name: value.type.tensor_type.shape.dim for value in model.graph.value_info}
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.node[:]
    for node in model.graph.node:
        shape = shapes.get(node.input[0], []) if node.op_type == "InstanceNormalization" else []
        size = shape[2].dim_value if len(shape) == 3 else 0
        copy.graph.node.extend(_in_two_rounds(node, size) if size else [node])
    return copy


def _in_two_rounds(norm: onnx.NodeProto, size: int) -> list[onnx.NodeProto]:
    nodes: list[onnx.NodeProto] = []

    def add(operator: str, *inputs: str) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"{norm.output[0]}/{len(nodes)}"]))
        return nodes[-1].output[0]

    def constant(value: object, dtype: type = np.int64) -> str:
        name = add("Constant")
        nodes[-1].attribute.append(helper.make_attribute("value", numpy_helper.from_array(np.array(value, dtype))))
        return name

    def mean(values: str) -> str:
        return add("ReduceMean", add("ReduceMean", values, constant([3])), constant([2]))

    rows = next(rows for rows in range(math.isqrt(size), 0, -1) if size % rows == 0)
    epsilon = next((attribute.f for attribute in norm.attribute if attribute.name == "epsilon"), 1e-5)
    values = add("Reshape", norm.input[0], constant([0, 0, rows, size // rows]))
    scale, shift = (add("Unsqueeze", name, constant([1, 2])) for name in norm.input[1:])
    centred = add("Sub", values, mean(values))
    deviation = add("Sqrt", add("Add", mean(add("Mul", centred, centred)), constant(epsilon, np.float32)))
    normed = add("Add", add("Mul", centred, add("Div", scale, deviation)), shift)
    flat = constant([0, 0, size])
    return [*nodes, helper.make_node("Reshape", [normed, flat], norm.output)]
