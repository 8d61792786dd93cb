"""A tenth of the usual input, the usual, and ten times as much, on one thread."""

import pytest

from tests.benchmarks.drives import resampled
from tests.benchmarks.figures import times
from tests.benchmarks.peers import ORT, peers_of
from tests.benchmarks.recipes import FRAME_PRESETS, PLAIN, PTV3, RESIZED, VOXEL, roomy
from tests.benchmarks.running import Running


def compare(record, name, cases):
    """Each case is its input in words, a recipe and scans. The second is the usual one."""
    results = {}
    for words, recipe, scans in cases:
        ours = Running(recipe, 1, scans)
        peers = peers_of(recipe, ours.pipeline, scans)(1)
        if recipe.base in (VOXEL, PTV3):
            peers.pop(ORT, None)  # it takes ten seconds a call
        results[words] = ours.race(peers)
    usual_s = results[cases[1][0]][2]["edgekit"]
    for words, (cells, _, seconds) in results.items():
        record(
            "sizes", {"Model": name, "Input": words}, cells | {"Over the usual": times(seconds["edgekit"] / usual_s)}
        )


@pytest.fixture(scope="module")
def densities(scans):
    return {"A tenth": resampled(scans, 0.1), "Usual": scans, "Ten times": resampled(scans, 10)}


@pytest.mark.parametrize(("usual", "large"), [(recipe, roomy(recipe)) for recipe in FRAME_PRESETS])
def test_points(record, densities, usual, large):
    cases = zip(densities, (usual, usual, large), densities.values(), strict=True)
    compare(record, usual.name, list(cases))


@pytest.mark.parametrize(("small", "usual", "large"), [(RESIZED[0], PLAIN, RESIZED[1])])
def test_pixels(record, small, usual, large):
    compare(record, usual.name, [("A tenth", small, None), ("Usual", usual, None), ("Ten times", large, None)])
