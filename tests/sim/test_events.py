from itertools import pairwise

import numpy as np
import pytest

from edgekit.io import open_event_dataset, open_events, read_event_labels
from edgekit.sim.events import simulate_clip, simulate_pieces, write_scene
from edgekit.sim.events.clip import STEP_US
from edgekit.sim.events.labels import label
from edgekit.sim.events.sensor import Sensor
from edgekit.sim.events.shapes import NOBODY, Sketch, Surface
from edgekit_runtime import EdgekitError


@pytest.mark.parametrize("size", [(346, 260), (97, 131), (640, 480), (1, 1)])
def test_a_clip_is_sorted_inside_the_sensor_and_repeatable(size):
    clip, again = (simulate_clip(5, 95_000, size) for _ in range(2))
    events = clip.events
    assert np.array_equal(events, again.events) and np.array_equal(clip.boxes, again.boxes, equal_nan=True)
    assert (np.diff(events["t"]) >= 0).all() and ((events["t"] >= 0) & (events["t"] < 100_000)).all()
    assert (events["x"] < size[0]).all() and (events["y"] < size[1]).all()
    assert clip.label_times_us.tolist() == list(range(10_000, 100_001, 10_000))
    boxes = clip.boxes[~np.isnan(clip.boxes[..., 0])]
    assert (boxes >= 0).all() and (boxes[:, :2] + boxes[:, 2:] <= np.add(size, 1e-3)).all()


def test_a_long_scene_has_no_seams_and_keeps_objects_coming():
    pieces = list(simulate_pieces(2, 20_000_000, (120, 90)))
    assert all((piece.events["t"] // 1_000_000 == second).all() for second, piece in enumerate(pieces))
    for before, after in pairwise(pieces):
        assert not (np.abs(after.boxes[0] - before.boxes[-1]) > 10).any()
    assert sum(bool(piece.labels(-1)[0]) for piece in pieces[10:]) >= 5


def test_an_aged_scene_goes_on_where_a_filmed_one_would_be():
    for seed in range(4):  # nothing is replaced in the first two seconds, so the two agree
        filmed, aged = simulate_clip(seed, 1_600_000, (120, 90)), simulate_clip(seed, 100_000, (120, 90), age_s=1.5)
        np.testing.assert_allclose(aged.boxes, filmed.boxes[-10:], atol=1e-3)
    assert sum(bool(simulate_clip(seed, 10_000, (120, 90), age_s=30.5).labels(0)[0]) for seed in range(12)) >= 6


def test_events_gather_in_the_boxes_of_a_bare_scene():
    inside = area = total = 0
    for seed in range(12):
        clip, mask = simulate_clip(seed, 20_000, clutter=0), np.zeros((260, 346), bool)
        for box in clip.labels(-1)[0]:
            x, y, width, height = np.rint(box.xywh).astype(int)
            mask[y : y + height, x : x + width] = True
        inside, total = inside + mask[clip.events["y"], clip.events["x"]].sum(), total + len(clip.events)
        area += mask.mean() / 12
    assert inside / total > 2 * area > 0


def test_shapes_cover_their_area():
    sketches = [Sketch() for _ in range(4)]
    sketches[0].rectangle(-10 - 5j, 20, 10, Surface(1.0))
    sketches[1].oval(0j, (12 + 5j, 0.5j * (12 + 5j)), Surface(1.0))
    sketches[2].line(-10 + 0j, 10 + 0j, 4, Surface(1.0))
    sketches[3].oval(0j, (12, -5j), Surface(1.0))  # faces away
    for sketch, area in zip(sketches, (200, np.pi * 13 * 6.5, 160 + 16 * np.pi, 0), strict=True):
        image, owners = np.zeros((100, 100), np.float32), np.full((100, 100), NOBODY, np.int8)
        sketch.figure().paint(image, owners, 3, 0, np.array([50.3, 49.1, 2.0, 0.4]))
        assert [image.sum(), (owners == 3).sum()] == pytest.approx([4 * area] * 2, rel=0.06)


@pytest.mark.parametrize("sign", [1, -1])
def test_pixels_fire_once_for_each_threshold_that_brightness_passes(sign):
    sensor, frame = Sensor(np.random.default_rng(0), (40, 30)), np.zeros((30, 40), np.float32)
    sensor.start(frame)
    for step in range(1, 201):
        frame[:, :20] = sign * 0.03 * step
        sensor.see(frame, 0.0, step * STEP_US)
    events = sensor.read(0, 200 * STEP_US)
    counts = np.zeros((2, 30, 40))
    np.add.at(counts, (events["p"], events["y"], events["x"]), 1)
    expected = 6 / (sensor._on if sign > 0 else sensor._off)[:, :20]
    assert np.median(np.abs(counts[int(sign > 0), :, :20] - expected)) < 1.5 and np.median(counts[:, :, 20:]) <= 1


def test_objects_that_cannot_be_seen_are_ignored():
    whole, cut, outside = (10, 10, 30, 90), (-15, 10, 5, 90), (200, 10, 220, 90)
    bounds = np.array([whole, whole, whole, cut, outside], float)
    boxes, ignored = label(bounds, np.array([1, 0.3, 1, 1, 0]), np.array([500, 500, 20, 500, 0]), (100, 100))
    assert ignored.tolist() == [False, True, True, True, False]
    assert boxes[0].tolist() == [10, 10, 20, 80] and boxes[3].tolist() == [0, 10, 5, 80] and np.isnan(boxes[4]).all()


def test_a_written_scene_reads_back(tmp_path):
    write_scene(tmp_path, 1_120_000, 2, (160, 120))
    clip, recording = simulate_clip(2, 1_120_000, (160, 120)), open_events(tmp_path / "events.dat")
    assert recording.size == (160, 120) and np.array_equal(recording.read(), clip.events)
    labels = read_event_labels(tmp_path / "labels.jsonl")
    assert [moment.t_us for moment in labels] == [*range(50_000, 1_100_001, 50_000), 1_120_000]
    wanted, _ = clip.labels(4)
    assert wanted and np.allclose([box.xywh for box in labels[0].boxes], [box.xywh for box in wanted])
    assert len(open_event_dataset(tmp_path / "events.dat", tmp_path / "labels.jsonl")) == len(labels)


def test_a_refused_scene_leaves_the_folder_alone(tmp_path):
    (tmp_path / "events.dat").write_text("mine")
    with pytest.raises(EdgekitError, match="neither empty"):
        write_scene(tmp_path, 10_000, 0)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
