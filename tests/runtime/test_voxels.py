"""The front end's voxels, maps and curves against dictionaries."""

import collections
import itertools

import numpy as np
import pytest

from edgekit import EdgekitError
from edgekit.compile.front_end import FrontEnd
from edgekit.config import load_pipeline
from tests.detectors import TINY_PTV3, TINY_VOXEL
from tests.runtime.parts import InParts


def detector(source, *settings):
    return load_pipeline(source[0], [*source[1:], *settings]).detector


def random_cloud(config, count, seed=0):
    """Three sweeps, oldest first, which reach past each face of the range and are dense in places."""
    rng, (low, high) = np.random.default_rng(seed), np.reshape(config.range_m, (2, 3))
    xyz = rng.uniform(low - 0.3, high + 0.3, (count, 3))
    xyz[::2] = xyz[rng.integers(0, 10, len(xyz[::2]))] + rng.normal(0, 0.1, xyz[::2].shape) if count > 9 else xyz[::2]
    ages = 0.1 * (2 - 3 * np.arange(count) // max(count, 1))
    return np.column_stack([xyz, rng.random(count), ages, rng.normal(size=count)]).astype(np.float32)


def voxel_of_each_point(config, cloud):
    low, size = np.float32(config.range_m[:3]), config.pyramid.lattices[0].size
    layer_m = (np.float32(config.range_m[5]) - low[2]) / np.float32(size[2])
    at = np.floor((cloud[:, :3] - low) / np.float32([config.cell_m, config.cell_m, layer_m])).astype(int)
    return [tuple(v) if all(0 <= i < n for i, n in zip(v, size, strict=True)) else None for v in at.tolist()]


def in_order(voxels):
    return sorted(set(voxels) - {None}, key=lambda v: (v[1], v[0], v[2]))


def read_by(stencil, voxel):
    taps = (tap[::-1] for tap in itertools.product(*map(range, stencil.kernel[::-1])))
    return [tuple(np.multiply(voxel, stencil.stride) - stencil.pad + tap) for tap in taps]


def plain_map(stencil, fine, coarse):
    places = {voxel: place for place, voxel in enumerate(fine)}
    return [[places.get(v, -1) for v in read_by(stencil, voxel)] for voxel in coarse]


def plain_coarsen(stencil, fine):
    origins = np.array(fine)[:, None] - read_by(stencil, (0, 0, 0))
    coarse = origins[(origins % stencil.stride == 0).all(axis=2)] // stencil.stride
    return in_order(map(tuple, coarse[((coarse >= 0) & (coarse < stencil.coarse.size)).all(axis=1)].tolist()))


@pytest.mark.parametrize("source", [TINY_VOXEL, TINY_PTV3], ids=["voxel", "ptv3"])
def test_every_map_matches_a_dictionary(library, source):
    config = detector(source)
    cloud, pyramid = random_cloud(config, 300), config.pyramid
    inputs, levels = FrontEnd(config, 300, library)(cloud), [in_order(voxel_of_each_point(config, cloud))]
    expected = {}
    for index, down in enumerate(pyramid.downs, 1):
        levels.append(plain_coarsen(down, levels[-1]))
        expected[f"children_{index}"] = plain_map(down, *levels[-2:])
    for index, (lattice, level) in enumerate(zip(pyramid.lattices, levels, strict=True)):
        expected[f"neighbours_{index}"] = plain_map(type(down).around(lattice, 3), level, level)
        if f"parents_{index}" in inputs:
            expected[f"parents_{index}"] = [levels[index + 1].index(tuple(i // 2 for i in v)) for v in level]
    if config.voxels.stem == "conv5":
        expected["stem"] = plain_map(type(down).around(pyramid.lattices[0], 5), levels[0], levels[0])
    last = levels[config.voxels.last_level]
    for name, stencil in (("layers", pyramid.output), ("stacks", pyramid.columns)):
        if stencil:
            fine, last = last, plain_coarsen(stencil, last)
            expected[name] = plain_map(stencil, fine, last)
    expected["cells"] = [y * pyramid.output.coarse.size[0] + x for x, y, _ in last]
    assert {name for name in inputs if not name.startswith(("features", "patches", "places"))} == set(expected)
    for name, rows in expected.items():
        assert inputs[name].tolist() == rows, name


@pytest.mark.parametrize("points", [0, 40, 3001])
@pytest.mark.parametrize(
    "source",
    [
        TINY_VOXEL,
        [*TINY_PTV3, "detector.voxels.max_voxels=500"],
        ["lidar", "detector.features=['z']"],
        ["centerpoint-nuscenes", "detector.max_cell_points=3", "detector.empty_slots=true"],
    ],
    ids=["voxel", "overflowing ptv3", "narrow pillar", "padded pillar"],
)
def test_the_parts_give_the_same_in_any_order(library, source, points):
    config = detector(source)
    whole, split = (FrontEnd(config, 3001, stages) for stages in (library, InParts(library)))
    cloud = random_cloud(config, points)
    np.testing.assert_equal(split(cloud), whole(cloud))
    assert split.frame.points_over_capacity == whole.frame.points_over_capacity


def test_a_voxel_is_the_mean_of_its_first_points_from_the_newest_sweep_on(library):
    config = detector(TINY_VOXEL, "detector.max_cell_points=3")
    cloud, members = random_cloud(config, 2001), collections.defaultdict(list)
    voxels = voxel_of_each_point(config, cloud)
    for point in np.argsort(cloud[:, 4], kind="stable"):
        members[voxels[point]].append(point)
    assert max(len(members[voxel]) for voxel in in_order(voxels)) > 3
    expected = [cloud[members[voxel][:3]].mean(axis=0) for voxel in in_order(voxels)]
    np.testing.assert_allclose(FrontEnd(config, 2001, library)(cloud)["features"], expected, atol=1e-5)


@pytest.mark.parametrize("spare", [0, 1, 200])
def test_past_the_capacity_the_farthest_voxels_go_and_their_points_are_counted(library, spare):
    settings = "detector.voxels.stem=points", "detector.features=['x', 'y', 'z']"
    config = detector(TINY_PTV3, *settings)
    cloud = random_cloud(config, 1000)
    whole = FrontEnd(config, 1000, library)(cloud)
    capacity = len(whole["neighbours_0"]) - spare
    front_end = FrontEnd(detector(TINY_PTV3, *settings, f"detector.voxels.max_voxels={capacity}"), 1000, library)
    cut = front_end(cloud)
    kept = {tuple(row) for row in cut["features"].tolist()}
    dropped = [row for row in whole["features"].tolist() if tuple(row) not in kept]
    assert len(cut["neighbours_0"]) == capacity and front_end.frame.points_over_capacity == len(dropped) >= spare
    farthest_m = max(np.hypot(x, y) for x, y, _ in kept)
    assert all(np.hypot(x, y) > farthest_m - 1.5 * config.cell_m for x, y, _ in dropped)


def test_a_coarse_level_that_overflows_leaves_children_without_a_parent():
    levels = "detector.voxels.levels=[{width=16}, {width=16}, {width=16, max_voxels=5}]"
    config = detector(TINY_PTV3, levels)
    front_end = FrontEnd(config, 500)
    inputs = front_end(random_cloud(config, 500))
    assert len(inputs["children_2"]) == 5 and front_end.frame.points_over_capacity > 0
    assert (inputs["parents_1"] >= 0).sum() == (inputs["children_2"] >= 0).sum() < len(inputs["parents_1"])


def curves_over(voxels, side, library):
    """The front end's inputs for one level with a block for each curve, and the voxels in the order of its rows."""
    geometry = f"range_m=[0, 0, 0, {side}, {side}, {min(side, 32)}]", "cell_m=1", "head_stride=1", "voxels.layer_m=1"
    levels = "voxels.levels=[{width=16, blocks=4}]", "voxels.decoder=[]", "voxels.stem=points"
    config = detector(TINY_PTV3, *(f"detector.{setting}" for setting in geometry + levels))
    cloud = np.pad(np.float32(voxels) + 0.5, [(0, 0), (0, 3)])
    return FrontEnd(config, len(cloud), library)(cloud), np.array(in_order(map(tuple, voxels)))


def test_hilbert_curves_step_to_a_neighbour_and_swapping_mirrors_them(library):
    inputs, voxels = curves_over(list(np.ndindex(16, 16, 16)), 16, library)
    walks = [voxels[inputs[f"patches_0_{curve}"].ravel()] for curve in range(4)]
    assert (np.abs(np.diff(walks[2], axis=0)).sum(axis=1) == 1).all()
    for plain, swapped in (walks[:2], walks[2:]):
        assert (plain[:, [1, 0, 2]] == swapped).all()


@pytest.mark.parametrize("count", [1, 15, 16, 17, 333])
def test_z_order_and_the_filling_of_the_last_patch(library, count):
    rng = np.random.default_rng(count)
    inputs, voxels = curves_over(rng.integers(0, [2100, 2100, 32], (count, 3)).tolist(), 2100, library)
    codes = sum((voxels[:, axis] >> bit & 1) << (3 * bit + 2 - axis) for axis in range(3) for bit in range(12))
    order, spare = np.argsort(codes).tolist(), -count % 16
    assert inputs["patches_0_0"].ravel().tolist() == order + ([-1] * spare if count < 16 else order[-16:][:spare])
    for curve in range(4):
        places = inputs[f"places_0_{curve}"]
        assert inputs[f"patches_0_{curve}"].ravel()[places].tolist() == list(range(count)) and places.max() < count


@pytest.mark.parametrize(
    ("source", "setting", "message"),
    [
        (TINY_VOXEL, "detector.pillar_width=16", "either pillar_width or"),
        (TINY_VOXEL, "detector.voxels.layer_m=0.33", "multiple of layer_m"),
        (TINY_VOXEL, "detector.voxels.layer_m=4", "too low for so many levels"),
        (TINY_VOXEL, "detector.voxels={event_aware=true, event_aware_levels=[{width=8}]}", "as many levels"),
        (TINY_PTV3, "detector.voxels.decoder=[{width=24}]", "multiple of head_width"),
        (TINY_PTV3, "detector.voxels.decoder=[{width=16}, {width=16}, {width=16}]", "fewer levels"),
        (TINY_PTV3, "detector.voxels.layer_m=0.01", "the last level has"),
        (["ptv3-nuscenes"], "detector.voxels.layer_m=0.01", "cells; the limit is"),
    ],
)
def test_a_backbone_that_does_not_fit_is_refused(source, setting, message):
    with pytest.raises(EdgekitError, match=message):
        detector(source, setting)
