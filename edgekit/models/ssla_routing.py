"""Which events reach each stage of SSLA-Det. That depends on their places and times alone, never on the weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit

STAGES = 4
STRIDE = 2 ** (STAGES - 1)
KEEP_EVERY = 4  # temporal dropout
FULL_INTERVAL_US = 100_000  # the time since a pixel's last event at which its feature reaches 1
LAST_PER_PIXEL, FIRST_PER_PIXEL = 512, 50  # window mode keeps the first of the last
MAX_ABSOLUTE_US = 2**26
NEVER_US = -(2**62)
SAMPLE, Y, X = range(3)


def grid_shapes(size: tuple[int, int]) -> list[tuple[int, int]]:
    """Rows and columns of each stage, for an image of (width, height)."""
    return [(-(-size[1] // 2**stage), -(-size[0] // 2**stage)) for stage in range(STAGES)]


@dataclass(frozen=True)
class Stage:
    """The events that enter a stage, sample by sample and then in processing order."""

    cells: np.ndarray  # (events, 3) int32: sample, y, x
    t_us: np.ndarray
    read: np.ndarray  # ascending indices of the events whose output is used
    merge: np.ndarray | None = None  # for each of those, its event in the next stage; None if they map in order


@dataclass(frozen=True)
class Route:
    features: np.ndarray  # (events, 2) float32: interval and polarity
    stages: list[Stage]
    samples: int
    size: tuple[int, int]


class StreamRouter:
    """Stream mode for several streams side by side. It carries the pixels' times and the dropout counters."""

    def __init__(self, samples: int, size: tuple[int, int]) -> None:
        self.size = size
        pixels, *pooled = grid_shapes(size)
        self.pixel_us = np.full((samples, *pixels), NEVER_US, np.int64)
        self.counters = [np.zeros((samples, *shape), np.uint8) for shape in pooled]

    def reset(self, sample: int) -> None:
        self.pixel_us[sample] = NEVER_US
        for counters in self.counters:
            counters[sample] = 0

    def route(self, samples: Sequence[np.ndarray]) -> Route:
        """Takes the next events of each stream."""
        if len(samples) != len(self.pixel_us):
            raise ValueError(f"events for {len(samples)} streams, but there are {len(self.pixel_us)}")
        cells, t_us, polarity = _joined(samples, self.size)
        features = np.stack([_intervals(cells, t_us, self.pixel_us), polarity], axis=1)
        stages = []
        for counters in self.counters:
            stages.append(Stage(cells, t_us, read := _survivors(cells, counters)))
            cells, t_us = _pooled(cells.take(read, axis=0)), t_us[read]
        return Route(features, [*stages, Stage(cells, t_us, np.arange(len(cells)))], len(samples), self.size)


def route_windows(samples: Sequence[np.ndarray], size: tuple[int, int]) -> Route:
    """Window mode: each sample is a whole window, in time order. Only a head cell's last event is read."""
    shapes = [(len(samples), *shape) for shape in grid_shapes(size)]
    cells, _, polarity = _joined(samples, size)
    t_us = np.concatenate([_rounded(events["t"]) for events in samples])
    before, after = _ranks(cells, shapes[0])
    kept = after < LAST_PER_PIXEL
    kept &= before - np.maximum(before + after + 1 - LAST_PER_PIXEL, 0) < FIRST_PER_PIXEL
    order = np.flatnonzero(kept)[_processing_order(cells[kept], t_us[kept], shapes[0])]
    cells, t_us = cells[order], t_us[order]
    features = np.stack([_intervals(cells, t_us, np.full(shapes[0], NEVER_US, np.int64)), polarity[order]], axis=1)

    stages = []
    for shape in shapes[1:]:
        pooled = _pooled(cells)
        order = _processing_order(pooled, t_us, shape)
        leads = np.ones(len(order), bool)  # the first of the events that share a cell and a time
        leads[1:] = (np.diff(pooled[order], axis=0) != 0).any(axis=1) | (np.diff(t_us[order]) != 0)
        group = np.empty_like(order)
        group[order] = np.cumsum(leads) - 1
        merged = order[leads]
        survives = _ranks(pooled[merged], shape)[1] % KEEP_EVERY == 0
        read = np.flatnonzero(survives[group])
        stages.append(Stage(cells, t_us, read, (np.cumsum(survives) - 1)[group[read]]))
        cells, t_us = pooled[merged[survives]], t_us[merged[survives]]
    return Route(features, [*stages, Stage(cells, t_us, latest(cells, shapes[-1]))], len(samples), size)


def latest(cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The indices of each cell's last event."""
    return np.flatnonzero(_ranks(cells, shape)[1] == 0)


def _joined(samples: Sequence[np.ndarray], size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    t_us, x, y, p = (np.concatenate([events[name] for events in samples]) for name in "txyp")
    if len(x) and (x.max() >= size[0] or y.max() >= size[1] or min(x.min(), y.min()) < 0):
        raise ValueError(f"events lie outside the {size[0]}x{size[1]} image")  # the kernels do not check bounds
    sample = np.repeat(np.arange(len(samples), dtype=np.int32), [len(events) for events in samples])
    return np.stack([sample, y, x], axis=1, dtype=np.int32), t_us.astype(np.int64), (p > 0) * np.float32(2) - 1


def _rounded(t_us: np.ndarray) -> np.ndarray:
    """Published weights learnt from times rounded to float32. Late times would lose too much, so they count from 0."""
    absolute = not len(t_us) or (t_us[0] >= 0 and t_us[-1] <= MAX_ABSOLUTE_US)
    return (t_us if absolute else t_us - t_us[0]).astype(np.float32).astype(np.int64)


def _pooled(cells: np.ndarray) -> np.ndarray:
    return cells >> np.array([0, 1, 1], np.int32)


def _processing_order(cells: np.ndarray, t_us: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Ascending (sample, t, y, x, arrival), for events that are in (sample, t) order already."""
    moment = np.cumsum((np.diff(t_us, prepend=0) != 0) | (np.diff(cells[:, SAMPLE], prepend=0) != 0))
    return np.argsort((moment * shape[Y] + cells[:, Y]) * shape[X] + cells[:, X], kind="stable")


@njit(cache=True)
def _ranks(cells: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """How many events of its cell come before each event, and how many after it."""
    counts, before, after = np.zeros(shape, np.int32), np.empty(len(cells), np.int32), np.empty(len(cells), np.int32)
    for i, (sample, y, x) in enumerate(cells):
        before[i] = counts[sample, y, x]
        counts[sample, y, x] += 1
    for i, (sample, y, x) in enumerate(cells):
        after[i] = counts[sample, y, x] - before[i] - 1
    return before, after


@njit(cache=True)
def _intervals(cells: np.ndarray, t_us: np.ndarray, pixel_us: np.ndarray) -> np.ndarray:
    intervals = np.empty(len(cells), np.float32)
    for i in range(len(cells)):
        pixel = cells[i, SAMPLE], cells[i, Y], cells[i, X]
        intervals[i] = min(max(t_us[i] - pixel_us[pixel], 0), FULL_INTERVAL_US) / FULL_INTERVAL_US
        pixel_us[pixel] = t_us[i]
    return intervals


@njit(cache=True)
def _survivors(cells: np.ndarray, counters: np.ndarray) -> np.ndarray:
    kept, count = np.empty(len(cells), np.int64), 0
    for i in range(len(cells)):
        pooled = cells[i, SAMPLE], cells[i, Y] // 2, cells[i, X] // 2
        kept[count] = i
        count += counters[pooled] == 0
        counters[pooled] = (counters[pooled] + 1) % KEEP_EVERY
    return kept[:count]
