"""Boxes for what was painted."""

import numpy as np

from .sensor import COORDINATE_MASK, X_SHIFT, Y_SHIFT
from .shapes import NOBODY, kernel

MIN_SEEN_SHARE = 0.6  # of the pixels that an object would cover with nothing before it
MIN_INSIDE_SHARE = 0.45  # of its box
# An object that stands still before a still camera, or is as bright as what is behind it, cannot be seen. It needs
# this many events in the last RECENT_STEPS, noise aside, for each pixel of the square root of its box's area.
MIN_EVENTS_PER_PIXEL = 3.0
RECENT_STEPS = 4


def label(
    bounds: np.ndarray, seen_share: np.ndarray, recent_events: np.ndarray, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """From left, top, right, bottom to the `boxes` and `ignored` of a clip."""
    cut = np.clip(bounds, 0, size * 2)
    sides = cut[..., 2:] - cut[..., :2]
    present = (sides >= 1).all(-1)
    inside_share = sides.prod(-1) / (bounds[..., 2:] - bounds[..., :2]).prod(-1)
    boxes = np.where(present[..., None], np.concatenate([cut[..., :2], sides], -1), np.nan).astype(np.float32)
    faint = recent_events < MIN_EVENTS_PER_PIXEL * np.sqrt(sides.prod(-1))
    return boxes, present & (faint | (seen_share < MIN_SEEN_SHARE) | (inside_share < MIN_INSIDE_SHARE))


@kernel
def count_pixels(owners: np.ndarray, owner: int, bounds: np.ndarray) -> int:
    count = 0
    for y in range(max(int(bounds[1]), 0), min(int(bounds[3]) + 1, owners.shape[0])):
        row = owners[y, max(int(bounds[0]), 0) : max(int(bounds[2]) + 1, 0)]
        for x in range(len(row)):
            count += row[x] == owner
    return count


@kernel
def count_events(packed: np.ndarray, owners: np.ndarray, earlier_owners: np.ndarray, counts: np.ndarray) -> None:
    """An event belongs to what covers its pixel, or else to what has just left it."""
    for bits in packed:
        y, x = bits >> Y_SHIFT & COORDINATE_MASK, bits >> X_SHIFT & COORDINATE_MASK
        owner = owners[y, x] if owners[y, x] != NOBODY else earlier_owners[y, x]
        if owner != NOBODY:
            counts[owner] += 1
