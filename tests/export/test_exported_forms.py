"""What exporters write and the ONNX package's cases leave out: older opsets, run-time counts and larger sizes."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from edgekit import EdgekitError
from tests.onnx_models import Model


def opset_9(m):
    x = m.input((1, 5, 6, 7))
    m.output(*(m.op("Upsample", x, [1.0, 1.0, 2.0, 3.0], mode=mode) for mode in ("nearest", "linear")))
    m.output(m.op("Slice", x, starts=[1], ends=[-1], axes=[2]), m.op("Clip", x, min=0.0, max=0.5))
    m.output(m.op("Pad", x, pads=[0, 0, 1, 2, 0, 0, 3, 1], value=0.5), *m.op("TopK", x, k=3, outputs=2))


def opset_11(m):
    x = m.input((2, 5, 6, 7))
    m.output(m.op("Softmax", x), m.op("LogSoftmax", x, axis=2), m.op("ReduceSum", x, axes=[1]))
    m.output(*m.op("Split", x, axis=1, split=[2, 3], outputs=2), m.op("ReduceL2", x, axes=[-1, 1], keepdims=0))
    rows = m.op("Unsqueeze", m.op("Gather", m.op("Shape", points := m.input((3, 8), count="rows")), 0), axes=[0])
    m.output(m.op("Reshape", m.op("Relu", m.op("Reshape", points, m.op("Concat", rows, [2, 4], axis=0))), [-1, 4, 2]))
    m.output(m.op("Squeeze", m.op("Unsqueeze", x, axes=[-1, 1]), axes=[1]))
    m.output(m.op("Resize", x, np.float32([]), [1.0, 1.0, 1.5, 2.0], mode="cubic"))
    m.output(*m.op("MaxPool", x, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 1], outputs=2))


def opset_23(m):
    x, flags = m.conv(m.input((1, 3, 9, 40)), 3, 20), [m.input(m.normal(37) > 0) for _ in range(2)]
    m.output(m.conv(m.op("Pad", x, [0, 0, 0, 1, 0, 0, 0, 1], mode="wrap"), 20, 20, pads=[1, 0, 1, 0]))
    m.output(m.op("Resize", x, "", "", [1, 20, 4, 11], mode="linear", antialias=1), m.op("LRN", x, size=5, alpha=0.3))
    m.output(m.op("Equal", *flags), m.op("ReduceMax", flags[0]), m.op("RMSNormalization", x, m.normal(40)))
    ties = m.op("Round", m.input((3, 301, 2)))
    m.output(*m.op("TopK", ties, [40], axis=1, outputs=2), *m.op("TopK", ties, [301], axis=1, largest=0, outputs=2))
    m.output(m.op("ArgMax", ties, axis=1, select_last_index=1), m.op("CumSum", ties, 1, reverse=1, exclusive=1))
    m.output(m.op("Attention", *(m.input((2, 37, 64)) for _ in range(3)), q_num_heads=2, kv_num_heads=2))


@pytest.mark.parametrize("family", [opset_9, opset_11, opset_23])
def test_operators_match_onnx_runtime(family, tmp_path):
    m = Model(opset=int(family.__name__.removeprefix("opset_")))
    family(m)
    kernels = [name for _, name in m.compile_and_check(tmp_path).manifest["kernels"]]
    assert ("attention 37x32" in kernels) == (family is opset_23)


def test_sizes_may_be_computed_from_a_count(tmp_path):
    m = Model()
    x = m.input((9, 6, 4), count="rows")
    shape = m.op("Shape", x)
    count = m.op("Gather", shape, 0)
    rows = m.op("Unsqueeze", count, [0])
    flat = m.op("Reshape", x, m.op("Concat", m.op("Mul", rows, [6]), [-1], axis=0))
    m.output(m.op("Reshape", m.op("Relu", flat), m.op("Concat", rows, [2, -1], axis=0)))
    wanted = m.op("Concat", rows, [-1, -1], axis=0)  # PyTorch's expand(n, -1, -1)
    token = m.op("Expand", m.normal(1, 1, 4), m.op("Where", m.op("Equal", wanted, [-1]), [1, 1, 1], wanted))
    m.output(m.op("Concat", token, x, axis=1), m.op("Tile", m.normal(1, 3), m.op("Concat", rows, [2], axis=0)))
    m.output(m.op("Div", x, m.op("Cast", m.op("Size", x), to=TensorProto.FLOAT)), m.op("Range", 0, count, 1))
    m.output(m.op("CumSum", x, 0), m.op("Slice", x, [-1], [-(2**62)], [0], [-1]), *m.op("TopK", x, [2], outputs=2))
    m.output(m.op("ReduceSum", m.op("Slice", x, [1], [-1], [0]), [0]), *m.op("TopK", x, [4], axis=0, outputs=2))
    branches = {
        name: helper.make_graph(
            [helper.make_node(kind, [x], [name])], name, [], [helper.make_value_info(name, m.inputs[0].type)]
        )
        for name, kind in (("then_branch", "Neg"), ("else_branch", "Abs"))
    }
    m.output(m.op("If", m.op("Equal", m.op("Gather", shape, 1), 1), **branches))
    pipeline = m.compile_and_check(tmp_path, settings=["capacity.rows=40"])
    for size in (4, 40):
        m.check(pipeline, {x: m.normal(size, 6, 4)})
    with pytest.raises(EdgekitError, match="index"):
        pipeline.run({x: m.normal(3, 6, 4)})
