import numpy as np
import pytest

from edgekit.event_config import EventsConfig
from edgekit.train.events import simulation
from edgekit.train.events.clips import ABSENT, CLIP_EVENT, IGNORED, Clip, augmented
from edgekit.train.events.stream_loss import assign


def moving_square():
    """20 px wide, moving right by a pixel every 10 ms, with events all over it."""
    rng, times_us = np.random.default_rng(0), np.arange(0, 400_001, 10_000)
    events = np.zeros(4000, CLIP_EVENT)
    events["t"], events["p"] = np.sort(rng.integers(0, 400_000, len(events))), rng.choice([-1, 1], len(events))
    events["x"] = 15 + np.rint(events["t"] / 10_000) + rng.integers(0, 20, len(events))
    events["y"] = rng.integers(20, 40, len(events))
    boxes = np.array([[[15 + n, 20, 35 + n, 40]] for n in range(len(times_us))], np.float32)
    return Clip(events, (100, 70), 400_000, times_us, boxes, np.ones((len(times_us), 1), int), 10_000)


@pytest.mark.parametrize("seed", range(12))
def test_boxes_stay_on_their_events_through_cuts_and_augmentation(seed):
    clip = augmented(moving_square().cut(50_000, 300_000), np.random.default_rng(seed)).cut(20_000, 250_000)
    boxes, _, labelled = clip.labels_at(clip.events["t"])
    centres = np.stack([clip.events["x"], clip.events["y"]], axis=1) + 0.5
    inside = ((centres > boxes[:, 0, :2] - 1) & (centres < boxes[:, 0, 2:] + 1)).all(axis=1)
    assert labelled.all() and inside.mean() > 0.9 and (np.diff(clip.events["t"]) >= 0).all()


def test_an_event_answers_for_the_box_around_it_and_only_near_a_label():
    boxes = np.array([[[8, 8, 32, 32], [64, 8, 88, 32], [120, 8, 144, 32]]], np.float32)
    clip = Clip(np.zeros(0, CLIP_EVENT), (160, 80), 1000, np.array([0]), boxes, np.array([[1, IGNORED, ABSENT]]), 100)
    cells_xy = np.array([[2, 2], [9, 2], [16, 2], [2, 8], [2, 2]])
    targets = assign(clip, cells_xy, np.array([50, 50, 50, 50, 101]), 0)
    assert targets.classes.tolist() == [1, -1, -1, -1, -1] and targets.boxes[0].tolist() == [8, 8, 32, 32]
    assert (targets.weights > 0).tolist() == [True, False, True, True, False]


def test_a_quiet_cell_aims_further_ahead_than_a_busy_one():
    times_us = np.arange(0, 60_000, 1000)
    boxes = np.array([[[8, 8, 32, 32 + t_us / 10_000]] for t_us in times_us], np.float32)
    clip = Clip(np.zeros(0, CLIP_EVENT), (160, 80), 60_000, times_us, boxes, np.ones((60, 1), int), 1000)
    targets = assign(clip, np.array([[2, 2], *[[1, 2]] * 4]), np.full(5, 10_000), 50_000)
    assert targets.boxes[:, 3].tolist() == [35.5, 34, 34, 34, 34]


def test_a_clip_of_noise_has_events_everywhere_and_no_boxes(monkeypatch):
    monkeypatch.setattr(simulation, "NOISE_CHANCE", 1)
    monkeypatch.setattr(simulation, "NOISE_HZ", (8, 8))
    clip = simulation.Simulation(EventsConfig(), 0).clip(np.random.default_rng(0), 0, 100_000)
    assert (clip.classes == ABSENT).all() and (np.diff(clip.events["t"]) >= 0).all()
    counts = np.histogram2d(clip.events["x"], clip.events["y"], 3)[0]
    assert counts.min() > 0.5 * counts.max() > 0
