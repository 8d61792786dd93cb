import numpy as np
import pytest

from edgekit.sim import raycast
from edgekit.sim.scanner import rotation
from edgekit.sim.terrain import Terrain
from edgekit.sim.things import AXES, BALL, BARREL, COLUMN, QUADRIC, SQUARE, TAPER, Dice, Surface, Thing

COLUMNS = 181
BEAMS = np.array([np.tan(np.radians(np.linspace(-25, 10, 13))), np.linspace(0.1, 0.2, 13)], np.float32)
AZIMUTHS = np.arange(COLUMNS + raycast.LANES) * 2 * np.pi / COLUMNS - np.pi
DIRECTIONS = np.array([np.cos(AZIMUTHS), np.sin(AZIMUTHS)], np.float32)


def empty_image():
    return np.full((BEAMS.shape[1], len(AZIMUTHS)), raycast.FAR_M, np.float32)


def positions(t):
    """(beams, columns, steps, 3) for distances t that broadcast to (beams, columns, steps)."""
    cos, sin = DIRECTIONS[:, None, :COLUMNS, None]
    slope, lift = BEAMS[:, :, None, None]
    return np.stack(np.broadcast_arrays(t * cos, t * sin, lift + t * slope), axis=-1)


def inside(part, xyz):
    x, y, z = np.moveaxis((xyz - part[:3]) @ np.linalg.inv(part[AXES : AXES + 9].reshape(3, 3)), -1, 0)
    a, b, c, z0 = part[QUADRIC : QUADRIC + 4]
    front, back, side = (taper * (z + 1) / 2 for taper in part[TAPER : TAPER + 3])
    in_cube = (abs(z) <= 1) & (x <= 1 - front) & (-x <= 1 - back) & (abs(y) <= 1 - side)
    return in_cube & (a * x**2 + b * y**2 + c * (z - z0) ** 2 <= 1)


def test_parts_are_hit_where_small_steps_along_each_ray_first_enter_them():
    thing, solid = Thing((1, 1, 1)), Surface()
    thing.block((3, 6), (-1, 1), (-1.5, 0.5), solid, SQUARE, (0.8, 0.3, 0.2))
    thing.block((-6, -4), (-2, 2), (-1.5, 1), solid, BARREL)  # across the seam of the columns
    thing.block((-7, 7), (-7, 7), (-2.5, -2), solid)  # under the sensor
    thing.lump((1, 4, 0), (1, 0.5, 1.5), solid, BALL)
    thing.limb((1, -3, 1), (0, -4, -2), (0.4, 0.3), solid, COLUMN)
    parts, inverses = np.array(thing.parts, np.float32), np.empty((5, 3, 3), np.float32)
    frame = np.c_[rotation(0.05, -0.1, 0.1), (0.2, 0.1, 0)]
    raycast.place_parts(parts, np.zeros(5, int), frame[None], inverses)
    distance = empty_image()
    hit = np.full(distance.shape, raycast.GROUND, np.int32)
    noise = np.ones((4, distance.size + 2 * raycast.SPARE_NOISE), np.float32)
    raycast.cast_parts(parts, inverses, BEAMS, DIRECTIONS, noise, distance, hit)

    steps = np.arange(0, 11, 0.02)
    filled = np.any([inside(part, positions(steps)) for part in parts], axis=0)
    expected = np.where(filled.any(axis=2), steps[filled.argmax(axis=2)], raycast.FAR_M)
    assert np.mean(abs(distance[:, :COLUMNS] - expected) > 0.021) < 0.003  # steps can jump a grazed edge
    assert set(hit[:, :COLUMNS].flat) == {raycast.GROUND, 0, 1, 2, 3, 4}


@pytest.mark.parametrize("rpy", [(0, 0, 0.3), (np.pi, 0.2, 0), (0, 0.6, 0)])
def test_ground_returns_lie_on_the_terrain(rpy):
    terrain = Terrain(Dice(3), 160, (-4, 5), (-6, 8))
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation(*rpy), (1, 0, terrain.height(np.ones(1), np.zeros(1))[0] + 1.8)
    distance = empty_image()
    raycast.cast_ground(terrain.heights, pose, BEAMS, DIRECTIONS, distance)
    t = distance[:, :COLUMNS]
    x, y, z = (positions(t[..., None])[:, :, 0][t < raycast.FAR_M] @ pose[:3, :3].T + pose[:3, 3]).T
    assert len(z) > 300
    assert np.percentile(abs(z - terrain.height(x, y)), 99) < 0.05
