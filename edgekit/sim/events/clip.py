"""What the event simulator returns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgekit_runtime import EventBox

CLASSES = ("car", "pedestrian")
CAR, PEDESTRIAN = range(len(CLASSES))
STEP_US = 10_000  # between rendered frames, and between labels


@dataclass(frozen=True)
class EventClip:
    """A column of `boxes` holds one object at a time: when that has left, another of its class takes over."""

    events: np.ndarray  # EVENT_DTYPE in sensor pixels, sorted by time
    size: tuple[int, int]  # width, height
    label_times_us: np.ndarray  # (T,) int64, every STEP_US
    boxes: np.ndarray  # (T, objects, 4) float32 xywh, cut to the image; NaN where an object is absent
    classes: np.ndarray  # (objects,) indices into CLASSES
    ignored: np.ndarray  # (T, objects) bool: present, but mostly hidden, mostly outside, or giving hardly any events

    def labels(self, index: int) -> tuple[list[EventBox], list[EventBox]]:
        """The boxes to be found and the ignored ones, at `label_times_us[index]`."""
        wanted: list[EventBox] = []
        ignored: list[EventBox] = []
        for xywh, kind, is_ignored in zip(self.boxes[index], self.classes, self.ignored[index], strict=True):
            if not np.isnan(xywh[0]):
                (ignored if is_ignored else wanted).append(EventBox(CLASSES[kind], 1.0, tuple(xywh.tolist())))
        return wanted, ignored


def join_clips(pieces: Sequence[EventClip]) -> EventClip:
    """Joins consecutive pieces of one scene."""
    if len(pieces) == 1:
        return pieces[0]
    return EventClip(
        np.concatenate([piece.events for piece in pieces]),
        pieces[0].size,
        np.concatenate([piece.label_times_us for piece in pieces]),
        np.concatenate([piece.boxes for piece in pieces]),
        pieces[0].classes,
        np.concatenate([piece.ignored for piece in pieces]),
    )
