"""What a place costs before the first result."""

import functools
import shutil

import numpy as np
import pytest

from edgekit.replay import Replayer, Request
from edgekit.replay.places import open_place, qemu
from tests.benchmarks.figures import span
from tests.benchmarks.timing import race
from tests.onnx_models import Model


@pytest.fixture
def model():
    m = Model()
    m.output(m.conv(m.input((1, 16, 24, 24)), 16, 32))
    return m


def outputs(bundle, place, model):
    [result] = Replayer(bundle, 2, place).replay([Request(list(model.feeds.values()), wants_outputs=True)])
    return result.outputs[model.outputs[0]]


def test_starting_a_runner_over_ssh(record, ssh_board, model, tmp_path):
    bundle = model.compile(tmp_path)
    with open_place(ssh_board.url) as place:
        assert np.array_equal(outputs(bundle, place, model), outputs(bundle, "local", model))
        calls = {"Over ssh, on the loopback address": place, "Here": "local"}
        seconds = race({words: functools.partial(outputs, bundle, where, model) for words, where in calls.items()})
    for words, took_s in seconds.items():
        record("stages", {"Stage": "Starting `edgekit-run` for one result", "Input": words}, {"Time": span(took_s)})


@pytest.mark.long
@pytest.mark.skipif(not shutil.which(qemu.QEMU), reason="needs qemu-user")
def test_qemu_without_a_sysroot(benchmark, model, tmp_path, monkeypatch):
    """Zig builds musl the first time, which is too slow for the other tests."""
    expected = outputs(model.compile(tmp_path), "local", model)
    monkeypatch.setattr(qemu, "SYSROOTS", ())
    monkeypatch.delenv("QEMU_LD_PREFIX", raising=False)
    actual = benchmark.pedantic(outputs, (model.compile(tmp_path, "raspberry-pi-5"), "qemu", model))
    assert np.allclose(actual, expected, atol=1e-4)
