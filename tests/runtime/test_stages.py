"""The sweep window, pillars and decoding against plain NumPy and Shapely."""

import dataclasses

import numpy as np
import pytest
import shapely
from scipy.ndimage import maximum_filter

from edgekit import EdgekitError, Eventifier, Sensor
from edgekit.config import load_pipeline
from edgekit_runtime.native import ffi, new_struct, pointer
from edgekit_runtime.stages import FEATURES, HALVES, PARTS, SLACK, Candidates, CloudView, Window
from tests.runtime.parts import InParts
from tests.runtime.scenes import pose_of, random_pose, yard

SENSOR = Sensor(16, 203, (-25.0, 3.0), height_m=0.0)


def new_window(library=None, sensor=SENSOR, **changes):
    config = load_pipeline("lidar", [f"window.{key}={value}" for key, value in changes.items()])
    return Window(sensor, config.window_settings(), library)


@pytest.mark.parametrize("mode", ["NF", "1F+(N-1)T", "NT"])
@pytest.mark.parametrize("clear_m", [0, 9])
def test_the_window_holds_the_last_sweeps_in_the_newest_frame(library, mode, clear_m):
    rng, window = np.random.default_rng(0), new_window(InParts(library), sweeps=4, mode=mode, clear_older_m=clear_m)
    eventifier, history, pose = Eventifier(16, 203, (-25.0, 3.0)), [], pose_of(4e5, 5e6)
    for frame in range(7):
        points, pose = yard(rng, int(rng.integers(1500, 2500))), pose @ random_pose(rng)
        history = [*history[-3:], (points, pose, frame, eventifier.push(points, pose))]
        expected = []
        for old, old_pose, old_frame, events in history:
            move = np.linalg.inv(pose) @ old_pose
            age = np.full(len(old), 0.1 * (frame - old_frame))
            rows = np.column_stack([old[:, :3] @ move[:3, :3].T + move[:3, 3], old[:, 3], age, events.deviation])
            kept = events.mask | (mode == "NF" or (mode != "NT" and old_frame == frame))
            expected.append(rows[kept & ((old_frame == frame) | (abs(old[:, :2]).max(axis=1) >= clear_m))])
        np.testing.assert_allclose(window.push(points, pose, frame * 100_000), np.concatenate(expected), atol=1e-4)
        assert window.counts.sweeps == len(history)


@pytest.mark.parametrize(
    ("pose", "t_us"), [(None, 200_000), (np.eye(4), 100_000), (np.eye(4), 0), (np.eye(4), 700_000)]
)
def test_no_pose_a_step_back_or_a_gap_starts_a_new_window(pose, t_us):
    window, points = new_window(), yard(np.random.default_rng(1), 1000)
    first = window.push(points, np.eye(4), 0)
    assert len(window.push(points, np.eye(4), 100_000)) > len(first)
    np.testing.assert_array_equal(window.push(points, pose, t_us), first)


def test_over_capacity_the_nearest_and_newest_points_stay(library):
    rng, window = np.random.default_rng(2), new_window(library, max_scan_points=1000, max_points=1500, mode="NF")
    points = yard(rng, 3000)
    ranges = np.sort(np.linalg.norm(points[:, :3], axis=1))
    cloud = window.push(points, np.eye(4), 0)
    assert (len(cloud), window.counts.points_over_capacity) == (1000, 2000)
    assert np.linalg.norm(cloud[:, :3], axis=1).max() <= 1.01 * ranges[1000]
    for frame in range(1, 15):
        ages = window.push(points[:900], np.eye(4), frame * 100_000)[:, 4]
        assert (len(ages), np.count_nonzero(ages == 0), round(float(ages.max()), 3)) == (1500, 900, 0.1)


def test_random_sweeps_keep_as_many_points_as_thinned_ones_but_others(library):
    rng, clouds = np.random.default_rng(5), {}
    scans = [yard(rng, 3000, 1.7) for _ in range(2)]
    for mode in ("NF", "NT", "NR"):
        window = Window(SENSOR, load_pipeline("lidar", [f"window.mode={mode}"]).window_settings(), library)
        cloud = [window.push(points, np.eye(4), 100_000 * frame) for frame, points in enumerate(scans)][-1]
        clouds[mode] = [tuple(row) for row in cloud[cloud[:, 4] == 0].tolist()]
    assert len(set(clouds["NR"])) == len(clouds["NT"]) < len(clouds["NF"]) and clouds["NR"] != clouds["NT"]
    assert np.mean([clouds["NF"].index(row) for row in clouds["NR"]]) == pytest.approx(1500, rel=0.1)


def test_invalid_points_and_the_vehicle_are_screened(library):
    window = new_window(library, dataclasses.replace(SENSOR, ego_box_m=(-1, -1, 2, 1), intensity_max=200))
    points = [[np.nan, 0, 0, 0], [0, 0, 0, 0], [1.5, 0.5, -1, 0], [5, 0, 0, 50], [6, 0, 0, np.nan], [7, 0, 0, 999]]
    np.testing.assert_allclose(window.push(points, None, 0)[:, [0, 3]], [[5, 0.25], [6, 0], [7, 1]])
    assert window.counts.points_invalid == 3


@pytest.mark.parametrize("height_m", [0.4, 1.73, 3.0])
def test_the_ground_is_measured_and_the_mounting_undone(library, height_m):
    points, mount = yard(np.random.default_rng(3), 30_000, height_m), (0.05, -0.1, -1.5)
    stored = points[:, :3] @ pose_of(rpy=mount)[:3, :3]
    window = new_window(library, Sensor(16, 203, (-25.0, 3.0), mount_rpy_deg=tuple(np.degrees(mount))))
    np.testing.assert_allclose(window.push(stored, None, 0)[:, :3], points[:, :3] + [0, 0, height_m], atol=0.05)


GRID = {"min_m": [-76.8, -3.2, -1.0], "max_m": [76.8, 6.4, 3.0], "cell_m": 0.32, "columns": 480, "rows": 30}


def pillars(cloud, grid, library):
    size, pillar_count, count = len(cloud) + SLACK, grid["rows"] * grid["columns"], ffi.new("int32_t *")
    sums, view = ffi.new("float[]", 4 * pillar_count + 4), CloudView(cloud)
    features, cells = np.empty((size, grid["feature_count"]), np.float32), np.empty(size, np.int32)
    slots, starts = ffi.new("int32_t[]", size), ffi.new("int32_t[]", PARTS + 1)
    points, library = (ffi.new("edgekit_grid *", grid), view.struct, slots), InParts(library)
    library.edgekit_locate(*points, 0, PARTS)
    library.edgekit_count_rows(view.struct, slots, slots, starts, count, new_struct("edgekit_frame"))
    library.edgekit_sum_slots(*points, pillar_count, sums, 0, HALVES)
    outputs = pointer("float", features), pointer("int32_t", cells)
    library.edgekit_point_rows(*points, pillar_count, sums, starts, *outputs, 0, PARTS)
    return features[: count[0]], cells[: count[0]]


@pytest.mark.parametrize("width", [1, 3, 4, 6, 9, 12])
def test_pillar_features_match_numpy(library, width):
    rng = np.random.default_rng(width)
    cloud, chosen = rng.normal(1, 2, (3001, 6)).astype(np.float32), rng.permutation(len(FEATURES))[:width].tolist()
    features, cells = pillars(cloud, {**GRID, "feature_count": width, "features": chosen}, library)

    place = np.floor((cloud[:, :2] - np.float32(GRID["min_m"][:2])) / np.float32(0.32)).astype(int)
    inside = (place >= 0).all(1) & (place < [480, 30]).all(1) & (cloud[:, 2] >= -1) & (cloud[:, 2] < 3)
    cloud, place = cloud[inside], place[inside]
    expected_cells = place[:, 1] * 480 + place[:, 0]
    means = np.array([cloud[expected_cells == cell, :3].mean(0) for cell in expected_cells])
    centers = np.column_stack([(place + 0.5) * 0.32 + GRID["min_m"][:2], np.ones(len(place))])
    np.testing.assert_array_equal(cells, expected_cells)
    np.testing.assert_allclose(
        features, np.hstack([cloud, cloud[:, :3] - means, cloud[:, :3] - centers])[:, chosen], atol=2e-5
    )


def test_floats_beside_each_bound_stay_inside_the_grid(library):
    def beside(*bounds):
        return (np.float32(bounds).view(np.int32)[:, None] + np.arange(-3, 4, dtype=np.int32)).view(np.float32).ravel()

    xyz = np.stack(np.meshgrid(beside(-76.8, 76.8), beside(-3.2, 6.4), beside(-1, 3)), -1).reshape(-1, 3)
    features, cells = pillars(np.pad(xyz, [(0, 0), (0, 3)]), {**GRID, "feature_count": 2, "features": [9, 10]}, library)
    assert set(cells) == {0, 479, 29 * 480, 30 * 480 - 1}
    assert abs(features).max() < 0.1601


HEAD = {"columns": 23, "rows": 17, "first_class": 1, "classes": 2, "min_m": [-9.0, -4.0], "cell_m": 0.8}
HEAD |= {"min_logit": -1.0, "max_candidates": 150, "max_boxes": 40, "max_iou": 0.2, "channels": 10}


@pytest.mark.parametrize("peaks_only", [0, 1])
def test_the_best_cells_are_chosen_and_ties_go_to_the_lower_index(library, peaks_only):
    logits = np.random.default_rng(4).normal(size=(2, 17, 23)).round(1) + 0.0
    allowed = (logits > -1) & ((logits == maximum_filter(logits, (1, 3, 3))) | (not peaks_only))
    expected = [i for i in np.argsort(-logits.ravel(), kind="stable") if allowed.flat[i]][:150]
    assert Candidates(logits, {**HEAD, "peaks_only": peaks_only}, library).cells.tolist() == [
        i % (17 * 23) for i in expected
    ]


@pytest.mark.parametrize("seed", range(4))
def test_decoding_and_suppression_match_shapely(seed):
    rng, classes = np.random.default_rng(seed), ["other", "car", "van"]
    logits, to_detector = rng.normal(size=(2, 17, 23)).astype(np.float32), pose_of(0, 0, 1.7, (0, 0, 2.0))
    rows = rng.normal([0.5, 0.5, 1, 1.2, 0.5, 0.4, 0, 0, 0, 0], 0.4, (150, 10)).astype(np.float32)
    actual = Candidates(logits, HEAD).decode(rows, to_detector, classes)

    kept, expected = [], []
    for index, row in zip(np.argsort(-logits.ravel()), rows, strict=False):
        label, y, x = np.unravel_index(index, logits.shape)
        center = np.array([(x + row[0]) * 0.8 - 9, (y + row[1]) * 0.8 - 4, row[2], 1])
        size, yaw = np.exp(row[3:6]), np.arctan2(row[6], row[7])
        shape = shapely.affinity.rotate(
            shapely.box(*center[:2] - size[:2] / 2, *center[:2] + size[:2] / 2), yaw, use_radians=True
        )
        if len(kept) < 40 and all((shape & other).area / (shape | other).area <= 0.2 for other in kept):
            kept.append(shape)
            position, velocity = np.linalg.solve(to_detector, center)[:3], row[8:] @ to_detector[:2, :2]
            score = 1 / (1 + np.exp(-logits.flat[index]))
            expected.append([label + 1, score, *position, *size, np.sin(yaw - 2), np.cos(yaw - 2), *velocity])
    flat = [
        [classes.index(b.label), b.score, *b.center, *b.size, np.sin(b.yaw), np.cos(b.yaw), *b.velocity] for b in actual
    ]
    np.testing.assert_allclose(flat, expected, atol=1e-5)


@pytest.mark.parametrize("yaw", [-3.0, -1.6, 0.3, 1.5, 2.5])
def test_the_axis_gives_the_yaw_and_the_heading_picks_its_end(yaw):
    logits = np.full((2, 17, 23), -9.0)
    logits[0, 3, 3] = 2
    row = [0, 0, 0, 1, 0, 0, np.sin(yaw + 1), np.cos(yaw + 1), 0, 0, np.sin(2 * yaw), np.cos(2 * yaw)]
    (box,) = Candidates(logits, {**HEAD, "channels": 12}).decode([row], np.eye(4), "abc")
    assert box.yaw == pytest.approx(yaw, abs=1e-5)


def test_non_finite_output_is_an_error_not_an_empty_scene(library):
    logits = np.full((2, 17, 23), -9.0)
    logits[0, 0, 0] = 1
    with pytest.raises(EdgekitError, match="NaN or infinity"):
        Candidates(logits, HEAD, library).decode(np.full((1, 10), np.nan), np.eye(4), "abc")
    logits[-1, -1, -1] = np.nan
    with pytest.raises(EdgekitError, match="NaN or infinity"):
        Candidates(logits, HEAD, library)
