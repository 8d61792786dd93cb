"""Scores a compiled event detector on simulated scenes and on the PEDRo windows."""

from typing import NamedTuple

import numpy as np
from faster_coco_eval import mask

import edgekit
from edgekit.accept.coco import coco_scores
from edgekit.io import open_event_dataset
from edgekit.sim.events import CLASSES, simulate_clip, simulate_pieces

PEDRO_SIZE = (346, 260)
HEIGHTS_PX, CLUTTER = (30, 200), 0.6


class Moment(NamedTuple):
    found: list
    wanted: list
    ignored: list


def simulated_moments(bundle, seeds, times_us, size=PEDRO_SIZE):
    """Streams each scene from a cold start. Objects appear 30 to 200 px tall, in an image of 260 rows."""
    heights_px, moments = tuple(height * size[1] / 260 for height in HEIGHTS_PX), []
    with edgekit.load(bundle, event_size=size, threads=1) as pipeline:
        for seed in seeds:
            pipeline.reset()
            for piece in simulate_pieces(seed, max(times_us), size, heights_px, CLUTTER):
                indices = np.flatnonzero(np.isin(piece.label_times_us, times_us))
                *parts, rest = np.split(piece.events, np.searchsorted(piece.events["t"], piece.label_times_us[indices]))
                for index, part in zip(indices, parts, strict=True):
                    pipeline.push_events(part)
                    moments.append(Moment(pipeline.event_boxes(int(piece.label_times_us[index])), *piece.labels(index)))
                pipeline.push_events(rest)
    return moments


def spliced_moments(bundle, seeds, duration_us, past_us):
    """Scores the end of each scene, all played in one stream after a long scene, without a reset."""
    moments, start_us = [], past_us
    with edgekit.load(bundle, event_size=PEDRO_SIZE, threads=1) as pipeline:
        for piece in simulate_pieces(max(seeds) + 1, past_us, PEDRO_SIZE, HEIGHTS_PX, CLUTTER):
            pipeline.push_events(piece.events)
        for seed in seeds:
            clip = simulate_clip(seed, duration_us, PEDRO_SIZE, HEIGHTS_PX, CLUTTER)
            clip.events["t"] += start_us
            start_us += duration_us
            pipeline.push_events(clip.events)
            moments.append(Moment(pipeline.event_boxes(start_us), *clip.labels(-1)))
    return moments


def scores(moments):
    found, wanted, ignored = zip(*moments, strict=True)
    return coco_scores(found, wanted, CLASSES, ignored)


def best_overlaps(found, truth):
    """For each found box, its IoU with the label that fits it best."""
    if not found or not truth:
        return np.zeros(len(found))
    sides = (np.array([box.xywh for box in boxes], float) for boxes in (found, truth))
    return mask.iou(*sides, [0] * len(truth)).max(axis=1)


def pedro_results(bundle, shared, shifts):
    """(windows, copies, 2): IoU and score of the top pedestrian box, for each shift, plain and mirrored."""
    windows = [window for split in ("train", "val") for window in _pedro(shared, split)]
    with edgekit.load(bundle, event_size=PEDRO_SIZE, threads=1) as pipeline:
        return np.array(
            [
                [_top_person(pipeline, *_moved(window, shift, mirror)) for shift in shifts for mirror in (False, True)]
                for window in windows
            ]
        )


def _pedro(shared, split):
    dataset = open_event_dataset(shared / "data/pedro/numpy" / split)
    return [dataset[index] for index in range(len(dataset))]


def _moved(window, shift, mirror):
    events = np.stack([window.events[name].astype(np.int64) for name in "txyp"], axis=1)
    boxes = np.array([box.xywh for box in window.boxes])
    if mirror:
        events[:, 1], boxes[:, 0] = PEDRO_SIZE[0] - 1 - events[:, 1], PEDRO_SIZE[0] - boxes[:, 0] - boxes[:, 2]
    events[:, 1:3] += shift  # the bundle drops what leaves the image
    low, high = (np.clip(corner + shift, 0, PEDRO_SIZE) for corner in (boxes[:, :2], boxes[:, :2] + boxes[:, 2:]))
    return events, [edgekit.EventBox("pedestrian", 1.0, tuple(xywh)) for xywh in np.hstack([low, high - low])]


def _top_person(pipeline, events, truth):
    pipeline.reset()
    pipeline.push_events(events)
    people = [box for box in pipeline.event_boxes() if box.label == "pedestrian"][:1]
    return (best_overlaps(people, truth)[0], people[0].score) if people else (0.0, 0.0)
