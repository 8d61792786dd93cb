"""A user's labelled recordings. Each clip is read when it is needed, so the data may be far larger than memory."""

import bisect
import hashlib
from collections.abc import Sequence

import numpy as np

from edgekit.event_config import EventsConfig
from edgekit.io import EventDataset, EventLabels, EventRecording
from edgekit.models.ssla import WIDTHS
from edgekit_runtime import EdgekitError
from edgekit_runtime.cameras import Camera
from edgekit_runtime.event_stages import EventFilter

from .clips import ABSENT, IGNORED, Clip, area, clip_events, corners
from .stream import STEP_US

REACH_US = 50_000  # labels may be a second apart; events further from one only build up the state
READ_US = 100_000  # at a time, before the front end thins it
MAX_STEP_VALUES = 6_000_000  # a stream's events in one step, times the first stage's width
MIN_SHARE_IN_CROP = 0.5  # of a box, or else it is ignored


def labelled_classes(dataset: EventDataset) -> set[str]:
    """Those that have a box, in lower case."""
    return {box.label.lower() for item in dataset.recordings for labels in item.labels for box in labels.boxes}


class LabelledEvents:
    """Every clip ends at the time of a label."""

    def __init__(self, config: EventsConfig, dataset: EventDataset, camera: Camera, seed: int) -> None:
        self._config, self._dataset, self._camera, self._seed = config, dataset, camera, seed
        self._filter = EventFilter(camera, config.front_end.settings())
        self._classes = {name.lower(): index for index, name in enumerate(config.classes)}
        if not labelled_classes(dataset) & self._classes.keys():
            left_out = "".join(f"; {note}" for note in dataset.notes[:2])
            raise EdgekitError(f"{dataset.path}: has no box of the classes {', '.join(config.classes)}{left_out}")
        self._moments = [(item, labels.t_us) for item in dataset.recordings for labels in item.labels]
        self._silent: set[int] = set()
        self._epoch, self._order = -1, np.arange(0)
        digest = hashlib.sha256(repr(camera).encode())
        for item in dataset.recordings:
            digest.update(repr((item.recording.path.name, item.recording.path.stat().st_size, item.labels)).encode())
        self.identity, self.size = digest.hexdigest(), self._filter.size
        self._read(0, REACH_US)  # finds labels in another clock before anything is written

    def clip(self, rng: np.random.Generator, step: int, duration_us: int) -> Clip:
        clip = self._read(int(rng.integers(len(self._moments))), duration_us)
        # A flood would not fit in memory, so the clip starts after it.
        t_us, most = clip.events["t"], MAX_STEP_VALUES // WIDTHS[self._config.size]
        floods = np.flatnonzero(t_us[most:] - t_us[:-most] < STEP_US)
        return clip.only(np.arange(len(t_us)) > floods[-1]) if len(floods) else clip

    def window(self, rng: np.random.Generator, step: int, index: int) -> Clip:
        epoch, place = divmod(index, len(self._moments))
        if epoch != self._epoch:
            self._epoch, self._order = epoch, np.random.default_rng((self._seed, epoch)).permutation(len(self._moments))
        clip = self._read(int(self._order[place]), round(self._config.window_ms * 1000) + 1)
        return clip.only(np.arange(len(clip.events)) >= len(clip.events) - self._config.max_window_events)

    def _read(self, index: int, duration_us: int) -> Clip:
        item, last_us = self._moments[self._with_events(index)]
        first_us = last_us + 1 - duration_us
        begin, end = (
            bisect.bisect_right(item.labels, t_us, key=lambda labels: labels.t_us)
            for t_us in (first_us - REACH_US, last_us)
        )
        times_us = np.array([labels.t_us - first_us for labels in item.labels[begin:end]])
        events = self._events(item.recording, first_us, last_us)
        return Clip(events, self.size, duration_us, times_us, *self._boxes(item.labels[begin:end]), REACH_US)

    def _with_events(self, first: int) -> int:
        """The first label from this one on that has events shortly before it."""
        for offset in range(len(self._moments)):
            index = (first + offset) % len(self._moments)
            item, t_us = self._moments[index]
            if index not in self._silent and len(item.recording.between(t_us - READ_US, t_us)):
                return index
            self._silent.add(index)
        raise EdgekitError(
            f"{self._dataset.path}: has no events just before any label; label times must be in the sensor's "
            "microseconds, which `edgekit inspect` shows"
        )

    def _events(self, recording: EventRecording, first_us: int, last_us: int) -> np.ndarray:
        self._filter.reset()
        parts = []
        for start_us in range(first_us, last_us + 1, READ_US):
            passed = self._filter.push(recording.between(start_us, min(start_us + READ_US - 1, last_us)))
            # A file that is out of order can put any time here.
            passed["t"] = np.maximum.accumulate(passed["t"].clip(start_us, min(start_us + READ_US - 1, last_us)))
            parts.append(clip_events(passed, first_us))
        return np.concatenate(parts)

    def _boxes(self, moments: Sequence[EventLabels]) -> tuple[np.ndarray, np.ndarray]:
        """The boxes and classes of a clip, moved as the camera's filters move the events."""
        shape = len(moments), max(len(labels.boxes) + len(labels.ignored) for labels in moments)
        xywh, classes = np.zeros((*shape, 4), np.float32), np.full(shape, ABSENT)
        for row, labels in enumerate(moments):
            for column, box in enumerate([*labels.boxes, *labels.ignored]):
                xywh[row, column] = box.xywh
                known = column < len(labels.boxes)
                classes[row, column] = self._classes.get(box.label.lower(), IGNORED) if known else IGNORED
        camera = self._camera
        crop = np.array(camera.crop if any(camera.crop) else (0, 0, *camera.size), np.float32)
        xywh[..., :2] -= crop[:2]
        for axis in np.flatnonzero([camera.flip_x, camera.flip_y]):
            xywh[..., axis] = crop[2 + axis] - xywh[..., axis] - xywh[..., 2 + axis]
        whole = corners(xywh)
        boxes = whole.clip(0, np.tile(crop[2:], 2))
        classes[(area(boxes) < MIN_SHARE_IN_CROP * area(whole)) & (classes != ABSENT)] = IGNORED
        classes[area(boxes) <= 0] = ABSENT
        return boxes / self._filter.downscale, classes
