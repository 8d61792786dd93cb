"""Ray casting into a (beam, column) image, in the frame of the sensor.

A ray is (0, 0, lift) + t (cos azimuth, sin azimuth, slope), so t is the distance from the sensor's axis.
The kernels use scalars and plain loops only: array expressions would make Numba compile them for much longer.
"""

import math

import numpy as np
from numba import njit

from .terrain import CELL_M, HALF_WIDTH_M
from .things import ALBEDO, AXES, CENTER, DEPTH, GLOSS, POROSITY, QUADRIC, TAPER

FAR_M = 80.0
NEAR_M = 1.0
GROUND = -1
LANES = 16  # runs of columns are rounded up to this, so that they need no scalar tail
SPARE_NOISE = 4096
_STEP = 1.045  # of the march along a ray
_F = np.float32

_kernel = njit(cache=True, fastmath={"contract", "arcp", "nsz", "nnan", "afn"}, error_model="numpy")


@_kernel
def _clearance(heights: np.ndarray, x: float, y: float, z: float) -> float:
    """Height over the terrain. x is within one length of it."""
    rows = heights.shape[0] - 1
    u, v = x / CELL_M, min(max((y + HALF_WIDTH_M) / CELL_M, 0.0), heights.shape[1] - 1.001)
    u += rows if u < 0 else -rows if u >= rows else 0
    i, j = min(int(u), rows - 1), int(v)
    near = heights[i, j] + (heights[i, j + 1] - heights[i, j]) * (v - j)
    far = heights[i + 1, j] + (heights[i + 1, j + 1] - heights[i + 1, j]) * (v - j)
    return z - near - (far - near) * (u - i)


@_kernel
def cast_ground(
    heights: np.ndarray, pose: np.ndarray, beams: np.ndarray, columns: np.ndarray, distance: np.ndarray
) -> None:
    """`beams` holds rows of slopes and lifts, `columns` rows of cosines and sines."""
    count = beams.shape[1]
    for c in range(distance.shape[1]):
        ax = pose[0, 0] * columns[0, c] + pose[0, 1] * columns[1, c]
        ay = pose[1, 0] * columns[0, c] + pose[1, 1] * columns[1, c]
        az = pose[2, 0] * columns[0, c] + pose[2, 1] * columns[1, c]
        t = NEAR_M
        for k in range(count):  # from the steepest beam up, each march going on where the last one ended
            b = k if pose[2, 2] > 0 else count - 1 - k
            slope, lift = beams[0, b], beams[1, b]
            x, y, z = pose[0, 3] + pose[0, 2] * lift, pose[1, 3] + pose[1, 2] * lift, pose[2, 3] + pose[2, 2] * lift
            dx, dy, dz = ax + pose[0, 2] * slope, ay + pose[1, 2] * slope, az + pose[2, 2] * slope
            above = _clearance(heights, x + t * dx, y + t * dy, z + t * dz)
            while above < 0 and t > 0.01:
                t /= _STEP
                above = _clearance(heights, x + t * dx, y + t * dy, z + t * dz)
            while t < FAR_M:
                ahead = t * _STEP
                after = _clearance(heights, x + ahead * dx, y + ahead * dy, z + ahead * dz)
                if after < 0:
                    distance[b, c] = t + (ahead - t) * above / (above - after)
                    break
                t, above = ahead, after


@_kernel
def _window(part: np.ndarray, beams: np.ndarray, count: int) -> tuple[int, int, int, int]:
    """The beams and columns that can meet a part, as first and end of each. Columns may pass `count`."""
    x, y, z = part[CENTER], part[CENTER + 1], part[CENTER + 2]
    radius = math.sqrt(x * x + y * y) + 1e-6
    cos, sin = x / radius, y / radius
    left, right, nearest, farthest, rise = 0.0, 0.0, radius, radius, 0.0
    for corner in range(8):
        out, aside, up = radius, 0.0, 0.0
        for axis in range(3):
            sign, at = 2 * (corner >> axis & 1) - 1, AXES + 3 * axis
            out += sign * (part[at] * cos + part[at + 1] * sin)
            aside += sign * (part[at + 1] * cos - part[at] * sin)
            up += sign * part[at + 2]
        left, right = max(left, aside / max(out, 1e-3)), min(right, aside / max(out, 1e-3))
        nearest, farthest, rise = min(nearest, out), max(farthest, out + abs(aside)), max(rise, up)
    first, end = beams.shape[1], 0
    for b in range(beams.shape[1]):
        near, far = beams[0, b] * max(nearest, 0.0), beams[0, b] * farthest
        if min(near, far) + beams[1, b] <= z + rise and max(near, far) + beams[1, b] >= z - rise:
            first, end = min(first, b), b + 1
    if nearest < 0.01:
        return first, end, 0, count
    azimuth, per_radian = math.atan2(y, x) + 3 * math.pi, count / (2 * math.pi)
    start, stop = int((azimuth + math.atan(right)) * per_radian), int((azimuth + math.atan(left)) * per_radian) + 2
    return first, end, start % count, start % count + min(stop - start, count)


@njit(inline="always", error_model="numpy")
def _clip(gap: float, closing: float, enter: float, leave: float) -> tuple[float, float]:
    """Narrows a ray's span to the half-space t * closing <= gap."""
    t = gap / closing
    return max(enter, t if closing < 0 else enter), min(leave, leave if closing < 0 else t)


@_kernel
def cast_parts(
    parts: np.ndarray,
    inverses: np.ndarray,
    beams: np.ndarray,
    columns: np.ndarray,
    noise: np.ndarray,
    distance: np.ndarray,
    hit: np.ndarray,
) -> None:
    """Lowers `distance` and sets `hit` where a part is nearer. `noise` holds a uniform and an exponential row.

    `columns`, `distance` and `hit` have LANES columns to spare.
    """
    count = distance.shape[1] - LANES
    one, half = _F(1), _F(0.5)
    for p in range(len(parts)):
        part, m = parts[p], inverses[p]
        first_beam, end_beam, start, stop = _window(part, beams, count)
        qa, qb, qc, qz = part[QUADRIC], part[QUADRIC + 1], part[QUADRIC + 2], part[QUADRIC + 3]
        front, back, side = half * part[TAPER], half * part[TAPER + 1], half * part[TAPER + 2]
        porosity, depth = part[POROSITY], part[DEPTH]
        xc, xs, yc, ys, zc, zs = m[0, 0], m[0, 1], m[1, 0], m[1, 1], m[2, 0], m[2, 1]
        for b in range(first_beam, end_beam):
            px, py, pz = -part[CENTER], -part[CENTER + 1], beams[1, b] - part[CENTER + 2]
            x, y = xc * px + xs * py + m[0, 2] * pz, yc * px + ys * py + m[1, 2] * pz
            z = zc * px + zs * py + m[2, 2] * pz
            x0, y0, z0 = m[0, 2] * beams[0, b], m[1, 2] * beams[0, b], m[2, 2] * beams[0, b]
            shift = np.uint64(b * count + p * 61 % SPARE_NOISE)
            for lap in range(1 + (stop > count)):
                low, high = (0, stop - count) if lap else (start, min(stop, count))
                for k in range((high - low + LANES - 1) // LANES * LANES):
                    c = np.uint64(low + k)
                    cos, sin = columns[0, c], columns[1, c]
                    dx, dy, dz = xc * cos + xs * sin + x0, yc * cos + ys * sin + y0, zc * cos + zs * sin + z0
                    # Measured from the closest approach, or float32 would lose thin, distant parts.
                    a = qa * dx * dx + qb * dy * dy + qc * dz * dz
                    closest = -(qa * x * dx + qb * y * dy + qc * (z - qz) * dz) / a
                    ex, ey, ez = x + closest * dx, y + closest * dy, z - qz + closest * dz
                    inside = one - qa * ex * ex - qb * ey * ey - qc * ez * ez
                    chord = np.sqrt(max(inside, _F(0)) / a)
                    enter, leave = _clip(one - z, dz, closest - chord, closest + chord)
                    enter, leave = _clip(one + z, -dz, enter, leave)
                    enter, leave = _clip(one - x - front * (z + one), dx + front * dz, enter, leave)
                    enter, leave = _clip(one + x - back * (z + one), back * dz - dx, enter, leave)
                    enter, leave = _clip(one - y - side * (z + one), dy + side * dz, enter, leave)
                    enter, leave = _clip(one + y - side * (z + one), side * dz - dy, enter, leave)
                    t = enter + depth * noise[1, c + shift]
                    seen = (t < leave) & (t > _F(0)) & (t < distance[b, c]) & (noise[0, c + shift] >= porosity)
                    distance[b, c] = t if seen else distance[b, c]
                    hit[b, c] = np.int32(p) if seen else hit[b, c]


@_kernel
def _brightness(part: np.ndarray, m: np.ndarray, x: float, y: float, z: float) -> float:
    """The albedo of a glossy part at a point, as seen from the origin."""
    px, py, pz = x - part[CENTER], y - part[CENTER + 1], z - part[CENTER + 2]
    u = m[0, 0] * px + m[0, 1] * py + m[0, 2] * pz
    v = m[1, 0] * px + m[1, 1] * py + m[1, 2] * pz
    w = m[2, 0] * px + m[2, 1] * py + m[2, 2] * pz
    # A steep norm blends the faces' normals near the edges, as a rounded panel does.
    end, side = 0.5 * part[TAPER if u > 0 else TAPER + 1], 0.5 * part[TAPER + 2]
    along, across = (abs(u) + end * (w + 1)) ** 12, (abs(v) + side * (w + 1)) ** 12
    nu, nv, nw = math.copysign(along, u), math.copysign(across, v), along * end + across * side + w**13
    nx = m[0, 0] * nu + m[1, 0] * nv + m[2, 0] * nw
    ny = m[0, 1] * nu + m[1, 1] * nv + m[2, 1] * nw
    nz = m[0, 2] * nu + m[1, 2] * nv + m[2, 2] * nw
    facing = (nx * x + ny * y + nz * z) ** 2 / ((nx * nx + ny * ny + nz * nz) * (x * x + y * y + z * z) + 1e-20)
    return part[ALBEDO] * (1 - part[GLOSS] + part[GLOSS] * (0.03 + facing + 3 * facing**16))


@_kernel
def collect_returns(
    parts: np.ndarray,
    inverses: np.ndarray,
    beams: np.ndarray,
    columns: np.ndarray,
    noise: np.ndarray,
    distance: np.ndarray,
    hit: np.ndarray,
    optics: tuple[float, float, float, float],
    points: np.ndarray,
    hits: np.ndarray,
) -> int:
    """Writes the returns that are strong enough, counts them for each part in `hits`, and gives their number.

    `beams` has two more rows, range bias and gain; `noise` two more, normal and uniform.
    """
    noise_m, reach_m, dropout, ground_albedo = optics
    count, written = distance.shape[1] - LANES, 0
    for b in range(distance.shape[0]):
        slope, lift = beams[0, b], beams[1, b]
        stretch = math.sqrt(1 + slope * slope)
        for c in range(count):
            t, p, ray = distance[b, c], hit[b, c], b * count + c
            if t >= FAR_M or t * stretch < NEAR_M or noise[3, ray] < dropout:
                continue
            if p == GROUND:
                albedo, grazing = ground_albedo, min(14 / t, 1.0)
            elif parts[p, GLOSS] > 0.45:
                x, y = t * columns[0, c], t * columns[1, c]
                albedo, grazing = _brightness(parts[p], inverses[p], x, y, lift + t * slope), 1.0
            else:
                albedo, grazing = parts[p, ALBEDO], 1.0
            # Receivers gain with range, so the weakest surfaces are lost close by too.
            needed = 0.3 * (t * t + 150) / (reach_m * reach_m) * (0.4 + 1.2 * noise[0, ray + SPARE_NOISE])
            if albedo * grazing * beams[3, b] < needed:
                continue
            t += (beams[2, b] + noise_m * noise[2, ray]) / stretch
            if p != GROUND and noise[3, ray] > 1 - 0.004 * parts[p, GLOSS]:  # mirrored onto something else
                t += 3 * noise[1, ray]
            points[written, 0], points[written, 1] = t * columns[0, c], t * columns[1, c]
            points[written, 2] = lift + t * slope
            points[written, 3] = min(albedo * (0.8 + 0.4 * noise[3, ray]), 1.0)
            written += 1
            if p != GROUND:
                hits[p] += 1
    return written


@_kernel
def place_parts(parts: np.ndarray, owners: np.ndarray, frames: np.ndarray, inverses: np.ndarray) -> None:
    """Moves each part by its owner's 3x4 frame, in place, and inverts its axes."""
    for p in range(len(parts)):
        part, frame = parts[p], frames[owners[p]]
        for at in range(CENTER, AXES + 9, 3):
            x, y, z = part[at], part[at + 1], part[at + 2]
            for i in range(3):
                part[at + i] = frame[i, 0] * x + frame[i, 1] * y + frame[i, 2] * z + frame[i, 3] * (at == CENTER)
        for i in range(3):
            a, b = AXES + (i + 1) % 3 * 3, AXES + (i + 2) % 3 * 3
            for j in range(3):
                k, n = (j + 1) % 3, (j + 2) % 3
                inverses[p, i, j] = part[a + k] * part[b + n] - part[a + n] * part[b + k]
        m = inverses[p]
        volume = m[0, 0] * part[AXES] + m[0, 1] * part[AXES + 1] + m[0, 2] * part[AXES + 2]
        for i in range(3):
            for j in range(3):
                m[i, j] /= volume
