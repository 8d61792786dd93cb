"""Estimates for cores that cannot be timed here: the share of peak that llvm-mca gives each product's inner loop."""

import os
import shutil
import statistics

import pytest

from tests.benchmarks.figures import percent
from tests.inner_loops import product_loops

MCA = shutil.which(os.environ.get("EDGEKIT_LLVM_MCA", "llvm-mca"))
# LLVM schedules both cores as a Cortex-A57, which has half their multipliers. These are their nearest relatives.
MODELS = {"raspberry-pi-5": "neoverse-n1", "jetson-orin-nano-cpu": "neoverse-n2"}

pytestmark = [pytest.mark.long, pytest.mark.skipif(not MCA, reason="needs llvm-mca, or its name in EDGEKIT_LLVM_MCA")]


@pytest.mark.parametrize("arm", MODELS)
@pytest.mark.parametrize(
    ("source", "precision"), [("full", "fp32"), ("lidar-ptv3", "fp32"), ("lidar", "int8"), ("lidar", "fp16")]
)
def test_share_of_peak(record, source, precision, arm, tmp_path):
    # A point encoder's few products are unrolled among its updates, so it has no loop of products alone.
    loops = {
        name: loop for name, loop in product_loops(source, arm, precision, tmp_path).items() if "scatter" not in name
    }
    shares = [loop.share_of_peak(MCA, MODELS[arm]) for loop in loops.values()]
    cells = {"Loops": len(shares), "Median": f"{statistics.median(shares):.0%}", "Worst": f"{min(shares):.0%}"}
    record("loops", {"Model": f"`{source}`, {precision}", "Core model": MODELS[arm]}, cells)
    if (source, precision) == ("full", "fp32"):
        figure = f"The worst inner loop of `full` on {MODELS[arm]}, estimated \N{DAGGER}"
        record.goal(figure, round(min(shares), 2), 0.8, 0.9, percent)
    assert not [name for name, loop in loops.items() if loop.spills]
