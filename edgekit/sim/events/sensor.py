"""The pixels of an event camera: frames of log brightness in, events out."""

import numpy as np

from edgekit_runtime.events import EVENT_DTYPE

from .clip import STEP_US
from .shapes import kernel
from .textures import log_uniform

MAX_EVENTS_PER_STEP = 6  # for one pixel
# An event is packed into one integer, so that a plain sort orders it: time, y, x, polarity.
TIME_SHIFT, Y_SHIFT, X_SHIFT, COORDINATE_MASK = 27, 14, 1, 0x1FFF


class Sensor:
    """A camera with random thresholds, lag, refractory time, noise and hot pixels."""

    def __init__(self, rng: np.random.Generator, size: tuple[int, int]) -> None:
        self._rng, self._size = rng, size
        shape = size[::-1]
        threshold, imbalance = log_uniform(rng, 0.16, 0.42), np.exp(rng.normal(0, 0.18))
        mismatch = np.exp(rng.uniform(0.05, 0.3) * rng.standard_normal((2, *shape), np.float32))
        self._on, self._off = (
            mismatch[0] * np.float32(threshold * imbalance),
            mismatch[1] * np.float32(threshold / imbalance),
        )
        self._response = 1.0 if rng.random() < 0.5 else rng.uniform(0.35, 1.0)  # dim light makes pixels slow
        self._refractory_us = log_uniform(rng, 300, 8000)
        self._noise_hz = log_uniform(rng, 0.02, 1.8) * size[0] * size[1]
        self._noise_on_share = rng.uniform(0.15, 0.95)
        self._hot = self._random_pixels(int(rng.integers(25)) if rng.random() < 0.6 else 0, 0.7)
        self._hot_hz = np.exp(rng.uniform(np.log(20), np.log(800), len(self._hot)))
        self._level = np.zeros(shape, np.float32)
        # The change since each pixel's last event. In a running camera it is anywhere between the thresholds.
        self._change = (rng.random(shape, np.float32) * (self._on + self._off) - self._off) * np.float32(0.85)
        self._ready_us = np.full(shape, -1e9)
        self._packed = np.empty(size[0] * size[1] * MAX_EVENTS_PER_STEP, np.int64)
        self._steps: list[np.ndarray] = []

    def start(self, frame: np.ndarray) -> None:
        self._level[:] = frame

    def see(self, frame: np.ndarray, light: float, end_us: int) -> np.ndarray:
        """Takes the frame that ends a step, with `light` added to all of it. Returns the step's events, packed."""
        pixels = (self._level, self._change, self._on, self._off, self._ready_us)
        count = _fire(frame, light, *pixels, self._response, self._refractory_us, end_us - STEP_US, self._packed)
        self._steps.append(self._packed[:count].copy())
        return self._steps[-1]

    def read(self, start_us: int, end_us: int) -> np.ndarray:
        """The events of the steps since the last read that lie in [start_us, end_us), with noise."""
        rng, duration_s = self._rng, (end_us - start_us) / 1e6
        noise = self._random_pixels(rng.poisson(self._noise_hz * duration_s), self._noise_on_share)
        noise = np.concatenate([noise, np.repeat(self._hot, rng.poisson(self._hot_hz * duration_s))])
        packed = np.concatenate([*self._steps, noise | rng.integers(start_us, end_us, len(noise)) << TIME_SHIFT])
        self._steps = []
        packed.sort()
        packed = packed[np.searchsorted(packed, start_us << TIME_SHIFT) :]
        events = np.empty(len(packed), EVENT_DTYPE)
        _unpack(packed, events)
        return events

    def _random_pixels(self, count: int, on_share: float) -> np.ndarray:
        x, y = (self._rng.integers(side, size=count) for side in self._size)
        return y << Y_SHIFT | x << X_SHIFT | (self._rng.random(count) < on_share)


@kernel
def _fire(
    frame: np.ndarray,
    light: float,
    level: np.ndarray,
    change: np.ndarray,
    on: np.ndarray,
    off: np.ndarray,
    ready_us: np.ndarray,
    response: float,
    refractory_us: float,
    start_us: int,
    packed: np.ndarray,
) -> int:
    count, width = 0, frame.shape[1]
    steps, crossed = np.empty(width, np.float32), np.empty(width + 1, np.uint32)
    for y in range(frame.shape[0]):
        for x in range(width):
            steps[x] = np.float32(response) * (frame[y, x] + np.float32(light) - level[y, x])
            level[y, x] += steps[x]
            change[y, x] += steps[x]
        # Listing the pixels first spares a branch that cannot be predicted.
        crossings = np.uint32(0)
        for x in range(width):
            crossed[crossings] = x
            crossings += np.uint32((change[y, x] > on[y, x]) | (change[y, x] < -off[y, x]))
        for x in crossed[:crossings]:
            rising = change[y, x] > 0
            threshold, excess = (on[y, x] if rising else off[y, x]), abs(change[y, x])
            for _ in range(MAX_EVENTS_PER_STEP):
                if excess <= threshold:
                    break
                excess -= threshold
                # Brightness is taken to change evenly during the step.
                t_us = start_us + int((STEP_US - 1) * max(1 - excess / (abs(steps[x]) + 1e-9), 0.0))
                if t_us >= ready_us[y, x]:
                    ready_us[y, x] = t_us + refractory_us
                    packed[count] = t_us << TIME_SHIFT | y << Y_SHIFT | np.int64(x) << X_SHIFT | rising
                    count += 1
            change[y, x] = min(excess, threshold) * (1 if rising else -1)
    return count


@kernel
def _unpack(packed: np.ndarray, events: np.ndarray) -> None:
    for index in range(len(packed)):
        event, bits = events[index], packed[index]
        event["t"], event["p"] = bits >> TIME_SHIFT, bits & 1
        event["x"], event["y"] = bits >> X_SHIFT & COORDINATE_MASK, bits >> Y_SHIFT & COORDINATE_MASK
