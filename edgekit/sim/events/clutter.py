"""Things that are neither people nor cars. Each is drawn standing on `foot`, about `size` tall."""

import cmath
from collections.abc import Callable

import numpy as np

from .shapes import Figure, Sketch, Surface, random_surface
from .textures import log_uniform

Surfaces = Callable[[], Surface]


def _pole(sketch: Sketch, rng: np.random.Generator, foot: complex, size: float, surfaces: Surfaces) -> None:
    top, surface = foot + size * complex(rng.normal(0, 0.04), -rng.uniform(0.8, 2.0)), surfaces()
    sketch.line(foot, top, size * log_uniform(rng, 0.006, 0.08), surface)
    width, kind = size * rng.uniform(0.06, 0.2), rng.integers(4)
    if kind == 0:
        sketch.oval(top, (width, 1j * width), surfaces())
    elif kind == 1:
        sketch.rectangle(top - width, 2 * width, size * rng.uniform(0.1, 0.4), surfaces())
    elif kind == 2:
        sketch.line(top, top + size * complex(rng.normal(0, 0.3), -0.05), 0.01 * size, surface)


def _tree(sketch: Sketch, rng: np.random.Generator, foot: complex, size: float, surfaces: Surfaces) -> None:
    bark, tips = surfaces(), [(foot, -1j * size * rng.uniform(0.4, 0.9), size * log_uniform(rng, 0.015, 0.1))]
    for index in range(rng.integers(3, 14)):
        start, growth, radius = tips[index]
        sketch.limb(start, start + growth, (radius, 0.7 * radius), bark)
        tips += [(start + growth, growth * cmath.rect(0.65, rng.normal(0, 0.6)), 0.55 * radius) for _ in range(2)]
    if rng.random() < 0.6:
        _bush(sketch, rng, tips[1][0], size * rng.uniform(0.5, 1.0), surfaces)


def _bush(sketch: Sketch, rng: np.random.Generator, foot: complex, size: float, surfaces: Surfaces) -> None:
    leaves = surfaces()
    leaves = leaves._replace(roughness=2 * leaves.roughness + 0.02, ragged=size * rng.uniform(0.01, 0.06))
    height = size * rng.uniform(0.2, 0.45)
    sketch.oval(foot - 1j * height, (size * rng.uniform(0.12, 0.5), 1j * height), leaves)


def _fence(sketch: Sketch, rng: np.random.Generator, foot: complex, size: float, surfaces: Surfaces) -> None:
    surface, count = surfaces(), rng.integers(2, 16)
    step, rise = (
        size * log_uniform(rng, 0.04, 0.3) * complex(1, rng.normal(0, 0.15)),
        -1j * size * rng.uniform(0.2, 0.8),
    )
    radius, foot = abs(step) * rng.uniform(0.04, 0.2), foot - step * count / 2
    for index in range(count):
        sketch.line(foot + index * step, foot + index * step + rise, radius, surface)
    for share in rng.uniform(0.2, 1.0, rng.integers(3)):
        sketch.line(foot + share * rise, foot + share * rise + (count - 1) * step, radius, surface)


def _facade(sketch: Sketch, rng: np.random.Generator, foot: complex, size: float, surfaces: Surfaces) -> None:
    """A wall with windows, a door or a shelf, seen at a slant."""
    across, down = size * log_uniform(rng, 0.3, 1.6) * complex(1, rng.normal(0, 0.15)), 1j * size
    corner = foot - down - across / 2
    sketch.quad((corner, corner + across, corner + across + down, corner + down), surfaces())
    (columns, rows), (width, height), pane = rng.integers(1, 5, 2), rng.uniform(0.4, 0.9, 2), surfaces()
    across, down = across / columns, down / rows
    for cell in range(columns * rows):
        start = corner + (cell % columns + (1 - width) / 2) * across + (cell // columns + (1 - height) / 2) * down
        ends = (start, start + width * across, start + width * across + height * down, start + height * down)
        sketch.quad(ends, pane if rng.random() < 0.7 else surfaces())


def _furniture(sketch: Sketch, rng: np.random.Generator, foot: complex, size: float, surfaces: Surfaces) -> None:
    surface, width, height = surfaces(), size * rng.uniform(0.25, 1.0), size * rng.uniform(0.25, 0.55)
    radius = size * rng.uniform(0.008, 0.03)
    for x in (-0.5, -0.3, 0.35, 0.5):
        sketch.line(foot + x * width * 1.1, foot + x * width - 1j * height, radius, surface)
    sketch.rectangle(foot - width / 2 - 1j * height, width, height * rng.uniform(0.08, 0.6), surface)
    back = size * rng.uniform(0.1, 0.45)
    sketch.rectangle(foot - width / 2 - 1j * (height + back), width * rng.uniform(0.1, 1.0), back, surfaces())


def _heap(sketch: Sketch, rng: np.random.Generator, foot: complex, size: float, surfaces: Surfaces) -> None:
    for _ in range(rng.integers(1, 7)):
        centre = foot + size * complex(rng.normal(0, 0.2), -rng.uniform(0.1, 0.7))
        width, height = size * rng.uniform(0.04, 0.35, 2)
        kind, turn = rng.integers(3), cmath.rect(1, rng.uniform(0, 6.3))
        if kind == 0:
            sketch.rectangle(centre - complex(width, height), 2 * width, 2 * height, surfaces())
        elif kind == 1:
            sketch.oval(centre, (width * turn, 1j * height * turn), surfaces())
        else:
            sketch.line(centre - height * turn, centre + height * turn, 0.3 * width, surfaces())


def _wire(sketch: Sketch, rng: np.random.Generator, foot: complex, size: float, surfaces: Surfaces) -> None:
    """A cable, a crack or a twig."""
    surface, start, radius = surfaces(), foot - 0.5j * size, size * log_uniform(rng, 0.003, 0.02)
    step, bend = cmath.rect(size * rng.uniform(0.08, 0.3), rng.uniform(0, 6.3)), log_uniform(rng, 0.05, 0.9)
    for _ in range(rng.integers(3, 10)):
        sketch.line(start, start + step, radius, surface)
        start, step = start + step, step * cmath.rect(1, rng.normal(0, bend))


KINDS = (_pole, _tree, _bush, _fence, _facade, _furniture, _heap, _wire)


class Prop:
    """A piece of clutter, one unit tall, that moves against the backdrop as people and cars do."""

    width = 0.5

    def __init__(self, rng: np.random.Generator, contrast: float) -> None:
        self.heading = rng.uniform(0, 6.3)
        self.speed = rng.uniform(0.1, 0.8) if rng.random() < 0.2 else 0.0
        sketch = Sketch()
        draw = KINDS[rng.integers(len(KINDS))]
        draw(sketch, rng, 0j, 1.0, lambda: random_surface(rng, contrast * rng.normal(), 0.15 * contrast, 70.0))
        self._figure = sketch.figure()

    def figure(self, times_s: np.ndarray) -> Figure:
        return self._figure
