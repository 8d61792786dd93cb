"""How the camera and the objects move. A place is x, y, scale and roll in the image, one row for each time."""

import math
from typing import Protocol

import numpy as np

from .settings import Setting
from .shapes import Figure
from .textures import log_uniform

ROWS = 260  # speeds and sizes are stated for an image this tall, and scale with the real one
ENTRY_S = 1.5


class Body(Protocol):
    heading: float  # 0 is to the right, and a quarter turn is away from the camera
    speed: float  # own heights a second
    width: float  # roughly, in own heights

    def figure(self, times_s: np.ndarray) -> Figure: ...


class Wobble:
    """A smooth random function of time, whose rate of change has the given spread."""

    def __init__(self, rng: np.random.Generator, rate: float, low_hz: float, high_hz: float) -> None:
        self._speeds = math.tau * np.exp(rng.uniform(math.log(low_hz), math.log(high_hz), 3))
        self._phases = rng.uniform(0, math.tau, 3)
        self._amplitudes = rate * math.sqrt(2 / 3) / self._speeds

    def __call__(self, times_s: np.ndarray) -> np.ndarray:
        return np.sin(times_s[:, None] * self._speeds + self._phases) @ self._amplitudes


class View:
    """A camera that stands still, or is carried or driven."""

    def __init__(self, rng: np.random.Generator, size: tuple[int, int], setting: Setting) -> None:
        self.size, self.zoom = size, size[1] / ROWS
        moving = float(rng.random() < 0.88)
        shake = moving * self.zoom * log_uniform(rng, *setting.shake_px_s)
        sideways = shake * setting.sideways_shake
        self.followed_chance = setting.followed_chance
        self._pan = sideways * rng.normal(0, 0.8)
        self._x, self._y = (
            Wobble(rng, sideways * rng.uniform(0.3, 1), 0.4, 4),
            Wobble(rng, shake * rng.uniform(0.2, 1), 0.7, 5),
        )
        self._roll = Wobble(rng, shake / self.zoom * rng.uniform(0, 0.003), 0.5, 3)
        self._approach = Wobble(rng, moving * rng.uniform(0, 0.15), 0.1, 0.3)
        self._tilt = rng.normal(0, 0.05)
        self._start_x, self._scale = rng.uniform(0, size[0]), self.zoom * rng.uniform(0.9, 1.4)
        self.horizon_y = size[1] * rng.uniform(0.15, 0.7)
        self.eye_m = rng.uniform(0.4, 2.0)
        self.sideways_m_s = moving * rng.normal(0, 0.35)

    def backdrop(self, times_s: np.ndarray) -> np.ndarray:
        # Roll and zoom turn about the middle of the image, however far the camera has panned.
        scale, roll = self._scale * np.exp(self._approach(times_s)), self.roll(times_s)
        middle = complex(*self.size) / 2
        offset = complex(self._start_x, self.horizon_y) - middle + self.shift(times_s)
        point = middle + offset * scale / self._scale * np.exp(1j * roll)
        return np.stack([point.real, point.imag, scale, roll], 1)

    def shift(self, times_s: np.ndarray) -> np.ndarray:
        return self._pan * times_s + self._x(times_s) + 1j * self._y(times_s)

    def roll(self, times_s: np.ndarray) -> np.ndarray:
        return self._tilt + self._roll(times_s)


class Actor:
    """A body on its way through the image. One born after the start comes in from a side; all leave in the end."""

    def __init__(
        self,
        rng: np.random.Generator,
        view: View,
        body: Body,
        x: float,
        height_px: float,
        height_m: float,
        birth_s: float,
    ) -> None:
        self.body, self.x, self.height_px, self.birth_s = body, x, height_px, birth_s
        self.nearness = height_px / height_m
        self._view = view
        width, height = view.size
        # Feet stand on the ground, more or less, and enough of the body stays in view.
        foot_y = view.horizon_y + self.nearness * view.eye_m + height * rng.normal(0, 0.05)
        foot_y = np.clip(
            foot_y,
            min(height_px * rng.uniform(0.93, 1.25), height_px + 0.1 * height),
            height + height_px * rng.uniform(0, 0.5),
        )
        self._start = complex(x, foot_y) - view.shift(np.array([birth_s]))[0]
        followed = rng.uniform(0, 0.3) if rng.random() < view.followed_chance else 1.0
        self._speed = followed * (body.speed * math.cos(body.heading) * height_px + view.sideways_m_s * self.nearness)
        self._growth = -followed * body.speed * math.sin(body.heading) * height_px / height * 0.6
        self._bounce = Wobble(rng, height_px * rng.uniform(0.02, 0.08) * (body.speed > 0), 0.8, 3)
        self._lean = rng.normal(0, 0.025)
        self._stay_s = rng.uniform(3, 8)
        self._exit = math.copysign(width / 2, self._speed)
        self._entry = -math.copysign(width + 2.5 * height_px, self._speed) if birth_s > 0 else 0.0

    def gap(self, x: float) -> float:
        """From x to the side of the body, where it first stands."""
        return abs(x - self.x) - self.body.width * self.height_px / 2

    def sides(self, time_s: float) -> tuple[float, float]:
        """Left and right, roughly."""
        x, _, height_px, _ = self.places(np.array([time_s]))[0]
        return x - self.body.width * height_px / 2, x + self.body.width * height_px / 2

    def places(self, times_s: np.ndarray) -> np.ndarray:
        age_s = times_s - self.birth_s
        growth = np.exp(0.4 * np.tanh(self._growth * age_s / 0.4))
        point = (
            self._start + self._view.shift(times_s) + 1j * (self._bounce(times_s) + 0.5 * self.height_px * (growth - 1))
        )
        point += self._speed * (age_s - (ENTRY_S if self._entry else 0.0))
        point += (
            self._entry * np.maximum(1 - age_s / ENTRY_S, 0) ** 3
            + self._exit * np.maximum(age_s - self._stay_s, 0) ** 2
        )
        roll, middle = self._view.roll(times_s), complex(*self._view.size) / 2
        point = middle + (point - middle) * np.exp(1j * roll)
        return np.stack([point.real, point.imag, self.height_px * growth, roll + self._lean], 1)
