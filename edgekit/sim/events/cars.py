"""Cars, one unit tall, in perspective from any side. The origin is on the ground under the middle."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from .shapes import Figure, Sketch, Surface, random_surface

SILL = 0.14


class Car:
    """Parts are built in the car's own frame: forward, left, up."""

    def __init__(self, rng: np.random.Generator, contrast: float) -> None:
        self.heading = rng.uniform(0, math.tau)
        if rng.random() < 0.5:
            self.heading = rng.integers(4) * math.pi / 2 + rng.normal(0, 0.1)
        self.speed = 0.0 if rng.random() < 0.15 else rng.uniform(0.5, 3.0)  # heights a second
        self._turning = rng.normal(0, 0.1) if self.speed else 0.0
        self._distance, self._eye = rng.uniform(6.0, 20.0), rng.uniform(0.4, 1.8)
        self._half_length, self._half_width = rng.uniform(1.1, 1.6), rng.uniform(0.52, 0.66)
        self.width = 2 * math.hypot(
            self._half_length * math.cos(self.heading), self._half_width * math.sin(self.heading)
        )
        self._belt, self._wheel = rng.uniform(0.55, 0.68), rng.uniform(0.19, 0.25)
        self._rng, self._contrast = rng, contrast
        self._roughness = contrast * rng.uniform(0.03, 0.3)
        self._paint = contrast * rng.uniform(0.3, 1.4) * rng.choice((-1, 1))
        self._glass = contrast * rng.normal(-0.7, 0.7)
        self._tyre = Surface(-contrast * rng.uniform(0.6, 1.8))
        self._hub = self._surface(self._tyre.shade + contrast * rng.uniform(0.3, 2.0))
        self._shadow = Surface(-contrast * rng.uniform(0, 1.2), shadow=True)
        self._faces: list[tuple[Sequence, Surface]] = []
        self._add_body()
        self._add_cabin()
        self._add_trim()

    def figure(self, times_s: np.ndarray) -> Figure:
        heading = self.heading + self._turning * np.sin(times_s)
        sketch = Sketch(len(times_s))
        length, width = self._half_length, self._half_width
        ground = [(length, width, 0), (length, -width, 0), (-length, -width, 0), (-length, width, 0)]
        sketch.quad(self._project(ground, heading), self._shadow)
        self._draw_wheels(sketch, heading, times_s, outer=False)
        corners = self._project([corner for face, _ in self._faces for corner in face], heading)
        for index, (_, surface) in enumerate(self._faces):
            sketch.quad(corners[4 * index : 4 * index + 4], surface)
        self._draw_wheels(sketch, heading, times_s, outer=True)
        return sketch.figure()

    def _project(self, points: Sequence, heading: np.ndarray) -> list[np.ndarray]:
        forward, left, up = np.array(points, float).T[..., None]
        cos, sin = np.cos(heading), np.sin(heading)
        nearness = self._distance / (self._distance + forward * sin + left * cos)
        return list((forward * cos - left * sin) * nearness + 1j * ((self._eye - up) * nearness - self._eye))

    def _surface(self, shade: float, spread: float = 0.0) -> Surface:
        return random_surface(self._rng, shade + self._contrast * self._rng.normal(0, spread), self._roughness, 25.0)

    def _add_sides(self, left_face: Sequence, surface: Surface) -> None:
        self._faces.append((left_face, surface))
        self._faces.append(([(x, -y, z) for x, y, z in reversed(left_face)], surface))

    def _add_across(self, front: Sequence, back: Sequence, surface: Surface) -> None:
        """Joins two points of the left side to their mirror images."""
        self._faces.append(([front, (front[0], -front[1], front[2]), (back[0], -back[1], back[2]), back], surface))

    def _add_body(self) -> None:
        length, width, belt = self._half_length, self._half_width, self._belt
        nose, tail = belt - self._rng.uniform(0.04, 0.18), belt - self._rng.uniform(0.0, 0.08)
        outline = [
            (length, 0.9 * width, SILL),
            (length, 0.9 * width, nose - 0.09),
            (0.9 * length, width, nose),
            (0.45 * length, width, belt),
            (-0.93 * length, width, belt),
            (-length, 0.92 * width, tail - 0.06),
            (-length, 0.92 * width, SILL),
        ]
        side = self._surface(self._paint)
        for front, back in pairwise(outline):
            self._add_across(front, back, self._surface(self._paint, 0.25))
            if front[0] > back[0]:
                self._add_sides([front, back, (*back[:2], SILL), (*front[:2], SILL)], side)

    def _add_cabin(self) -> None:
        rng, length, width = self._rng, self._half_length, self._half_width
        front, back = length * rng.uniform(0.35, 0.6), -length * rng.uniform(0.55, 0.95)
        roof_width = width * rng.uniform(0.7, 0.9)
        outline = np.array(
            [
                (front, width, self._belt),
                (front - rng.uniform(0.2, 0.55), roof_width, 0.98),
                (back + rng.uniform(0.08, 0.45), roof_width, 1.0),
                (back, width, self._belt),
            ]
        )
        first = len(self._faces)
        for start, end in pairwise(outline):
            self._add_across(start, end, self._surface(self._paint, 0.2))
        self._add_sides(list(outline), self._surface(self._paint, 0.1))
        for index in (0, 2, 3, 4):  # all but the roof
            face = np.array(self._faces[first + index][0])
            self._faces.append((list(face + 0.17 * (face.mean(0) - face)), self._surface(self._glass, 0.3)))
        middle, pillar = (front + back) / 2 - 0.1, self._surface(self._paint, 0.3)
        top, bottom = np.array((middle, roof_width, 0.97)), np.array((middle, width, self._belt))
        half = np.array((0.035, 0, 0))
        self._add_sides([top + half, top - half, bottom - half, bottom + half], pillar)

    def _add_trim(self) -> None:
        rng, length, width = self._rng, self._half_length, self._half_width
        for end in (-1, 1):
            lamp, height = self._surface(self._paint, 1.2), self._belt - rng.uniform(0.12, 0.22)
            panels = [
                (-0.9, 0.9, SILL, SILL + rng.uniform(0.05, 0.14), self._surface(self._tyre.shade, 0.5)),
                (-0.3, 0.3, height - 0.14, height - rng.uniform(0, 0.06), self._surface(self._paint, 1.0)),
                (-0.88, -0.5, height - 0.05, height + 0.05, lamp),
                (0.5, 0.88, height - 0.05, height + 0.05, lamp),
            ]
            for start, stop, low, high, surface in panels:
                corners = ((start, high), (stop, high), (stop, low), (start, low))
                self._faces.append(([(end * length, end * y * width, z) for y, z in corners], surface))
        low = rng.uniform(SILL, 0.45)
        stripe = ((0.8, low + 0.04), (-0.85, low + 0.04), (-0.85, low), (0.8, low))
        self._add_sides([(x * length, width, z) for x, z in stripe], self._surface(self._paint, 0.6))

    def _draw_wheels(self, sketch: Sketch, heading: np.ndarray, times_s: np.ndarray, outer: bool) -> None:
        """The treads lie behind the body, and the outer faces before it."""
        radius, spin = self._wheel, np.exp(1j * self.speed / self._wheel * times_s)
        for x, side in ((x * self._half_length, side) for x in (-0.6, 0.62) for side in (-1, 1)):
            y = side * (self._half_width - (0.0 if outer else 0.08))
            centre, end, top = self._project([(x, y, radius), (x - side * radius, y, radius), (x, y, 0)], heading)
            across, down = end - centre, top - centre
            if outer:
                sketch.oval(centre, (across, down), self._tyre)
                axes = (across * spin.real + down * spin.imag, down * spin.real - across * spin.imag)
                sketch.oval(centre, (0.62 * axes[0], 0.62 * axes[1]), self._hub)
            else:
                sketch.limb(centre, centre + 0.6 * down, (0.085, 0.085), self._tyre)
                sketch.oval(centre, (-across, down), self._tyre)
