"""Bundles of one ONNX file: run-time counts, refusals and the files around the library."""

import json

import numpy as np
import onnx
import pytest

import edgekit
from edgekit import EdgekitError
from edgekit.compile import compile_bundle
from edgekit_targets.board import known_boards
from tests.onnx_models import Model


def small_model(seed=0):
    m = Model(seed)
    m.output(m.conv(m.input((1, 3, 8, 8)), 3, 4))
    return m


def test_any_count_up_to_the_capacity_works(tmp_path):
    m = Model()
    points, images = m.input((9, 4, 3), count="points"), m.input((2, 3, 9, 9), count="batch")
    encoded = m.op("Relu", m.op("MatMul", points, m.normal(3, 20)))
    pooled = m.op("ReduceMax", encoded, [1], keepdims=0)
    m.output(
        pooled,
        m.op("ReduceSum", pooled, [0]),
        m.op("Softmax", pooled, axis=0),
        m.op("ReduceSum", points, [1, 2], keepdims=0),
    )
    m.output(m.op("MatMul", m.op("Transpose", pooled), pooled), m.op("Concat", pooled, pooled, axis=1))
    features = m.op("GlobalAveragePool", m.conv(m.conv(images, 3, 32), 32, 32))
    m.output(m.op("Gemm", m.op("Flatten", features), m.normal(32, 5)))
    pipeline = m.compile_and_check(tmp_path, settings=["capacity.points=300", "capacity.batch=4"])
    for count, batch in ((300, 4), (1, 1), (67, 3), (16, 2)):
        m.check(pipeline, {points: m.normal(count, 4, 3), images: m.normal(batch, 3, 9, 9)})
    empty = pipeline.run({points: m.normal(0, 4, 3), images: m.normal(0, 3, 9, 9)})
    assert empty[pooled].shape == (0, 20)
    assert not empty[m.outputs[1]].any()
    with pytest.raises(EdgekitError, match=r"capacity is 300; compile with --set capacity.points=301"):
        pipeline.run({**m.feeds, points: m.normal(301, 4, 3)})


def test_arrays_that_are_used_in_place_stay_the_callers(tmp_path):
    m = Model()
    x = m.input((1, 20, 9, 23))
    m.output(m.conv(x, 20, 20), m.op("Identity", m.input((5,))))
    pipeline = m.compile_and_check(tmp_path)
    assert [[port["bindable"] for port in pipeline.manifest[side]] for side in ("inputs", "outputs")] == [
        [True, False]
    ] * 2
    first = pipeline.run(m.feeds)
    kept = {name: value.copy() for name, value in first.items()}
    m.check(pipeline, {**m.feeds, x: m.normal(1, 20, 9, 46)[..., ::2]})
    np.testing.assert_equal(first, kept)


def test_bad_tensors_are_named(tmp_path):
    m = small_model()
    with edgekit.load(m.compile(tmp_path)) as pipeline:
        for feeds, message in (
            ({}, "'in0' is missing"),
            ({"in1": 0}, "unknown input 'in1'"),
            ({"in0": np.zeros((3, 8, 8))}, r"must have shape \(1, 3, 8, 8\)"),
            ({"in0": np.zeros((1, 3, 8, 8), complex)}, "must be float32"),
        ):
            with pytest.raises(EdgekitError, match=message):
                pipeline.run(feeds)
        with pytest.raises(EdgekitError, match="another kind of bundle"):
            pipeline.push_scan(np.zeros((1, 3)))
    with pytest.raises(EdgekitError, match="closed"):
        pipeline.run(m.feeds)


@pytest.mark.parametrize(
    ("kind", "message"), [("Det", "unsupported operator: Det"), ("NonZero", "NonZero .* depends on the data")]
)
def test_an_unsupported_operator_is_named_and_the_old_bundle_stays(kind, message, tmp_path):
    good, bad = small_model(), Model()
    bundle = good.compile(tmp_path)
    bad.output(bad.op(kind, bad.input((4, 4))))
    with pytest.raises(EdgekitError, match=message):
        bad.compile(tmp_path)
    good.check(edgekit.load(bundle))


def test_a_cut_file_is_refused(tmp_path):
    path = tmp_path / "cut.onnx"
    path.write_bytes(small_model().proto().SerializeToString()[:200])
    with pytest.raises(EdgekitError, match=r"cut\.onnx: not a whole ONNX file"):
        compile_bundle(path, tmp_path / "bundle")


def test_an_inner_dimension_must_be_fixed(tmp_path):
    m = small_model()
    m.inputs[0].type.tensor_type.shape.dim[2].dim_param = "height"
    with pytest.raises(EdgekitError, match=r"--set size\.height=N"):
        m.compile(tmp_path)
    m.compile_and_check(tmp_path, settings=["size.height=8"])


def test_names_stay_text_in_the_generated_c(tmp_path):
    name = 'x"; */ \\ ??/ é\n#error'
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Neg", [name], [name + "2"])],
        "test",
        *([onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, ["a b", 2])] for n in (name, name + "2")),
    )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 20)], ir_version=10)
    onnx.save(model, tmp_path / "it's a model.onnx")
    compile_bundle(tmp_path / "it's a model.onnx", tmp_path / "a, b $c")
    assert edgekit.load(tmp_path / "a, b $c").run({name: [[1, 2]]})[name + "2"].tolist() == [[-1, -2]]


def test_a_bundle_compiled_again_in_place_loads_its_new_code(tmp_path):
    first, second = small_model(1), small_model(2)
    old = edgekit.load(first.compile(tmp_path))
    second.check(edgekit.load(second.compile(tmp_path)))
    first.check(old)


def test_a_damaged_or_newer_bundle_is_refused(tmp_path):
    bundle = small_model().compile(tmp_path)
    manifest = json.loads((bundle / "manifest.json").read_text())
    library = bundle / manifest["library"]
    library.unlink()
    library.write_bytes(b"cut")
    with pytest.raises(EdgekitError, match="missing or damaged"):
        edgekit.load(bundle)
    (bundle / "manifest.json").write_text(json.dumps({**manifest, "format_version": 99}))
    with pytest.raises(EdgekitError, match="format version 99"):
        edgekit.load(bundle)


def test_a_bundle_for_another_architecture_compiles_and_is_refused_here(tmp_path):
    boards = known_boards()
    foreign = "x86-avx2" if boards["arm64"].runs_here() else "arm64"
    bundle = small_model().compile(tmp_path, foreign)
    with pytest.raises(EdgekitError, match=f"it is for {foreign}"):
        edgekit.load(bundle)
