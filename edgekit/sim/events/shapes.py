"""Flat textured shapes, and painting them in log brightness with soft edges. x is right and y is down."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from .textures import TEXTURE_COUNT, TEXTURE_SIDE, log_uniform, texture_bank

# A limb joins two discs. A quad is convex, and shows only while its corners run clockwise. An oval is given by its
# centre and the ends of two half-axes, and shows only while they turn clockwise.
LIMB, QUAD, OVAL = range(3)
NOBODY = -1

kernel = njit(cache=True, fastmath=True, error_model="numpy")


class Surface(NamedTuple):
    shade: float
    roughness: float = 0.0  # the texture's spread, in log brightness
    texture: int = 0
    grain: float = 1.0  # texels per unit of length
    ragged: float = 0.0  # how far the texture moves the outline, in units of length
    shadow: bool = False  # adds its shade to what is behind, and is no part of the object


def random_surface(rng: np.random.Generator, shade: float, roughness: float, grain: float) -> Surface:
    """Roughness and grain vary around the given values."""
    texture = int(rng.integers(TEXTURE_COUNT))
    return Surface(shade, roughness * log_uniform(rng, 0.3, 2.0), texture, grain * log_uniform(rng, 0.45, 2.2))


class Figure(NamedTuple):
    """Shapes from back to front."""

    points: np.ndarray  # (poses, shapes, 4) complex64
    styles: np.ndarray  # (shapes, 9): kind, two radii, and the fields of Surface

    def paint(self, image: np.ndarray, owners: np.ndarray, owner: int, pose: int, place: np.ndarray) -> tuple:
        """`place` is x, y, scale and roll. Marks the covered pixels in `owners`; returns left, top, right, bottom."""
        return _paint(image, owners, owner, self.points[pose % len(self.points)], self.styles, place, texture_bank())


class Sketch:
    """Collects shapes. A point is a complex number x + iy, or an array of them with one for each pose."""

    def __init__(self, poses: int = 1) -> None:
        self._poses = poses
        self._points: list[Sequence] = []
        self._styles: list[tuple] = []

    def limb(self, start: complex | np.ndarray, end: complex | np.ndarray, radii: tuple, surface: Surface) -> None:
        self._add(LIMB, (start, end, start, end), radii, surface)

    def line(self, start: complex, end: complex, radius: float, surface: Surface) -> None:
        self.limb(start, end, (radius, radius), surface)

    def quad(self, corners: Sequence, surface: Surface) -> None:
        self._add(QUAD, corners, (0.0, 0.0), surface)

    def rectangle(self, corner: complex, width: float, height: float, surface: Surface) -> None:
        self.quad((corner, corner + width, corner + complex(width, height), corner + 1j * height), surface)

    def oval(self, centre: complex | np.ndarray, axes: Sequence, surface: Surface) -> None:
        self._add(OVAL, (centre, centre + axes[0], centre + axes[1], centre), (0.0, 0.0), surface)

    def figure(self) -> Figure:
        if self._poses == 1 and all(np.isscalar(points[0]) for points in self._points):
            corners = np.array(self._points, np.complex64).reshape(1, -1, 4)
        else:
            corners = np.empty((self._poses, len(self._points), 4), np.complex64)
            for shape, points in enumerate(self._points):
                for corner, point in enumerate(points):
                    corners[:, shape, corner] = point
        return Figure(corners, np.array(self._styles, np.float32).reshape(-1, 9))

    def _add(self, kind: int, points: Sequence, radii: tuple, surface: Surface) -> None:
        self._points.append(points)
        self._styles.append((kind, *radii, *surface))


@njit(inline="always", fastmath=True)
def sample(texture: np.ndarray, u: float, v: float, columns: int, rows: int) -> float:
    """Bilinear, wrapping around. Both sides are powers of two."""
    left, top = np.floor(u), np.floor(v)
    across, down = u - left, v - top
    x0, x1 = np.uint32(np.int32(left) & (columns - 1)), np.uint32((np.int32(left) + 1) & (columns - 1))
    y0, y1 = np.uint32(np.int32(top) & (rows - 1)), np.uint32((np.int32(top) + 1) & (rows - 1))
    upper = texture[y0, x0] + across * (texture[y0, x1] - texture[y0, x0])
    lower = texture[y1, x0] + across * (texture[y1, x1] - texture[y1, x0])
    return upper + down * (lower - upper)


@kernel
def _paint(
    image: np.ndarray,
    owners: np.ndarray,
    owner: int,
    points: np.ndarray,
    styles: np.ndarray,
    place: np.ndarray,
    bank: np.ndarray,
) -> tuple:
    scale = place[2]
    turn = scale * complex(math.cos(place[3]), math.sin(place[3]))
    corners = np.empty(4, np.complex64)
    distances = np.empty(image.shape[1], np.float32)
    left, top, right, bottom = 1e9, 1e9, -1e9, -1e9
    for shape in range(len(styles)):
        style = styles[shape]
        for corner in range(4):
            corners[corner] = complex(place[0], place[1]) + turn * points[shape, corner]
        if style[0] != LIMB and _area(corners, style[0]) < 0.05:
            continue
        box = _bounds(corners, style[0], style[1] * scale, style[2] * scale)
        _fill(image, owners, owner, corners, style, np.float32(scale), box, bank[int(style[5])], distances)
        if not style[8]:
            left, top, right, bottom = min(left, box[0]), min(top, box[1]), max(right, box[2]), max(bottom, box[3])
    return left, top, right, bottom


@kernel
def _area(corners: np.ndarray, kind: float) -> float:
    """Proportional to the area, and negative for a shape that faces away."""
    if kind == OVAL:
        return ((corners[1] - corners[0]).conjugate() * (corners[2] - corners[0])).imag
    return ((corners[2] - corners[0]).conjugate() * (corners[3] - corners[1])).imag


@kernel
def _bounds(corners: np.ndarray, kind: float, start_radius: float, end_radius: float) -> tuple:
    a, b, c, d = corners[0], corners[1], corners[2], corners[3]
    if kind == OVAL:
        reach = complex(math.hypot((b - a).real, (c - a).real), math.hypot((b - a).imag, (c - a).imag))
        a, b, c, d = a - reach, a + reach, a, a
    elif kind == LIMB:
        start, end = complex(start_radius, start_radius), complex(end_radius, end_radius)
        a, b, c, d = a - start, a + start, b - end, b + end
    xs, ys = (a.real, b.real, c.real, d.real), (a.imag, b.imag, c.imag, d.imag)
    return min(xs), min(ys), max(xs), max(ys)


@kernel
def _fill(
    image: np.ndarray,
    owners: np.ndarray,
    owner: int,
    corners: np.ndarray,
    style: np.ndarray,
    scale: float,
    box: tuple,
    texture: np.ndarray,
    distances: np.ndarray,
) -> None:
    shade, roughness, ragged, shadow = style[3], style[4], style[7] * scale, style[8] > 0
    half, one, zero = np.float32(0.5), np.float32(1), np.float32(0)
    margin = half + np.float32(2) * ragged
    left, right = max(int(box[0] - margin), 0), min(int(box[2] + margin) + 1, image.shape[1])
    if left >= right:
        return
    # The texture is fixed to the first side, so that it moves and turns with the shape.
    side = corners[1] - corners[0]
    to_texels = np.complex64((side.conjugate() + 1e-3) / abs(side + 1e-3) * min(style[6] / scale, 1.0))
    row = distances[: right - left]
    for y in range(max(int(box[1] - margin), 0), min(int(box[3] + margin) + 1, image.shape[0])):
        start = np.complex64(complex(left + 0.5, y + 0.5))
        if style[0] == LIMB:
            _limb_distances(row, start - corners[0], side, style[1] * scale, style[2] * scale)
        elif style[0] == QUAD:
            _quad_distances(row, start, corners)
        else:
            _oval_distances(row, start - corners[0], side, corners[2] - corners[0])
        texel = (start - corners[0]) * to_texels
        pixels, marks = image[y, left:right], owners[y, left:right]
        for x in range(len(row)):
            if row[x] >= margin:
                continue
            value = zero
            if roughness > 0:
                u, v = texel.real + np.float32(x) * to_texels.real, texel.imag + np.float32(x) * to_texels.imag
                value = sample(texture, u, v, TEXTURE_SIDE, TEXTURE_SIDE)
            cover = min(max(half - row[x] + ragged * min(value, np.float32(2)), zero), one)
            if shadow:
                pixels[x] += cover * shade
            else:
                pixels[x] += cover * (shade + roughness * value - pixels[x])
                marks[x] = owner if cover > half else marks[x]


# Each of these gives the signed distances from a row of pixels to the outline, exact enough near it.


@njit(inline="always", fastmath=True, error_model="numpy")
def _limb_distances(row: np.ndarray, start: complex, axis: complex, start_radius: float, end_radius: float) -> None:
    inverse = np.float32(1 / (axis.real**2 + axis.imag**2 + 1e-6))
    for x in range(len(row)):
        right = start.real + np.float32(x)
        along = min(max((right * axis.real + start.imag * axis.imag) * inverse, np.float32(0)), np.float32(1))
        dx, dy = right - along * axis.real, start.imag - along * axis.imag
        row[x] = np.sqrt(dx * dx + dy * dy) - start_radius - along * (end_radius - start_radius)


@njit(inline="always", fastmath=True, error_model="numpy")
def _quad_distances(row: np.ndarray, start: complex, corners: np.ndarray) -> None:
    row[:] = -1e9
    for corner in range(4):
        side, offset = corners[(corner + 1) % 4] - corners[corner], start - corners[corner]
        length = math.sqrt(side.real**2 + side.imag**2) + 1e-6
        # A little too large, so that nothing shows through the seam between two quads.
        first = np.float32((offset.real * side.imag - offset.imag * side.real) / length - 0.3)
        slope = np.float32(side.imag / length)
        for x in range(len(row)):
            row[x] = max(row[x], first + slope * np.float32(x))


@njit(inline="always", fastmath=True, error_model="numpy")
def _oval_distances(row: np.ndarray, start: complex, a: complex, b: complex) -> None:
    area = a.real * b.imag - a.imag * b.real
    for x in range(len(row)):
        right = start.real + np.float32(x)
        u, v = right * b.imag - start.imag * b.real, start.imag * a.real - right * a.imag
        radius = np.sqrt(u * u + v * v) + np.float32(1e-3)
        dx, dy = u * b.imag - v * a.imag, v * a.real - u * b.real
        row[x] = (radius - area) * radius / (np.sqrt(dx * dx + dy * dy) + np.float32(1e-6))
