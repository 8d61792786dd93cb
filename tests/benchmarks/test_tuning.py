"""Tuning against the defaults, on a model that the cost model was not adjusted to.

EDGEKIT_BENCH_TUNE_MINUTES is the limit, 10 by default, and EDGEKIT_BENCH_TUNE_THREADS the threads, 1 by default.
"""

import functools
import os

import onnx
import pytest

import edgekit
from edgekit.cli import main
from edgekit.compile import compile_bundle
from tests.benchmarks.timing import race
from tests.onnx_models import Model


def feature_pyramid(m):
    """Bottleneck stages on a wide image, a dilated and a 5x5 layer, and a top-down path with a head on each level."""
    x, width, levels = m.conv(m.input((1, 6, 176, 304)), 6, 48, (5, 5), strides=[2, 2]), 48, []
    for outputs, stride in ((96, 1), (176, 2), (352, 2)):
        x, width = m.conv(x, width, outputs, strides=[stride, stride]), outputs
        for _ in range(2):
            y = m.conv(m.conv(x, width, width // 2, (1, 1)), width // 2, width // 2)
            x = m.op("Relu", m.op("Add", x, m.conv(y, width // 2, width, (1, 1), relu=False)))
        levels.append((x, width))
    x = m.conv(x, width, 80, dilations=[2, 2], pads=[2] * 4)
    for level, width in reversed(levels[:-1]):
        up = m.op("ConvTranspose", x, m.normal(80, 80, 2, 2, scale=80**-0.5), strides=[2, 2])
        x = m.conv(m.op("Add", up, m.conv(level, width, 80, (1, 1), relu=False)), 80, 80)
        m.output(m.conv(x, 80, 18, relu=False))


@pytest.mark.long
def test_tuned_against_default(record, board, tmp_path):
    minutes = float(os.environ.get("EDGEKIT_BENCH_TUNE_MINUTES", 10))
    threads = int(os.environ.get("EDGEKIT_BENCH_TUNE_THREADS", 1))
    m, source, file = Model(), tmp_path / "model.onnx", tmp_path / "board.tuning.toml"
    feature_pyramid(m)
    onnx.save(m.proto(), source)
    options = {"board": board, "minutes": minutes, "threads": threads, "tuning": file}
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["tune", str(source), *(f"--{name}={value}" for name, value in options.items())])
    print(file.read_text())

    runs = {}
    for name, tuning in (("tuned", file), ("default", "none")):
        compile_bundle(source, tmp_path / name, board, tuning=tuning)
        m.check(pipeline := edgekit.load(tmp_path / name, threads=threads), tolerance=1e-4)
        runs[name] = functools.partial(pipeline.run, m.feeds)
    seconds = race(runs, 3)
    figure = f"{minutes:g} minutes of tuning against the defaults \N{DAGGER}"
    record.goal(figure, seconds["default"] / seconds["tuned"], 1, 1.2)
