import json

import pytest

from tests.onnx_models import Model


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["model.pt"], "model.pt: holds weights, not a whole model; export"),
        (["lidr"], "unknown preset 'lidr' (did you mean 'lidar'?"),
        (["lidar", "--board", "x86-avx"], "unknown board 'x86-avx'"),
        (["lidar", "--set", "window.sweep=3"], "unknown key 'window.sweep'"),
        (["lidar", "--set", "detector.cell_m=0.33"], "range_m must span a multiple of"),
        (["lidar", "--weights", "w.safetensors"], "STAGE=FILE"),
        (["lidar", "--weights", "detector=missing.safetensors"], "missing.safetensors: No such file"),
        (["lidar", "--set", "detector.head_width=8"], "weights of another model"),
        (["lidar", "--precision", "int4"], "int4 is not supported; choose fp32, fp16, int8"),
        (["lidar", "--precision", "int8", "--board", "raspberry-pi-4"], "no dot products"),
        (["centerpoint-nuscenes"], "has no weights"),
        (["missing.onnx"], "missing.onnx: No such file"),
    ],
)
def test_bad_arguments_exit_2_and_write_nothing(command, tmp_path, arguments, message):
    code, _, error = command("compile", *arguments, "-o", tmp_path / "bundle")
    assert (code, list(tmp_path.iterdir())) == (2, [])
    assert message in error


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('\ufeffbase = "lidar"\r\n[eventifier]\r\ntreshold_m = 0.1\r\n', "unknown key 'eventifier.treshold_m'"),
        ('base = "lidar"\n[window\n', "line 2"),
        ('base = "lidar."', "base: unknown preset"),
        ('base = "LIDAR"\n[window]\nsweep = 3', "unknown key 'window.sweep'"),
    ],
)
def test_a_bad_pipeline_file_is_named(command, tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    code, _, error = command("compile", tmp_path / "mine.toml", "-o", tmp_path / "bundle")
    assert code == 2
    assert "mine.toml" in error
    assert message in error


def test_a_folder_that_is_not_a_bundle_is_never_replaced(command, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert command("compile", "lidar", "-o", tmp_path)[0] == 2
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_an_onnx_file_compiles_and_its_capacity_is_stated(command, tmp_path):
    m = Model()
    m.output(m.op("Relu", m.input((2, 5), count="rows")))
    (tmp_path / "m.onnx").write_bytes(m.proto().SerializeToString())
    code, out, _ = command("compile", tmp_path / "m.onnx", "-o", tmp_path / "bundle", "--set", "capacity.rows=77")
    assert code == 0
    assert "'rows' may be up to 77" in out
    assert json.loads(command("inspect", tmp_path / "bundle", "--json")[1])["inputs"][0]["shape"] == [77, 5]


def test_boards_marks_the_host(command):
    code, out, _ = command("boards")
    assert (code, out.count("(host)")) == (0, 1)
