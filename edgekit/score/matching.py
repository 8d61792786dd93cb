"""Greedy matching at many thresholds in one pass, and means of what the matches measure."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np


def match_greedily(firsts: np.ndarray, seconds: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Goes through pairs of indices in the given order, and takes each whose two members are still free.

    `allowed` is (pairs, up to 63 thresholds), and each column is a matching of its own. Gives which pairs were taken.
    """
    bits = 1 << np.arange(allowed.shape[1], dtype=np.int64)
    first_used, second_used = defaultdict[int, int](int), defaultdict[int, int](int)
    taken = []
    for first, second, mask in zip(firsts.tolist(), seconds.tolist(), (allowed @ bits).tolist(), strict=True):
        mask &= ~(first_used[first] | second_used[second])
        first_used[first] |= mask
        second_used[second] |= mask
        taken.append(mask)
    return (np.array(taken, np.int64)[:, None] & bits) != 0


def mean_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None
