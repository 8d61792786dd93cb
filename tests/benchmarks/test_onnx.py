"""ONNX files in FP32 against ONNX Runtime and OpenVINO, on one thread and two."""

import statistics

import pytest

from edgekit_export.reference import relative_error, run_reference
from tests.benchmarks.figures import THREADS, times, value_of
from tests.benchmarks.peers import peers_of
from tests.benchmarks.recipes import CONVOLUTIONS, ZOO
from tests.benchmarks.running import Running


def compare(record, table, recipe, tolerance):
    expected, peers, ours_s = run_reference(recipe.proto, recipe.feeds), peers_of(recipe, None, None), {}
    for threads in THREADS:
        ours = Running(recipe, threads)
        cells, _, seconds = ours.race(peers(threads))
        for name, wanted in expected.items():
            assert relative_error(ours.result[name], wanted).max() <= tolerance, name
        ours_s[threads] = seconds["edgekit"]
        cells["Gain from two"] = times(ours_s[1] / ours_s[2]) if threads == 2 else ""
        record(table, {"Model": recipe.name, "Threads": threads}, cells)


def summarise(record, table, family, title, worst_targets, mean_targets=None):
    """From the page's rows, so that a run of one model brings the summary up to date too."""
    for threads, words in THREADS.items():
        rows = {recipe.name: record.earlier(table, {"Model": recipe.name, "Threads": threads}) for recipe in family}
        ratios = {name: value_of(row["Ratio"]) for name, row in rows.items() if row}
        missing = [f"only {len(ratios)} of {len(family)} models"] * (len(ratios) < len(family))
        worst = min(ratios, key=ratios.get)
        record.goal(f"{title}, the worst, {words}", ratios[worst], *worst_targets, note="; ".join([worst, *missing]))
        if mean_targets:
            mean = statistics.geometric_mean(ratios.values())
            record.goal(f"{title}, geometric mean, {words}", mean, *mean_targets, note="".join(missing))


@pytest.mark.parametrize("recipe", ZOO)
def test_well_known_kind(record, recipe):
    compare(record, "kinds", recipe, 1e-3)
    summarise(record, "kinds", ZOO, "Well-known ONNX models", (1, 1.2), (1.5, 2))


@pytest.mark.parametrize("recipe", CONVOLUTIONS)
def test_mostly_3x3(record, recipe):
    compare(record, "convolutions", recipe, 1e-4)
    summarise(record, "convolutions", CONVOLUTIONS, "ONNX models of 3x3 layers", (2, 3))
