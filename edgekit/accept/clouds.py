"""How near two point clouds are: Chamfer distance, and Jensen-Shannon distances as RapidLiDAR's evaluation has them."""

import math

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import jensenshannon

REACH_M, HEIGHTS_M = 50.0, (-3.5, 2.5)
HISTOGRAM_CELLS = 200  # along each axis, from -REACH_M to REACH_M
MAX_JSD = math.sqrt(math.log(2))


def scored_part(points: np.ndarray) -> np.ndarray:
    """The x, y and z of the points within REACH_M of the origin and within HEIGHTS_M."""
    xyz = points[:, :3]
    near = np.einsum("ij,ij->i", xyz, xyz, dtype=np.float64) < REACH_M**2
    return xyz[near & (xyz[:, 2] >= HEIGHTS_M[0]) & (xyz[:, 2] <= HEIGHTS_M[1])]


def point_tree(points: np.ndarray) -> KDTree:
    """Midpoint splits build twice as fast as balanced ones, and search scans faster too."""
    return KDTree(points, leafsize=32, balanced_tree=False, compact_nodes=False)


def mean_gap_m(points: np.ndarray, others: KDTree) -> float:
    """From each point to the nearest of the others."""
    return float(others.query(points)[0].mean()) if len(points) and others.n else math.inf


def chamfer_m(a: np.ndarray, b: np.ndarray) -> float:
    """The mean of both directions' mean distances, not squared. Infinite if a cloud is empty."""
    return (mean_gap_m(a, point_tree(b)) + mean_gap_m(b, point_tree(a))) / 2


def jsd_3d(a: np.ndarray, b: np.ndarray) -> float:
    """Between the counts of points in 0.5 m cells."""
    return _jsd(_cells(a), _cells(b))


def jsd_bev(a: np.ndarray, b: np.ndarray) -> float:
    """Between the counts of occupied cells in each column."""
    return _jsd(np.unique(_cells(a)) // HISTOGRAM_CELLS, np.unique(_cells(b)) // HISTOGRAM_CELLS)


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
