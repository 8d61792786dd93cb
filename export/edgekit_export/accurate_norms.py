"""Makes ONNX Runtime a better reference for GroupNorm.

Its InstanceNormalization adds up a whole group in float32. On a voxel grid, which is large and nearly constant, that
loses three digits more than PyTorch or the compiled kernels do.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_MIN_OPSET = 18  # reductions take their axes as an input


def with_accurate_norms(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which each GroupNorm that PyTorch exported, as a norm of (batch, group, values), sums in float64."""
    if max(entry.version for entry in model.opset_import if not entry.domain) < _MIN_OPSET:
        return model
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in model.graph.value_info}
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.node[:]
    for node in model.graph.node:
        is_group_norm = node.op_type == "InstanceNormalization" and ranks.get(node.input[0]) == 3
        copy.graph.node.extend(_spelled_out(node) if is_group_norm else [node])
    return copy


def _spelled_out(norm: onnx.NodeProto) -> list[onnx.NodeProto]:
    nodes: list[onnx.NodeProto] = []

    def add(operator: str, *inputs: str, **attributes: object) -> str:
        output = f"{norm.output[0]}/{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def constant(value: np.ndarray) -> str:
        return add("Constant", value=numpy_helper.from_array(value))

    def mean(values: str) -> str:
        wide = add("ReduceMean", add("Cast", values, to=TensorProto.DOUBLE), last_axis)
        return add("Cast", wide, to=TensorProto.FLOAT)

    last_axis = constant(np.array([-1]))
    values, (scale, shift) = norm.input[0], (add("Unsqueeze", name, last_axis) for name in norm.input[1:])
    epsilon = next((attribute.f for attribute in norm.attribute if attribute.name == "epsilon"), 1e-5)
    centred = add("Sub", values, mean(values))
    deviation = add("Sqrt", add("Add", mean(add("Mul", centred, centred)), constant(np.array(epsilon, np.float32))))
    scaled = add("Mul", centred, add("Div", scale, deviation))
    return [*nodes, helper.make_node("Add", [scaled, shift], norm.output)]
