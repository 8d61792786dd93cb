"""A stretch of labelled events as the network sees it, and the changes that make new ones from it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

# About half the size of the runtime's event, since thousands of clips are kept.
CLIP_EVENT = np.dtype([("t", "<i4"), ("x", "<i2"), ("y", "<i2"), ("p", "i1")])
ABSENT, IGNORED = -2, -1  # in place of a class

MAX_SHIFT_PX = 4  # moves the scene against the pooling grid
MIN_VISIBLE_SHARE = 0.5  # of a box that a shift has cut
THINNING_CHANCE, MIN_KEPT_SHARE = 0.3, 0.4
PATCH_PX = 12


@dataclass(frozen=True)
class Clip:
    """In the network's pixels, with times from 0 to `duration_us`."""

    events: np.ndarray  # CLIP_EVENT, with p = -1 or 1
    size: tuple[int, int]
    duration_us: int
    label_times_us: np.ndarray  # (T,), ascending; they may lie outside the clip
    boxes: np.ndarray  # (T, objects, 4) float32 corners: left, top, right, bottom
    classes: np.ndarray  # (T, objects), or ABSENT or IGNORED
    reach_us: int  # how long before and after its time a label holds

    def cut(self, start_us: int, duration_us: int) -> Self:
        first, last = np.searchsorted(self.events["t"], np.array([start_us, start_us + duration_us], np.int32))
        events = self.events[first:last].copy()
        events["t"] -= start_us
        return replace(self, events=events, duration_us=duration_us, label_times_us=self.label_times_us - start_us)

    def labels_at(self, t_us: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each time the nearest label's boxes and classes, and whether that label is within reach."""
        times = self.label_times_us
        nearest = np.searchsorted((times[1:] + times[:-1]) // 2, t_us)
        return self.boxes[nearest], self.classes[nearest], np.abs(times[nearest] - t_us) <= self.reach_us

    def mirrored(self) -> Self:
        events, boxes = self.events.copy(), self.boxes.copy()
        events["x"] = self.size[0] - 1 - events["x"]
        boxes[..., [0, 2]] = self.size[0] - boxes[..., [2, 0]]
        return replace(self, events=events, boxes=boxes)

    def inverted(self) -> Self:
        """Dark for bright."""
        events = self.events.copy()
        events["p"] *= -1
        return replace(self, events=events)

    def reversed(self) -> Self:
        events, last_us = self.events[::-1].copy(), self.duration_us - 1
        events["t"] = last_us - events["t"]
        times = last_us - self.label_times_us[::-1]
        return replace(self, events=events, label_times_us=times, boxes=self.boxes[::-1], classes=self.classes[::-1])

    def shifted(self, right_px: int, down_px: int) -> Self:
        events, (width, height) = self.events.copy(), self.size
        x, y = events["x"] + right_px, events["y"] + down_px
        events["x"], events["y"] = x, y
        moved = self.boxes + np.array([right_px, down_px] * 2, np.float32)
        boxes = moved.clip(0, np.array(self.size * 2, np.float32))
        lost = (area(boxes) < MIN_VISIBLE_SHARE * area(moved)) & (self.classes != ABSENT)
        clip = replace(self, events=events, boxes=boxes, classes=np.where(lost, IGNORED, self.classes))
        return clip.only((x >= 0) & (x < width) & (y >= 0) & (y < height))

    def only(self, kept: np.ndarray) -> Self:
        return replace(self, events=self.events.compress(kept))


def area(corners: np.ndarray) -> np.ndarray:
    return (corners[..., 2] - corners[..., 0]) * (corners[..., 3] - corners[..., 1])


def corners(xywh: np.ndarray) -> np.ndarray:
    return np.concatenate([xywh[..., :2], xywh[..., :2] + xywh[..., 2:]], axis=-1, dtype=np.float32)


def clip_events(events: np.ndarray, start_us: int = 0) -> np.ndarray:
    """From the front end's output."""
    packed = np.empty(len(events), CLIP_EVENT)
    packed["t"], packed["x"], packed["y"], packed["p"] = events["t"] - start_us, events["x"], events["y"], events["p"]
    return packed


def augmented(clip: Clip, rng: np.random.Generator) -> Clip:
    """For stream training."""
    for change in (Clip.mirrored, Clip.inverted):
        if rng.random() < 0.5:
            clip = change(clip)
    clip = clip.shifted(*rng.integers(-MAX_SHIFT_PX, MAX_SHIFT_PX + 1, 2).tolist())
    if rng.random() < THINNING_CHANCE:
        # In patches, as where a real scene lacks contrast.
        shares = rng.uniform(MIN_KEPT_SHARE, 1, (clip.size[0] // PATCH_PX + 1, clip.size[1] // PATCH_PX + 1))
        share = shares[clip.events["x"] // PATCH_PX, clip.events["y"] // PATCH_PX]
        clip = clip.only(rng.random(len(share)) < share)
    return clip
