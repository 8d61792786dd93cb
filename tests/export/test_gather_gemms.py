"""Sparse convolution, patch attention and pooling, written in standard operators, against ONNX Runtime."""

import numpy as np
import pytest

import edgekit
from tests.onnx_models import LOCAL_BOARDS, Model

SIZES = {"fine": 700, "coarse": 531, "patches": 3}
CAPACITIES = [f"capacity.{name}={size}" for name, size in SIZES.items()]


def random_map(rng, rows, taps, sources):
    """Mostly -1, and now and then the other indices that ONNX allows."""
    found = rng.integers(-sources - 1, sources + 1, (rows, taps))
    return np.where(rng.random((rows, taps)) < np.linspace(0, 1, taps), found, -1).astype(np.int32)


def gathered_rows(m, rows, neighbours, width, pad=0.0):
    gathered = m.op("Gather", m.op("Concat", rows, np.full((1, width), pad), axis=0), neighbours)
    return m.op("Reshape", gathered, [-1, m.feeds[neighbours].shape[1] * width])


def sparse_conv(m, rows, neighbours, inputs, outputs, pad=0.0):
    depth = m.feeds[neighbours].shape[1] * inputs
    weights = m.normal(outputs, depth, scale=depth**-0.5)
    return m.op("Gemm", gathered_rows(m, rows, neighbours, inputs, pad), weights, m.normal(outputs), transB=1)


def patch_attention(m, heads, length, depth, key_count, biased):
    queries, keys, values = (
        m.op("Transpose", m.input((SIZES["patches"], rows, heads, depth), "patches"), perm=order)
        for rows, order in ((length, [0, 2, 1, 3]), (key_count, [0, 2, 3, 1]), (key_count, [0, 2, 1, 3]))
    )
    scores = m.op("Mul", m.op("MatMul", queries, keys), 0.7)
    if biased:
        bias = m.normal(SIZES["patches"], 1, 1, key_count)
        bias[0, ..., 5:], bias[1, ..., :-3] = -np.inf, -np.inf
        scores = m.op("Add", scores, m.input(bias, "patches"))
    return m.op("MatMul", m.op("Softmax", scores, axis=-1), values)


def sparse_model():
    m, (fine, coarse, _) = Model(), SIZES.values()
    rows = m.input((fine, 5), "fine")
    around, down = (
        m.input(random_map(m.rng, fine, 27, fine), "fine"),
        m.input(random_map(m.rng, coarse, 3, fine), "coarse"),
    )
    first = m.op("Relu", sparse_conv(m, rows, around, 5, 20))
    second = m.op("Add", sparse_conv(m, first, around, 20, 20), first)
    m.output(sparse_conv(m, second, down, 20, 83), sparse_conv(m, second, down, 20, 1))
    unbiased = m.op("MatMul", gathered_rows(m, rows, down, 5), m.normal(15, 9))
    m.output(m.op("MatMul", unbiased, m.normal(9, 7)))
    m.output(sparse_conv(m, rows, down, 5, 16, pad=1.0))  # not sparse: the missing rows count
    slots = m.input(m.rng.integers(0, 9, (fine, 1)).repeat(20, axis=1), "fine")
    products = m.op("MatMul", rows, m.normal(5, 20))
    m.output(m.op("ScatterElements", m.input((9, 20)), slots, products, reduction="max"))
    for case in [(2, 16, 16, 16, True), (1, 48, 32, 80, False), (3, 128, 16, 192, True), (1, 32, 48, 32, True)]:
        m.output(patch_attention(m, *case))
    return m


@pytest.mark.parametrize("board", LOCAL_BOARDS)
def test_any_count_matches_onnx_runtime(board, tmp_path):
    m, kernels = sparse_model(), []
    pipeline = m.compile_and_check(tmp_path, board, CAPACITIES)
    edgekit.load(tmp_path / "bundle", on_begin=lambda _step, _kernel, name: kernels.append(name or "")).run(m.feeds)
    counts = [sum(name.startswith(kind) for name in kernels) for kind in ("sparse conv", "pairs", "attention")]
    assert counts == [5, 2, 4]
    for fine, coarse in [(257, 256), (1, 1), (16, 9)]:
        sizes = {SIZES["fine"]: fine, SIZES["coarse"]: coarse}
        feeds = {name: value[: sizes.get(len(value))] for name, value in m.feeds.items()}
        maps = {name: random_map(m.rng, *value.shape, fine) for name, value in feeds.items() if value.dtype == np.int32}
        m.check(pipeline, feeds | maps)
    with pytest.raises(edgekit.EdgekitError, match="index"):
        pipeline.run(feeds | {name: value + 100 for name, value in maps.items()})
