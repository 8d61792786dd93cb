"""What a scene is made of: things, each a list of convex parts.

A part is the cube [-1, 1]^3, narrowed towards its top, cut by an ellipsoid and mapped into its thing's frame
(x forward, z = 0 on the ground). That one shape gives boxes, wedges, cylinders, balls and rounded car panels.
"""

import math
import random
from dataclasses import dataclass, field
from typing import NamedTuple

Vector = tuple[float, float, float]
Span = tuple[float, float]
Quadric = tuple[float, float, float, float]  # a, b, c, z0 of a x^2 + b y^2 + c (z - z0)^2 <= 1

# Columns of a part's row.
CENTER, AXES, QUADRIC, TAPER, ALBEDO, GLOSS, POROSITY, DEPTH, SWING = 0, 3, 12, 16, 19, 20, 21, 22, 23

SQUARE: Quadric = (1e-3, 1e-3, 1e-3, 0.0)
COLUMN: Quadric = (1.0, 1.0, 1e-3, 0.0)
WHEEL: Quadric = (1.0, 1e-3, 1.0, 0.0)
BALL: Quadric = (1.0, 1.0, 1.0, 0.0)
DOME: Quadric = (1.0, 1.0, 0.25, -1.0)
BARREL: Quadric = (0.9, 0.9, 0.45, 0.0)


class Surface(NamedTuple):
    albedo: float = 0.3
    gloss: float = 0.0  # 1 sends nothing back at a slant
    porosity: float = 0.0  # share of the rays that pass through
    depth_m: float = 0.0  # mean free path inside: foliage, spokes, uneven panels


class Dice(random.Random):
    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def scale(self, low: float, high: float) -> float:
        """Uniform in the logarithm."""
        return low * (high / low) ** self.random()

    def sign(self) -> int:
        return 1 if self.chance(0.5) else -1

    def angle(self) -> float:
        return self.uniform(-math.pi, math.pi)


@dataclass
class Thing:
    size: Vector
    label: str = ""  # empty for scenery
    on_wheels: bool = False  # leans with the ground
    stride_hz: float = 0.0
    parts: list[tuple[float, ...]] = field(default_factory=list)

    def block(
        self, x: Span, y: Span, z: Span, surface: Surface, shape: Quadric = SQUARE, inset_m: Vector = (0.0, 0.0, 0.0)
    ) -> None:
        """An upright part. Its top is set back by `inset_m` at the front, the back and each side."""
        dx, dy, dz = (x[1] - x[0]) / 2, (y[1] - y[0]) / 2, (z[1] - z[0]) / 2
        axes = (dx, 0.0, 0.0, 0.0, dy, 0.0, 0.0, 0.0, dz)
        taper = (inset_m[0] / dx, inset_m[1] / dx, inset_m[2] / dy)
        self.parts.append((x[0] + dx, y[0] + dy, z[0] + dz, *axes, *shape, *taper, *surface, 0.0))

    def lump(self, center: Vector, half: Vector, surface: Surface, shape: Quadric = BALL) -> None:
        axes = (half[0], 0.0, 0.0, 0.0, half[1], 0.0, 0.0, 0.0, half[2])
        self.parts.append((*center, *axes, *shape, 0.0, 0.0, 0.0, *surface, 0.0))

    def limb(
        self, top: Vector, foot: Vector, radii: Span, surface: Surface, shape: Quadric = COLUMN, swing_m: float = 0.0
    ) -> None:
        """A slanted rod with level ends. Its foot swings along x by `swing_m` at the thing's stride rate."""
        dx, dy, dz = (top[0] - foot[0]) / 2, (top[1] - foot[1]) / 2, (top[2] - foot[2]) / 2
        axes = (radii[0], 0.0, 0.0, 0.0, radii[1], 0.0, dx, dy, dz)
        self.parts.append((foot[0] + dx, foot[1] + dy, foot[2] + dz, *axes, *shape, 0.0, 0.0, 0.0, *surface, swing_m))


def around(width: float, middle: float = 0.0) -> Span:
    return middle - width / 2, middle + width / 2
