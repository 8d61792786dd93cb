"""Exact nearest neighbours in a street scene, from points sorted into upright columns.

Each step of training indexes a new cloud, and building a k-d tree for it would be too slow.
"""

import numpy as np
from numba import njit

COLUMN_M = 0.4
MAX_SIDE = 2048


class Columns:
    def __init__(self, points: np.ndarray) -> None:
        """`points` is (N, 3), finite and not empty."""
        points = np.ascontiguousarray(points, np.float32)
        low, high = (np.array([end(points[:, axis]) for axis in range(2)], float) for end in (np.min, np.max))
        self._corner_m, self._side_m = low, max(COLUMN_M, (high - low).max() / MAX_SIDE)
        self._shape = ((high - low) / self._side_m).astype(np.int64) + 1
        self.points, self._rows, self._starts = _sort(points, self._corner_m, self._side_m, self._shape)

    def nearest(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each query the nearest point, and its row in what was given."""
        queries = np.ascontiguousarray(queries, np.float32)
        places = _search(self.points, self._starts, self._corner_m, self._side_m, self._shape, queries)
        return self.points[places], self._rows[places]


@njit(inline="always")
def _cell(offset_m: float, side_m: float, count: int) -> int:
    return min(max(int(offset_m / side_m), 0), count - 1)


@njit(cache=True)
def _sort(
    points: np.ndarray, corner_m: np.ndarray, side_m: float, shape: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    cells, ends = np.empty(len(points), np.int32), np.zeros(shape[0] * shape[1] + 1, np.int32)
    for row in range(len(points)):
        i = _cell(points[row, 0] - corner_m[0], side_m, shape[0])
        cells[row] = i * shape[1] + _cell(points[row, 1] - corner_m[1], side_m, shape[1])
        ends[cells[row]] += 1
    for cell in range(1, len(ends)):
        ends[cell] += ends[cell - 1]
    ordered, rows = np.empty_like(points), np.empty(len(points), np.int32)
    for row in range(len(points)):  # filling each column from its end leaves `ends` at the starts
        ends[cells[row]] -= 1
        place = ends[cells[row]]
        rows[place] = row
        for axis in range(3):
            ordered[place, axis] = points[row, axis]
    return ordered, rows, ends


@njit(cache=True, fastmath={"contract"})
def _search(
    points: np.ndarray, starts: np.ndarray, corner_m: np.ndarray, side_m: float, shape: np.ndarray, queries: np.ndarray
) -> np.ndarray:
    places = np.zeros(len(queries), np.int64)
    for query in range(len(queries)):
        x, y, z = queries[query, 0], queries[query, 1], queries[query, 2]
        u, v = x - corner_m[0], y - corner_m[1]
        i, j = _cell(u, side_m, shape[0]), _cell(v, side_m, shape[1])
        best, place = np.float32(np.inf), np.int64(0)
        for ring in range(max(shape[0], shape[1])):
            if ring and ((ring - 1) * side_m) ** 2 >= best:
                break
            for a in range(max(i - ring, 0), min(i + ring + 1, shape[0])):
                gap_x = max(a * side_m - u, u - (a + 1) * side_m, 0.0)
                for b in range(j - ring, j + ring + 1, 1 if abs(a - i) == ring else 2 * ring):
                    gap_y = max(b * side_m - v, v - (b + 1) * side_m, 0.0)
                    if b < 0 or b >= shape[1] or gap_x**2 + gap_y**2 >= best:
                        continue
                    for row in range(np.uint64(starts[a * shape[1] + b]), np.uint64(starts[a * shape[1] + b + 1])):
                        square = (points[row, 0] - x) ** 2 + (points[row, 1] - y) ** 2 + (points[row, 2] - z) ** 2
                        if square < best:
                            best, place = square, np.int64(row)
        places[query] = place
    return places
