"""The C stages round the completion network, against plain NumPy."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial import KDTree

from edgekit import EdgekitError, Sensor
from edgekit.io import open_recording
from edgekit_runtime.completion_stages import (
    RANGE_M,
    SAMPLERS,
    CompletionStages,
    draw_queries,
    filter_points,
    model_inputs,
    sample_points,
    screening_settings,
)
from edgekit_runtime.native import host_library
from edgekit_runtime.stages import Window


@pytest.fixture(scope="module")
def scan(short_drive):
    return open_recording(short_drive)[0].points[:, :3]


def squared(points):
    return points[:, 0] ** 2 + points[:, 1] ** 2 + points[:, 2] ** 2


def cropped(points):
    return points[(squared(points) > RANGE_M[0] ** 2) & (squared(points) < RANGE_M[1] ** 2)]


def rows(points):
    return set(map(tuple, points.tolist()))


def naive_farthest(points, count):
    gaps, picks = np.full(len(points), np.inf, np.float32), [0]
    while len(picks) < count:
        gaps = np.minimum(gaps, squared(points - points[picks[-1]]))
        picks.append(gaps.argmax())
    return points[picks]


def naive_voxels(points, count):
    low, high, size = np.float32([0.05, 2, 0.2])
    for _ in range(20):
        cells = (np.floor(points / size).astype(np.int64) + 2**15) @ [2**32, 2**16, 1]
        first = np.unique(cells, return_index=True)[1]
        if count <= len(first) < count + 1000:
            break
        low, high = (low, size) if len(first) < count else (size, high)
        size = (low + high) / 2
    return points[first]


@pytest.mark.parametrize(("size", "count"), [(3, 2), (65, 64), (1025, 1), (1025, 333), (17_001, 700)])
def test_farthest_picks_are_the_naive_ones(library, size, count):
    points = np.random.default_rng(size).uniform(4, 28, (size, 3)).astype(np.float32)
    assert rows(sample_points(points, "farthest", count, library=library)) == rows(naive_farthest(points, count))


def test_farthest_ties_go_to_the_lower_row(library):
    lattice = np.random.default_rng(0).permutation(np.argwhere(np.ones((20, 20, 6))) + np.float32(4)).astype("f4")
    for count in (2, 7, 50, 1200):
        assert rows(sample_points(lattice, "farthest", count, library=library)) == rows(naive_farthest(lattice, count))


def test_farthest_picks_of_a_scan(library, scan):
    points = scan[::5]
    assert rows(sample_points(points, "farthest", 1500, library=library)) == rows(naive_farthest(cropped(points), 1500))


@pytest.mark.parametrize(("step", "count"), [(1, 18_000), (1, 4000), (1, 50), (7, 14_000)])
def test_voxel_picks_are_the_plain_ones_less_the_surplus(library, scan, step, count):
    expected = rows(naive_voxels(cropped(scan[::step]), count))
    for seed in (0, 1):
        sampled = sample_points(scan[::step], "voxel", count, seed, library)
        assert sampled.shape == (count, 3) and rows(sampled) <= expected
        assert len(rows(sampled)) == min(count, len(expected))


def test_a_voxel_size_that_cannot_be_found_ends_at_its_bound(library):
    rng = np.random.default_rng(0)
    for points, count in ((rng.uniform(4, 28, (9000, 3)), 10), (rng.uniform(5, 5.3, (9000, 3)), 2000)):
        expected = rows(naive_voxels(points.astype(np.float32), count))
        sampled = rows(sample_points(points, "voxel", count, library=library))
        assert sampled <= expected and len(sampled) == min(count, len(expected))


@pytest.mark.parametrize("method", SAMPLERS)
def test_samples_are_in_a_local_order_and_alike_in_every_vector_form(library, scan, method):
    sampled = sample_points(scan, method, 6000, 3, library)
    np.testing.assert_array_equal(sampled, sample_points(scan, method, 6000, 3, host_library("baseline")))
    nearest_m = KDTree(sampled).query(sampled, 2)[0][:, 1]
    assert np.median(np.linalg.norm(np.diff(sampled, axis=0), axis=1)) < 3 * np.median(nearest_m)


@pytest.mark.parametrize("method", SAMPLERS)
def test_too_few_points_are_repeated_evenly(library, method):
    good = np.float32([[5, 0, 0], [0, -7, 1], [30, 30, 2]])
    bad = np.float32([[np.nan, 5, 0], [np.inf, 0, 0], [0, 0, 0], [3.5, 0, 0], [50, 0, 0], [1e30, 0, 0]])
    for copies in (1, 500):
        sampled = sample_points(np.concatenate([bad, good] * copies), method, 100, library=library)
        points, counts = np.unique(sampled, axis=0, return_counts=True)
        assert rows(points) == rows(good) and sorted(counts) == [33, 33, 34]
    for nothing in (bad, bad[:0]):
        assert sample_points(nothing, method, 100, library=library).shape == (0, 3)


def test_noise_is_standard_normal_and_seeds_are_uniform(library):
    seeds, noise = draw_queries(7, 1000, 100_003, own_references=False, library=library)
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3 and abs(noise.std() - 1) < 0.005
    assert 4 < np.abs(noise).max() < 6
    counts = np.bincount(seeds)
    assert len(counts) == 1000 and 1e-3 < stats.chisquare(counts).pvalue < 1 - 1e-3
    other_seeds, other_noise = draw_queries(8, 1000, 100_003, own_references=False, library=library)
    columns = np.column_stack([seeds, np.roll(seeds, 1), other_seeds, noise, np.roll(noise, 1, 0), other_noise])
    assert np.abs(np.corrcoef(columns.T) - np.eye(12)).max() < 0.015
    np.testing.assert_equal((seeds, noise), draw_queries(7, 1000, 100_003, False, host_library("baseline")))


def test_own_references_take_each_input_in_turn_and_published_ones_follow_the_rule(library):
    settings = {"input_points": 13, "queries": 39, "own_references": True}
    seeds, _, references = CompletionStages(settings, library=library).draw()
    np.testing.assert_array_equal(seeds, np.arange(13).repeat(3))
    np.testing.assert_array_equal(references, (5 * np.arange(39)[:, None] + np.arange(5)) % 39)


@pytest.mark.parametrize("count", [0, 1, 16, 17, 5003])
def test_the_filter_is_the_plain_one(library, count):
    rng = np.random.default_rng(count)
    inputs, points = (rng.normal(0, [30, 30, spread], (n, 3)).astype("f4") for n, spread in ((9, 1), (count, 2)))
    z = inputs[:, 2]
    kept = (squared(points) < 2500) & (points[:, 2] > z.mean() - 2 * z.std(ddof=1)) & (points[:, 2] < z.max())
    np.testing.assert_array_equal(filter_points(points, inputs, library), points[kept])


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_point_that_is_not_finite_is_an_error(library, value):
    for row, axis in ((0, 0), (20, 1), (36, 2)):
        points = np.ones((37, 3), np.float32)
        points[row, axis] = value
        with pytest.raises(EdgekitError, match="NaN or infinity"):
            filter_points(points, np.eye(3), library)


def test_levelling_is_undone_by_the_filter(library, scan):
    sensor = Sensor(64, 2048, (-25, 2), mount_rpy_deg=(2, -3, 90), height_m=2.5)
    settings = {"range_m": RANGE_M, "input_points": 500, "points_per_query": 1, "level": True, "ground_z_m": -1}
    inputs, to_model = model_inputs(scan, settings, sensor, library)
    own = sample_points(scan, "farthest", 500, library=library)
    assert to_model[2, 3] == 1.5 and to_model[1, 0] > 0.99
    np.testing.assert_allclose(inputs, own @ to_model[:3, :3].T + to_model[:3, 3], atol=1e-5)
    window = Window(sensor, screening_settings(len(scan)), library)
    kept = CompletionStages(settings, window.screen(scan, None, 0), library).keep(inputs, inputs)
    assert len(kept) > 450 and KDTree(own).query(kept)[0].max() < 1e-4
