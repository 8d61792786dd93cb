"""What the heads should say about a crop."""

from dataclasses import dataclass

import numpy as np

from .samples import CERTAINTY, CLASS, IGNORED, SIZE, YAW, Crop, count_points

MIN_POINTS = 3  # an object with fewer is ignored, and one with none is background
PLENTY_PER_M2 = 45  # points on an object's side
LEAST_CERTAINTY = 0.6
_NEIGHBOURS = np.array([(column, row) for row in (-1, 0, 1) for column in (-1, 0, 1)])


@dataclass(frozen=True)
class Targets:
    heat: np.ndarray  # (classes, rows, columns): the wanted score
    heat_weight: np.ndarray
    cells: np.ndarray  # (K,) row * columns + column, where boxes are regressed
    offsets: np.ndarray  # (K, 2) from the cell's corner to the object's centre, in cells
    objects: np.ndarray  # (K, 11)
    weights: np.ndarray  # (K,) sum to one for each object


def make_targets(crop: Crop, classes: int, side: int, cell_m: float) -> Targets:
    """For a heat map of `side` x `side` cells. The crop's classes count from 0 to `classes`."""
    heat, weight = np.zeros((classes, side, side), np.float32), np.ones((classes, side, side), np.float32)
    centers = (np.arange(side) + 0.5) * cell_m
    xs, ys = crop.corner_m[0] + centers, crop.corner_m[1] + centers
    if crop.covers:
        positions = np.stack(np.broadcast_arrays(xs, ys[:, None], crop.ground_z_m + 0.9), axis=-1)
        weight *= crop.covers(positions.reshape(-1, 3)).reshape(side, side)

    counts, newest = count_points(crop.cloud, crop.objects)
    objects, counts, newest = crop.objects[counts > 0], counts[counts > 0], newest[counts > 0]
    # A box drawn round a few points is less exact, so it should rank below one that the newest scan shows well.
    plenty = PLENTY_PER_M2 * objects[:, SIZE][:, 0] * objects[:, SIZE][:, 2]
    objects[:, CERTAINTY] *= np.interp(np.log1p(newest) / np.log1p(plenty), (0, 1), (LEAST_CERTAINTY, 1))
    dx, dy = xs - objects[:, 0, None, None], ys[:, None] - objects[:, 1, None, None]
    cos, sin = np.cos(objects[:, YAW, None, None]), np.sin(objects[:, YAW, None, None])
    sigma_m = 0.4 * cell_m + 0.15 * objects[:, SIZE, None, None]
    spread = ((cos * dx + sin * dy) / sigma_m[:, 0]) ** 2 + ((cos * dy - sin * dx) / sigma_m[:, 1]) ** 2
    nearness = np.exp(-spread / 2)

    at = (objects[:, :2] - crop.corner_m) / cell_m
    wanted = (counts >= MIN_POINTS) & (objects[:, CLASS] != IGNORED) & ((at >= 0) & (at < side)).all(axis=1)
    for near, label, found in zip(nearness, objects[:, CLASS].astype(int), wanted, strict=True):
        weight[slice(None) if label == IGNORED else label] *= (1 - near) ** 4 if found else near < 0.1
    # Every cell close to the centre counts as right, so a score does not depend on where the cell borders fall.
    for near, row in zip(nearness[wanted], objects[wanted], strict=True):
        core = near >= 0.8 * near.max()
        heat[int(row[CLASS]), core] = row[CERTAINTY]
        weight[int(row[CLASS]), core] = 1 / core.sum()

    # The cells around a centre learn the same box, so that suppression removes them.
    cells = np.clip(at[wanted, None].astype(int) + _NEIGHBOURS, 0, side - 1)
    shares = nearness[np.flatnonzero(wanted)[:, None], cells[..., 1], cells[..., 0]] + 0.03
    return Targets(
        heat,
        weight,
        cells=(cells[..., 1] * side + cells[..., 0]).ravel(),
        offsets=(at[wanted, None] - cells).reshape(-1, 2),
        objects=np.repeat(objects[wanted], len(_NEIGHBOURS), axis=0),
        weights=(shares / shares.sum(axis=1, keepdims=True)).ravel(),
    )
