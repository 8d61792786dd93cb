"""Builds that share their traces and kernels, as all of this suite's do."""

import copy

import numpy as np
import pytest
import torch

from edgekit_export import torch_export
from edgekit_targets import codegen
from edgekit_targets.kept import KEPT, keeping
from tests.onnx_models import Model


def counted(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(arguments) or function(*arguments))
    return calls


class Scaled(torch.nn.Linear):
    gain = 1

    def forward(self, rows):
        return (self.gain * super().forward(rows),)


def test_a_network_is_traced_again_only_if_it_differs(tmp_path, monkeypatch):
    traces, first = counted(monkeypatch, torch_export, "_trace"), Scaled(3, 2)
    same, other_weight, other_gain = (copy.deepcopy(first) for _ in range(3))
    other_weight.weight.data[0, 0] += 1
    other_gain.gain = 2
    with keeping(tmp_path):
        for count, module in zip((1, 1, 2, 3), (first, same, other_weight, other_gain), strict=True):
            torch_export.export_onnx(module, [{"rows": np.full((4, 3), len(traces), np.float32)}], ["scaled"], {})
            assert len(traces) == count


@pytest.fixture
def nothing_kept():
    token = KEPT.set(None)
    yield
    KEPT.reset(token)


def test_kernels_are_shared_only_for_the_same_instructions(nothing_kept, tmp_path, monkeypatch):
    builds, m = counted(monkeypatch, codegen, "build_module"), Model()
    m.output(m.op("Neg", m.input((1,))))

    def library(*settings):
        return (m.compile(tmp_path, "raspberry-pi-5", settings) / "libedgekit.so").read_bytes(), len(builds)

    alone, count = library()
    with keeping(tmp_path):
        assert [library() for _ in range(2)] == [(alone, 2 * count)] * 2
        assert library('board.features=["asimd"]')[1] == 3 * count
