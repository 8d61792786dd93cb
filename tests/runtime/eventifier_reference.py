"""The eventifier as a plain scalar loop in float32: the tests' oracle and the benchmark's peer."""

import math

import numba
import numpy as np

PADDING_ROWS = 2
PI = np.float32(math.pi)


@numba.njit(cache=True)
def cell_of(x, y, z, columns, rows, lowest_rad, row_rad):
    column = int((math.atan2(-y, x) + PI) * np.float32(columns) / (PI + PI)) % columns
    elevation = math.asin(z / math.sqrt(x * x + y * y + z * z))
    return column, min(max(int((elevation - lowest_rad) / row_rad), 0), rows - 1)


@numba.njit(cache=True)
def neighbours(grid):
    lower, upper = np.full_like(grid, -1), np.full_like(grid, -1)
    owners = np.empty(grid.shape[1], np.int32)
    for column in range(grid.shape[0]):
        count = below = 0
        for owner in grid[column]:
            owners[count] = owner
            count += owner >= 0
        for row in range(grid.shape[1] if count else 0):
            below += grid[column, row] >= 0
            k = max(min(below, count - 1), 1)
            lower[column, row], upper[column, row] = owners[k - 1], owners[min(k, count - 1)]
    return lower, upper


@numba.njit(cache=True, inline="always")
def minus(a, b):
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@numba.njit(cache=True, inline="always")
def dot(a, b):
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@numba.njit(cache=True, inline="always")
def along(v, direction):
    scale = dot(v, direction) / dot(direction, direction)
    return direction[0] * scale, direction[1] * scale, direction[2] * scale


@numba.njit(cache=True, inline="always")
def row_of(points, i):
    return points[i, 0], points[i, 1], points[i, 2]


@numba.njit(cache=True)
def eventify(points, move, reference, lower, upper, lowest_rad, row_rad, model, threshold_m, threshold_per_m):
    columns, rows = lower.shape
    grid = np.full((columns, rows), -1, np.int32)
    mask, deviation = np.zeros(len(points), np.bool_), np.zeros(len(points), np.float32)
    for i in range(len(points)):
        q = row_of(points, i)
        if not 0 < dot(q, q) < 1e12:
            continue
        grid[cell_of(q[0], q[1], q[2], columns, rows, lowest_rad, row_rad)] = i
        p = (
            dot(row_of(move, 0), q) + move[0, 3],
            dot(row_of(move, 1), q) + move[1, 3],
            dot(row_of(move, 2), q) + move[2, 3],
        )
        column, row = cell_of(p[0], p[1], p[2], columns, rows, lowest_rad, row_rad)
        mask[i] = True
        if lower[column, row] < 0:
            continue
        a, b = row_of(reference, lower[column, row]), row_of(reference, upper[column, row])
        offset, line = minus(p, a), minus(b, a)
        if model == 0:
            if dot(minus(p, b), minus(p, b)) < dot(offset, offset):
                offset = minus(p, b)
        elif dot(line, line) > 0:
            offset = minus(offset, along(offset, line))
            side = lower[column - 1 if column else 1, row]
            if model == 2 and side >= 0:
                u, v = line, minus(row_of(reference, side), a)
                normal = u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]
                if dot(normal, normal) > 0:
                    offset = along(minus(p, a), normal)
        foot, distance = minus(p, offset), math.sqrt(dot(offset, offset))
        mask[i] = distance >= threshold_m + threshold_per_m * math.sqrt(min(dot(p, p), dot(foot, foot)))
        deviation[i] = -distance if dot(p, p) < dot(foot, foot) else distance
    return mask, deviation, grid


class ReferenceEventifier:
    def __init__(self, beams, columns, vfov_deg, threshold_m, model, threshold_per_m=0.0):
        row_rad = math.radians(vfov_deg[1] - vfov_deg[0]) / beams
        lowest_rad = math.radians(vfov_deg[0]) - PADDING_ROWS * row_rad
        model = ("point", "line", "plane").index(model)
        self.settings = np.float32(lowest_rad), np.float32(row_rad), model, threshold_m, threshold_per_m
        self.tables = neighbours(np.full((columns, beams + 2 * PADDING_ROWS), -1, np.int32))
        self.points, self.pose = None, np.eye(4)

    def push(self, points, pose):
        move = (np.linalg.inv(self.pose) @ pose).astype(np.float32)
        reference = points if self.points is None else self.points
        mask, deviation, grid = eventify(points, move, reference, *self.tables, *self.settings)
        self.tables, self.points, self.pose = neighbours(grid), points, pose
        return mask, deviation
