"""GRU, LSTM and RNN against ONNX Runtime and PyTorch."""

import io

import numpy as np
import onnx
import pytest
import torch

import edgekit
from edgekit import EdgekitError
from edgekit.compile import compile_bundle
from tests.onnx_models import LOCAL_BOARDS, Model

GATES = {"GRU": 3, "LSTM": 4, "RNN": 1}


def layer(m, kind, x, depth, units, *more, **attributes):
    ways, width = 1 + (attributes.get("direction") == "bidirectional"), GATES[kind] * units
    weights = (m.normal(ways, *shape, scale=units**-0.5) for shape in ((width, depth), (width, units), (2 * width,)))
    return m.op(kind, x, *weights, *more, outputs=2 + (kind == "LSTM"), hidden_size=units, **attributes)


def test_cells_match_onnx_runtime(tmp_path):
    m = Model()
    x, states = m.input((6, 11, 5)), [m.input((2, 11, 37)) for _ in range(2)]
    m.output(*layer(m, "LSTM", x, 5, 37, "", *states, m.normal(2, 111), direction="bidirectional"))
    m.output(*layer(m, "GRU", x, 5, 37, "", m.normal(1, 11, 37), direction="reverse"))
    m.output(*layer(m, "GRU", m.input((1000, 1, 3)), 3, 70, linear_before_reset=1))
    m.output(layer(m, "RNN", m.input((9, 2, 5), count="steps"), 5, 16, activations=["Relu"])[1])
    m.compile_and_check(tmp_path, LOCAL_BOARDS[0], ["capacity.steps=12"])


class Stack(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.lstm = torch.nn.GRU(5, 20, 2, batch_first=True), torch.nn.LSTM(20, 9, bidirectional=True)

    def forward(self, x):
        y, last = self.gru(x)
        return self.lstm(y.transpose(0, 1))[0][-1], last[0]


@pytest.mark.filterwarnings("ignore")
def test_a_row_does_not_depend_on_the_batch_count(tmp_path):
    torch.manual_seed(0)
    model, x, file = Stack(), torch.randn(21, 7, 5), io.BytesIO()
    torch.onnx.export(model, (x,), file, input_names=["x"], dynamic_axes={"x": {0: "batch"}}, dynamo=False)
    onnx.save(onnx.load_from_string(file.getvalue()), tmp_path / "model.onnx")
    compile_bundle(tmp_path / "model.onnx", tmp_path / "bundle", settings=["capacity.batch=21"])
    with edgekit.load(tmp_path / "bundle", threads=2) as pipeline:
        whole = list(pipeline.run({"x": x.numpy()}).values())
        for actual, expected in zip(whole, model(x), strict=True):
            np.testing.assert_allclose(actual, expected.detach(), atol=2e-6)
        for count in range(21):
            np.testing.assert_equal(list(pipeline.run({"x": x[:count].numpy()}).values()), [y[:count] for y in whole])


@pytest.mark.parametrize(
    ("more", "attributes", "cause"),
    [
        ((), {"clip": 1.0}, "clip is 1"),
        ((), {"activations": ["Softsign", "Tanh"]}, "its activation is Softsign"),
        ((np.int32([4, 3]),), {}, "its sequences differ in length"),
    ],
)
def test_the_rest_is_refused_by_name(more, attributes, cause, tmp_path):
    m = Model()
    m.output(*layer(m, "GRU", m.input((4, 2, 3)), 3, 5, *more, **attributes))
    with pytest.raises(EdgekitError, match=f"GRU .* is not supported: {cause}"):
        m.compile(tmp_path)


def test_a_gpu_board_is_refused_by_name(tmp_path):
    m = Model()
    m.output(*layer(m, "LSTM", m.input((4, 2, 3)), 3, 5))
    with pytest.raises(EdgekitError, match=r"LSTM is not supported on a GPU; compile with --set board\.gpu=false"):
        m.compile(tmp_path, "jetson-orin-nano")
