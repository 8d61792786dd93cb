import numpy as np

import edgekit
from tests.event_scoring import pedro_results, scores, simulated_moments


def test_simulated_people_and_cars_are_found(event_bundle):
    classes = scores(simulated_moments(event_bundle, range(60), [100_000]))["classes"]
    assert classes["car"]["ap50"] > 0.7 and classes["pedestrian"]["ap50"] > 0.5


def test_real_people_are_found(event_bundle, shared):
    overlaps = pedro_results(event_bundle, shared, [(0, 0)])[..., 0]
    assert (overlaps >= 0.5).sum() >= 7


def test_noise_seldom_gives_a_box(event_bundle):
    rng, count, with_boxes = np.random.default_rng(0), 4500, 0
    with edgekit.load(event_bundle, event_size=(346, 260), threads=1) as pipeline:
        for start_us in range(0, 3_000_000, 100_000):
            t_us = np.sort(rng.integers(start_us, start_us + 100_000, count))
            pipeline.push_events(np.c_[t_us, rng.integers((346, 260, 2), size=(count, 3))])
            with_boxes += bool(pipeline.event_boxes())
    assert with_boxes <= 2
