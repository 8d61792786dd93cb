"""Paired products add inputs to weights, so they are checked where those differ most in size."""

import numpy as np
from onnx import TensorProto

from edgekit_targets.cpu import spaces
from tests.export.test_gather_gemms import random_map, sparse_conv
from tests.onnx_models import Model


def paired_if_possible(_op, space):
    options = space.options(1)
    return min(options, key=lambda tiling: (not tiling.paired, options[tiling]))


def test_paired_products_keep_the_precision_of_plain_ones(tmp_path, monkeypatch):
    m, depth = Model(), 203
    units = 10.0 ** m.rng.integers(-6, 7, depth)  # features in any unit, with weights to match
    rows = np.abs(m.normal(41, depth)) * units * 10.0 ** np.arange(-20, 21)[:, None]
    rows[3], rows[5, 1:] = 0, 0
    weights = (m.normal(depth, 70) / units[:, None] * 10.0 ** m.rng.integers(-6, 7, 70)).astype(np.float32)
    weights[7], weights[:, 9] = 0, 0
    x, selection = m.input(rows.astype(np.float32)), np.eye(depth, dtype=np.float32)[:, ::-1]
    m.output(m.op("MatMul", x, weights), m.op("MatMul", x, selection))
    marks = m.input((m.rng.random((9, depth)) < 0.5).astype(np.float32))
    m.output(m.op("Cast", m.op("MatMul", marks, m.rng.choice([1.0, 2.0, -0.5], (depth, 64))), to=TensorProto.INT32))
    m.output(sparse_conv(m, m.input((300, 37), "rows"), m.input(random_map(m.rng, 300, 9, 300), "rows"), 37, 83))
    image = m.op("Concat", m.input((1, 21, 13, 9)), m.input((1, 19, 13, 9)), axis=1)
    m.output(m.conv(m.op("Concat", m.conv(image, 40, 32), m.input((1, 16, 13, 9)), axis=1), 48, 50))
    monkeypatch.setattr(spaces, "choose", paired_if_possible)
    pipeline = m.compile_and_check(tmp_path, settings=["capacity.rows=300", "board.separate_adders=true"])
    assert sum(name.endswith("paired") for name in pipeline.kernels) == 4

    product, selected = map(pipeline.run(m.feeds).get, m.outputs[:2])
    exact, sizes = m.feeds[x].astype(float) @ weights, np.abs(m.feeds[x].astype(float)) @ np.abs(weights)
    bound = 1e-6 * sizes
    bound[5], bound[3] = 1e-5 * np.abs(m.feeds[x][5, 0] / units[0] * weights * units[:, None]).max(0), 1e-25
    assert (np.abs(product - exact) <= bound).all()
    np.testing.assert_array_equal(selected, m.feeds[x][:, ::-1])

    m.feeds[x][20, 100] = np.nan
    spoilt = np.isnan(pipeline.run(m.feeds)[m.outputs[0]])
    assert spoilt[20].all() and spoilt.sum() == 70
