"""The far part of a scene: one painting that the camera pans, rolls and zooms over."""

import math

import numpy as np

from .clutter import KINDS
from .shapes import NOBODY, Sketch, Surface, kernel, random_surface, sample
from .textures import log_uniform

SIDE = 512  # of the painting, which wraps around; the horizon crosses its middle


def paint_backdrop(rng: np.random.Generator, contrast: float, clutter: float) -> np.ndarray:
    """`clutter` is the mean number of things in the painting."""
    roughness = contrast * log_uniform(rng, 0.02, 0.3)

    def surfaces() -> Surface:
        return random_surface(rng, contrast * rng.normal(0, 0.7), roughness, 0.45)

    sketch = Sketch()
    sky = random_surface(rng, contrast * rng.uniform(-0.3, 1.5), 0.4 * roughness, 0.25)
    sketch.rectangle(0j, SIDE, SIDE, sky)
    for _ in range(rng.integers(4)):  # hills, hedges and walls
        centre, width = complex(rng.uniform(0, SIDE), SIDE / 2), rng.uniform(60, 250)
        if rng.random() < 0.5:
            sketch.oval(centre, (width, 1j * rng.uniform(15, 150)), surfaces()._replace(ragged=rng.uniform(0, 8)))
        else:
            sketch.rectangle(centre - complex(width, rng.uniform(30, 250)), width, SIDE / 2, surfaces())
    ground = random_surface(rng, contrast * rng.normal(0, 0.4), contrast * log_uniform(rng, 0.03, 0.55), 0.7)
    ground_y = SIDE / 2 + rng.uniform(0, 60)
    sketch.rectangle(1j * ground_y, SIDE, SIDE - ground_y, ground)
    for _ in range(rng.poisson(clutter / 12)):  # distant shores, hedges and leaves: much fine detail in one patch
        centre = complex(rng.uniform(0, SIDE), ground_y - abs(rng.normal(0, 50)))
        detail = random_surface(rng, contrast * rng.normal(0, 0.5), 0.3 * contrast, 0.8)._replace(ragged=3.0)
        sketch.oval(centre, (log_uniform(rng, 20, 160) * np.exp(0.15j * rng.normal()), 1j * rng.uniform(6, 35)), detail)
    vanishing = complex(rng.uniform(0, SIDE), SIDE / 2)
    for _ in range(rng.integers(7)):  # kerbs, markings, and the edges of a room
        ray = np.exp(1j * rng.uniform(0, math.tau))
        start, radius = rng.uniform(10, 120), log_uniform(rng, 0.4, 3.0)
        sketch.limb(vanishing + start * ray, vanishing + (start + 200) * ray, (radius, 2 * radius), surfaces())
    shares = rng.dirichlet(np.full(len(KINDS), 0.8))
    for kind in rng.choice(len(KINDS), rng.poisson(clutter), p=shares):
        foot = complex(rng.uniform(0, SIDE), ground_y + rng.normal(10, 60))
        KINDS[kind](sketch, rng, foot, log_uniform(rng, 18, 220), surfaces)
    painting, owners = np.zeros((SIDE, SIDE), np.float32), np.empty((SIDE, SIDE), np.int8)
    sketch.figure().paint(painting, owners, NOBODY, 0, np.array([0.0, 0.0, 1.0, 0.0]))
    return painting


@kernel
def show_backdrop(image: np.ndarray, painting: np.ndarray, place: np.ndarray) -> None:
    """`place` is where the middle of the painting lies in the image, its scale and its roll."""
    step = np.complex64(complex(math.cos(place[3]), -math.sin(place[3])) / place[2])
    for y in range(image.shape[0]):
        start = np.complex64(complex(-place[0], y - place[1]) * step + complex(SIDE / 2, SIDE / 2))
        row = image[y]
        for x in range(len(row)):
            u, v = start.real + np.float32(x) * step.real, start.imag + np.float32(x) * step.imag
            row[x] = sample(painting, u, v, SIDE, SIDE)
