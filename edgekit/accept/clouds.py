"""How near two point clouds are: Chamfer distance, and Jensen-Shannon distances as RapidLiDAR's evaluation has them."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import jensenshannon

from edgekit_runtime.completion_stages import draw_queries, sample_points

REACH_M, HEIGHTS_M = 50.0, (-3.5, 2.5)
HISTOGRAM_CELLS = 200  # along each axis, from -REACH_M to REACH_M
MAX_JSD = math.sqrt(math.log(2))
JITTERED_INPUTS, JITTERED_POINTS, JITTER_M = 18_000, 180_000, 0.1  # as the published model starts


class Scores(NamedTuple):
    chamfer_m: float
    jsd_3d: float
    jsd_bev: float


def score_clouds(clouds: Mapping[str, np.ndarray], truth: np.ndarray) -> dict[str, Scores]:
    """Faster than the single scores, because it prepares the truth once."""
    tree, cells = point_tree(truth), _cells(truth)
    columns, scores = _columns(cells), {}
    for name, cloud in clouds.items():
        own = _cells(cloud)
        scores[name] = Scores(_chamfer_m(point_tree(cloud), tree), _jsd(own, cells), _jsd(_columns(own), columns))
    return scores


def trivial_answers(scan: np.ndarray) -> dict[str, np.ndarray]:
    """What completion must beat: the scan itself, and the scan thinned evenly, repeated and jittered."""
    sampled = sample_points(scan, "voxel", JITTERED_INPUTS)
    seeds, noise = draw_queries(0, JITTERED_INPUTS, JITTERED_POINTS)
    return {"raw_scan": scan, "jittered_scan": scored_part(sampled[seeds] + JITTER_M * noise) if len(sampled) else scan}


def scored_part(points: np.ndarray) -> np.ndarray:
    """The x, y and z of the points within REACH_M of the origin and within HEIGHTS_M."""
    xyz = points[:, :3]
    near = np.einsum("ij,ij->i", xyz, xyz, dtype=np.float64) < REACH_M**2
    return xyz[near & (xyz[:, 2] >= HEIGHTS_M[0]) & (xyz[:, 2] <= HEIGHTS_M[1])]


def point_tree(points: np.ndarray) -> KDTree:
    """Midpoint splits build twice as fast as balanced ones, and search scans faster too."""
    return KDTree(points, leafsize=32, balanced_tree=False, compact_nodes=False)


def chamfer_m(a: np.ndarray, b: np.ndarray) -> float:
    """The mean of both directions' mean distances, not squared. Infinite if a cloud is empty."""
    return _chamfer_m(point_tree(a), point_tree(b))


def _chamfer_m(a: KDTree, b: KDTree) -> float:
    if not (a.n and b.n):
        return math.inf
    # In a tree's own order, each search finds the nodes of the last one in the cache.
    gaps_m = (to.query(start.data[start.indices], workers=-1)[0] for start, to in ((a, b), (b, a)))
    return sum(float(gaps.mean()) for gaps in gaps_m) / 2


def jsd_3d(a: np.ndarray, b: np.ndarray) -> float:
    """Between the counts of points in 0.5 m cells."""
    return _jsd(_cells(a), _cells(b))


def jsd_bev(a: np.ndarray, b: np.ndarray) -> float:
    """Between the counts of occupied cells in each column."""
    return _jsd(_columns(_cells(a)), _columns(_cells(b)))


def _columns(cells: np.ndarray) -> np.ndarray:
    return np.unique(cells) // HISTOGRAM_CELLS


def _cells(points: np.ndarray) -> np.ndarray:
    """The histogram's cell for each point inside it, with z counting fastest."""
    inside = points[(np.abs(points) <= REACH_M).all(axis=1)].astype(np.float64)
    cells = np.minimum((inside + REACH_M) * (HISTOGRAM_CELLS / 2 / REACH_M), HISTOGRAM_CELLS - 1).astype(np.int32)
    return (cells[:, 0] * HISTOGRAM_CELLS + cells[:, 1]) * HISTOGRAM_CELLS + cells[:, 2]


def _jsd(a: np.ndarray, b: np.ndarray) -> float:
    """Between two lists of bins. Bins that neither has add nothing, so they are left out."""
    if not (len(a) and len(b)):
        return MAX_JSD
    used = np.union1d(a, b)
    counts = [np.diff(np.searchsorted(np.sort(bins), used, "right"), prepend=0) for bins in (a, b)]
    return float(np.nan_to_num(jensenshannon(*counts)))  # rounding can put a zero just under the root
