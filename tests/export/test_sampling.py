"""Grid sampling, deformable reads, attention and GroupNorm as exporters write them, and loops over tiles of rows."""

import itertools

import numpy as np
import pytest

import edgekit
from tests.onnx_models import LOCAL_BOARDS, Model


def kernels(pipeline, start):
    return [name for name in pipeline.kernels if name.startswith(start)]


@pytest.mark.parametrize("board", LOCAL_BOARDS)
def test_grid_sample(tmp_path, board):
    m = Model()
    cases = [
        ((2, 21, 7, 9), (5, 6)),
        ((1, 1, 1, 5), (1, 1)),
        ((1, 150, 1, 4, 6), (1, 1, 37)),
        ((2, 3, 4, 5, 3), (3, 2, 2)),
    ]
    for (shape, places), padding, corners in itertools.product(cases, ("zeros", "border"), (0, 1)):
        grid = m.normal(shape[0], *places, len(places))
        grid.flat[:6] = [-1, 1, 0, 1e6, -1e6, 1][: grid.size]
        table = m.input(shape) if corners else m.normal(*shape)
        m.output(m.op("GridSample", table, m.input(grid), padding_mode=padding, align_corners=corners))
    for options in ({"mode": "nearest"}, {"padding_mode": "reflection"}):
        m.output(m.op("GridSample", m.input((1, 4, 6, 7)), m.input((1, 3, 5, 2)), **options))
    x, y = (m.op("Tanh", m.input((1, 4, 9, 1))) for _ in range(2))
    for grid in (m.op("Concat", x, y, axis=3), m.op("Pad", m.input((1, 4, 9, 2)), [0, 1, 2, 0, 0, 0, 1, 0])):
        m.output(m.op("GridSample", m.input((1, 4, 6, 7)), grid))
    assert len(kernels(m.compile_and_check(tmp_path, board), "sample")) == 18


def test_a_position_that_is_not_a_number_reads_nothing_outside(tmp_path):
    m = Model()
    table, grid = m.input((1, 8, 5, 5)), m.input((1, 1, 3, 2))
    m.output(*(m.op("GridSample", table, grid, padding_mode=padding) for padding in ("zeros", "border")))
    pipeline = m.compile_and_check(tmp_path)
    for output in pipeline.run(m.feeds | {grid: np.float32([[[[np.nan, 0], [np.inf, -np.inf], [0, 0]]]])}).values():
        assert np.isnan(output[..., 0]).all() and np.isfinite(output[..., 1:]).all()


def deformable(m, rows, count, heads=3, width=20, samples=4):
    """Queries read two maps, and then again around the places of other queries."""
    query = m.op("Relu", m.op("MatMul", m.input((rows, 5), count), m.normal(5, 96)))
    places = m.op("Tanh", m.op("MatMul", query, m.normal(96, 2, scale=0.05)))
    others = m.op("Gather", places, m.input(m.rng.integers(0, 7, rows), count))
    for centers in (places, others):
        total = None
        for size in ((9, 11), (4, 3)):
            table = m.op("Reshape", m.conv(m.input((1, 3, *size)), 3, heads * width), [heads, width, *size])
            offsets, weights = (
                m.op(
                    "Reshape",
                    m.op("MatMul", query, m.normal(96, heads * samples * n, scale=0.01)),
                    [-1, heads, samples, n],
                )
                for n in (2, 1)
            )
            grid = m.op("Transpose", m.op("Add", offsets, m.op("Reshape", centers, [-1, 1, 1, 2])), perm=[1, 0, 2, 3])
            weights = m.op("Transpose", m.op("Softmax", weights, axis=2), perm=[1, 3, 0, 2])
            read = m.op("ReduceSum", m.op("Mul", m.op("GridSample", table, grid), weights), [3], keepdims=0)
            total = m.op("Add", total, read) if total else read
        total = m.op("Reshape", m.op("Transpose", total, perm=[2, 0, 1]), [-1, heads * width])
        query = m.op("Add", query, m.op("MatMul", total, m.normal(heads * width, 96, scale=0.1)))
    m.output(m.op("MatMul", query, m.normal(96, 3, scale=0.1)), places)


@pytest.mark.parametrize("board", LOCAL_BOARDS)
def test_deformable_reads_run_over_tiles_for_any_count(tmp_path, board):
    m = Model()
    deformable(m, 5000, "queries")
    pipeline = m.compile_and_check(tmp_path, board, ["capacity.queries=200000"], tolerance=1e-4)
    assert kernels(pipeline, "sample") == ["sample 20x4"] * 4 and len(kernels(pipeline, "tile")) == 2
    assert pipeline.manifest["memory"]["buffer_bytes"] < 200_000 * 4 * (96 + 30)
    for rows in (7, 672, 673, 1344):
        feeds = {name: value[:rows] if len(value) == 5000 else value for name, value in m.feeds.items()}
        m.check(pipeline, feeds, tolerance=1e-4)


def test_a_reduction_over_the_rows_ends_a_loop(tmp_path):
    m = Model()

    def layers(x, depth):
        return m.op(
            "MatMul", m.op("Relu", m.op("MatMul", x, m.normal(depth, 256, scale=0.3))), m.normal(256, 8, scale=0.1)
        )

    points = m.input((3001, 4), "points")
    local = layers(points, 4)
    centered = m.op("Sub", local, m.op("ReduceMax", local, [0]))
    m.output(m.op("Softmax", layers(m.op("Concat", centered, points, axis=1), 12)))
    pipeline = m.compile_and_check(tmp_path, settings=["capacity.points=50000"])
    assert len(kernels(pipeline, "tile")) == 4
    assert pipeline.run({points: np.zeros((0, 4), np.float32)}).popitem()[1].shape == (0, 8)


def test_threads_that_take_whole_tiles_change_no_bit_and_count_all_work(tmp_path):
    m = Model()
    rows = m.conv(m.input((4001, 3, 9), "rows"), 3, 64, (3,))  # its padding is read from the tile's memory
    m.output(m.op("ReduceMax", m.conv(m.conv(rows, 64, 32, (3,)), 32, 2, (3,)), [2]))
    m.compile_and_check(tmp_path, settings=["capacity.rows=20000"])
    shared = edgekit.load(tmp_path / "bundle", threads=2)
    np.testing.assert_equal(shared.run(m.feeds), m.check(pipeline := edgekit.load(tmp_path / "bundle")))
    work = [[(layer.calls, layer.multiplies) for layer in each.layers()] for each in (pipeline, shared)]
    assert work[0] == work[1] and max(work[0])[0] > 6


def test_group_norm_between_reshapes_keeps_its_layout(tmp_path):
    m = Model()
    x = m.conv(m.input((1, 2, 5, 21, 23)), 2, 16, (3, 3, 3))
    grouped = m.op("InstanceNormalization", m.op("Reshape", x, [0, 4, -1]), m.normal(4), m.normal(4))
    x = m.conv(m.op("Reshape", grouped, [1, 16, 5, 21, 23]), 16, 40, (3, 3, 3))
    m.output(m.conv(x, 40, 32, (3, 3, 3), strides=[2, 1, 1]))
    pipeline = m.compile_and_check(tmp_path, tolerance=5e-5)
    assert len(kernels(pipeline, ("layout", "reshape"))) == 2  # the input and the output
    assert sum("winograd" in name for name in pipeline.kernels) >= 2


def test_group_norm_keeps_its_precision_on_a_large_grid(tmp_path):
    m = Model(opset=21)
    x = (m.rng.random((1, 2, 20, 333, 333)) < 0.01).astype(np.float32) + 0.3
    m.output(m.op("GroupNormalization", m.input(x), np.ones(2), np.zeros(2), num_groups=1))
    [actual] = edgekit.load(m.compile(tmp_path)).run(m.feeds).values()
    expected = (x - x.mean(dtype=float)) / np.sqrt(x.var(dtype=float) + 1e-5)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)


def test_a_large_tensor_is_overwritten_only_once_nothing_needs_it(tmp_path):
    m = Model(opset=21)

    def normalised(x):
        return m.op("Relu", m.op("GroupNormalization", x, m.normal(32), m.normal(32), num_groups=8))

    first = m.conv(m.input((1, 1, 150, 150)), 1, 32)
    second = m.conv(normalised(first), 32, 32)
    last = normalised(m.op("Add", normalised(second), first))
    m.output(m.op("ReduceMax", last, [1]), m.op("Slice", first, [0], [2], [2]))
    pipeline = m.compile_and_check(tmp_path, tolerance=1e-4)
    assert pipeline.manifest["memory"]["buffer_bytes"] < 3.2 * 4 * 32 * 150 * 150


@pytest.mark.parametrize("board", LOCAL_BOARDS)
def test_attention(tmp_path, board):
    m = Model()

    def attend(batch, queries, keys, depth, width, scale=("Mul", 0.3), count=None, axis=-1):
        shapes = (queries, depth), (keys, depth), (keys, width)
        q, k, v = (m.input((*batch, *shape), count) for shape in shapes)
        scores = m.op("MatMul", q, m.op("Transpose", k, perm=[*range(len(batch)), len(batch) + 1, len(batch)]))
        m.output(m.op("MatMul", m.op("Softmax", m.op(scale[0], scores, scale[1]) if scale else scores, axis=axis), v))

    attend((2, 3), 25, 131, 24, 70)
    attend((1,), 1, 16, 1, 16, scale=None)
    attend((5, 1), 49, 17, 7, 33, scale=("Div", 0.05), count="patches")
    attend((1, 2), 20, 20, 16, 8)  # these two are not for the template
    attend((1, 2), 20, 20, 16, 16, axis=2)
    assert len(kernels(m.compile_and_check(tmp_path, board, ["capacity.patches=9"]), "attention")) == 3
