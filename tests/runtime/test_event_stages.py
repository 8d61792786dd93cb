"""The camera's filters, the front end and box decoding, against plain references."""

from collections import defaultdict

import numpy as np
import pytest

from edgekit_runtime import Camera, EdgekitError, load_camera
from edgekit_runtime.event_stages import EventFilter
from tests.ssla_weights import random_events

OFF = {"rows": 0, "fire": 0, "leak_us": 0, "max_rate_hz": 0}
HEAD = {"classes": 2, "max_boxes": 100, "min_score": 0.3, "max_iou": 0.5, "vote": False, "clip": False}
CLASSES = ("car", "pedestrian")


def plain_geometry(camera, events):
    left, top, width, height = camera.crop
    last_us = defaultdict(lambda: -np.inf)
    for t_us, x, y, p in events.tolist():
        inside = left <= x < left + width and top <= y < top + height
        if inside and (x, y) not in camera.hot_pixels and t_us - last_us[x, y] >= camera.refractory_us:
            last_us[x, y] = t_us
            x = left + width - 1 - x if camera.flip_x else x - left
            y = top + height - 1 - y if camera.flip_y else y - top
            yield t_us, x // camera.downscale, y // camera.downscale, 2 * p - 1


@pytest.mark.parametrize("seed", range(8))
def test_crop_flip_downscale_mask_and_refractory(seed):
    choices = {"flip_x": bool(seed & 1), "flip_y": bool(seed & 2), "downscale": 1 + seed % 3}
    camera = Camera(23, 17, (seed, 2, 13, 11 + seed // 2), ((9, 5), (10, 6)), refractory_us=2000 * seed, **choices)
    events = random_events(seed, 5000, camera.size)
    assert EventFilter(camera, OFF).push(events).tolist() == list(plain_geometry(camera, events))


@pytest.mark.parametrize("adapt", [0, 2])
def test_integrate_and_fire(adapt):
    events, charges, expected = random_events(0, 20_000, (12, 10)), defaultdict(lambda: (0, np.float32(0), 0)), []
    for t_us, x, y, p in events.tolist():
        sign, (last_us, charge, fatigue) = 2 * p - 1, charges[x // 2, y // 2]
        leaked = np.float32(t_us - last_us) / 4096
        charge, fatigue = charge * max(1 - leaked, 0) + sign, max(fatigue - leaked, 0)
        if charge * sign >= (threshold := 3 * (1 + adapt * fatigue)):
            expected.append((t_us, x // 2, y // 2, sign))
            charge, fatigue = charge - threshold * sign, 1
        charges[x // 2, y // 2] = t_us, np.float32(charge), fatigue
    front_end = EventFilter(Camera(12, 10), OFF | {"rows": 5, "fire": 0.75, "leak_us": 4096, "adapt": adapt})
    assert front_end.push(events).tolist() == expected != []
    assert (front_end.size, front_end.downscale) == ((6, 5), 2)


@pytest.mark.parametrize(("gap_us", "events_per_firing"), [(1, 8), (500, 4), (10**6, 4)])
def test_a_quiet_scene_lowers_the_threshold_to_a_floor(gap_us, events_per_firing):
    events = np.array([[index * gap_us, 0, 0, 1] for index in range(4000)])
    front_end = EventFilter(Camera(4, 4, downscale=4), OFF | {"fire": 0.5, "quiet_hz": 20_000})
    assert set(np.diff(front_end.push(events)["t"][100:])) == {events_per_firing * gap_us}


def test_between_quiet_and_busy_the_threshold_follows_the_rate():
    events = np.array([[index * 10, 0, 0, 1] for index in range(20_000)])
    front_end = EventFilter(Camera(4, 4, downscale=4), OFF | {"fire": 0.5, "quiet_hz": 20_000})
    # 100,000 a second over a threshold of 8 * rate / 20,000 is the rate.
    assert len(front_end.push(events)) / 0.2 == pytest.approx(np.sqrt(100_000 * 20_000 / 8), rel=0.05)


def test_a_hot_pixel_is_muted_until_it_calms_down():
    hot = np.array([[t_us, 1, 1, 1] for t_us in range(0, 10**6, 100)])
    edge = np.array([[t_us, 2, 2, 1] for t_us in range(500_000, 500_300, 10)])
    events, hot_filter = np.concatenate([hot, edge]), EventFilter(Camera(4, 4, hot_pixel_hz=1000), OFF)
    passed = hot_filter.push(events[np.argsort(events[:, 0], kind="stable")])
    assert (passed["x"] == 2).sum() == len(edge) and passed["t"][passed["x"] == 1].max() < 10_000
    assert len(hot_filter.push([[1_200_000, 1, 1, 1]])) == 1


def test_the_rate_limit_thins_evenly_and_only_above_it():
    camera = Camera(64, 64, max_rate_hz=150_000)
    assert len(EventFilter(camera, OFF).push(random_events(1, 10_000, camera.size))) == 10_000
    passed = EventFilter(camera, OFF | {"max_rate_hz": 1e6}).push(random_events(2, 500_000, camera.size))
    assert 14_500 < len(passed) < 16_000
    cells = np.histogramdd(np.stack([passed[name] for name in "txy"], 1), 3)[0]
    assert cells.min() > 0.8 * cells.mean()


def test_no_filter_depends_on_the_chunks():
    camera = Camera(30, 20, (1, 1, 25, 15), hot_pixel_hz=900, refractory_us=100, max_rate_hz=20_000)
    events = np.concatenate([random_events(seed, 100_000, (31, 20)) for seed in (3, 4)])
    front_end = OFF | {"rows": 10, "fire": 0.5, "leak_us": 1e4, "adapt": 1, "quiet_hz": 50_000}
    whole, pieces = (EventFilter(camera, front_end) for _ in range(2))
    cuts = np.sort(np.random.default_rng(5).integers(0, len(events), 300))
    assert np.array_equal(whole.push(events), np.concatenate([pieces.push(piece) for piece in np.split(events, cuts)]))
    assert whole.counts() == pieces.counts() and whole.counts()["resets"] == 1
    assert all(whole.counts()[name] for name in ("outside", "cropped", "hot", "refractory", "merged", "thinned"))


def raw_with(cells, *rows):
    raw = np.full((cells, 7), -20, np.float32)
    for cell, row in rows:
        raw[cell] = row
    return raw


def test_boxes_come_back_in_the_sensors_pixels():
    camera = Camera(200, 100, (10, 20, 96, 64), flip_x=True, downscale=2)  # 48x32 for the network, 6x4 cells
    raw = raw_with(24, (7, [0.5, 0.25, 0, np.log(2), 9, -9, 9]))  # 8x16, centred on (12, 10)
    [box] = EventFilter(camera, OFF).boxes(raw, True, HEAD, CLASSES)
    assert box.label == "pedestrian" and box.xywh == pytest.approx((10 + 96 - 32, 20 + 4, 16, 32))


def test_voting_clipping_and_classes():
    wide = np.log(2)
    raw = raw_with(
        4,
        (0, [0.5, 1, wide, wide, 20, 20, 0]),
        (1, [-0.125, 1, wide, wide, 0, 20, 0]),
        (2, [0.5, 0, wide, wide, 1, 0, 20]),
    )
    decode = EventFilter(Camera(16, 16), OFF).boxes
    assert [box.xywh[0] for box in decode(raw, True, HEAD, CLASSES)] == pytest.approx([-4, -4])
    assert decode(raw, True, HEAD | {"vote": True}, CLASSES)[0].xywh == pytest.approx((-3, 0, 16, 16))
    assert decode(raw, True, HEAD | {"clip": True}, CLASSES)[0].xywh == pytest.approx((0, 0, 12, 16))
    assert [box.score for box in decode(raw, [0, 1, 0, 0], HEAD, CLASSES)] == pytest.approx([0.5])
    raw[3, 0] = np.nan
    with pytest.raises(EdgekitError, match="NaN"):
        decode(raw, True, HEAD, CLASSES)


def test_profiles_from_files(tmp_path):
    path = tmp_path / "camera.toml"
    path.write_text('base = "GEN4"\nflip_y = true\nhot_pixels = [[3, 4]]\n', encoding="utf-8-sig", newline="\r\n")
    assert (load_camera(path).size, load_camera(path).hot_pixels) == ((1280, 720), ((3, 4),))
    with pytest.raises(EdgekitError, match="camera is 1280x720, but the events are 346x260"):
        load_camera(path, (346, 260))
    path.write_text("refractory_us = 5")
    assert load_camera(path, (30, 20)) == Camera(30, 20, refractory_us=5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("crop = [0, 0, 31, 20]", "crop must be x, y, width, height within the 30x20 sensor"),
        ("hot_pixels = [3, 4]", "pairs"),
        ("downscale = 1.5", "downscale must be a whole number"),
        ('flip_x = "no"', "true or false"),
        ("max_rate_hz = nan", "max_rate_hz"),
        ("flipx = true", "flip_x"),
    ],
)
def test_bad_profiles_name_the_cause(tmp_path, text, message):
    (tmp_path / "camera.toml").write_text(text)
    with pytest.raises(EdgekitError, match=message):
        load_camera(tmp_path / "camera.toml", (30, 20))
