"""Drives a scanner down a random street."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from edgekit_runtime import Box, Sensor

from . import raycast
from .scanner import Scanner, rotation, scanner_for
from .street import Street
from .things import AXES, CENTER, SWING, Dice
from .vehicles import car

MIN_RETURNS = 5
LABEL_RANGE_M = 72.0  # takes in the corners of a +-51.2 m grid
STREET_LENGTH_M = (160, 2000)


@dataclass(frozen=True)
class SimulatedScan:
    points: np.ndarray  # (N, 4) float32: x, y, z, intensity on the sensor's scale
    pose: np.ndarray  # 4x4 float64, scan to world
    t_us: int
    boxes: list[Box]  # cars, pedestrians, cyclists, vans and trucks that MIN_RETURNS or more points lie on
    hidden: list[Box]  # the others

    @property
    def labels(self) -> list[Box]:
        """All boxes, with the hidden ones under that name, which scoring ignores."""
        return [*self.boxes, *(replace(box, label="hidden") for box in self.hidden)]


def simulate_drive(sensor: Sensor, frames: int, seed: int) -> Iterator[SimulatedScan]:
    """The same arguments give the same scans."""
    drive = Drive(scanner_for(sensor), frames, Dice(f"drive {seed}"))
    return map(drive.scan, range(frames))


class Drive:
    def __init__(self, scanner: Scanner, frames: int, dice: Dice, speed_mps: float | None = None) -> None:
        self.scanner, sensor = scanner, scanner.sensor
        self._rng = rng = np.random.default_rng(dice.getrandbits(64))
        self._speed_mps = dice.uniform(2, 16) * dice.chance(0.85) if speed_mps is None else speed_mps
        self._weave_m, self._weave_phase = dice.uniform(0, 0.35), dice.angle()
        self._ground_albedo = dice.scale(0.1, 0.4)
        travel_m = round(self._speed_mps * frames / sensor.rate_hz)
        street = Street(dice, min(STREET_LENGTH_M[0] + travel_m, STREET_LENGTH_M[1]), self._speed_mps)
        if scanner.sees_own_car:
            own = car(dice)
            own.label, self._weave_m = "", 0.0
            if own.size[2] < scanner.height_m + sensor.origin_m[2] - 0.15:
                street.add(own, sensor.origin_m[0], 0.0, 0.0, self._speed_mps)

        self._terrain, self._things = street.terrain, street.things
        self._placements = np.array(street.placements).T
        self._sizes = np.array([thing.size for thing in street.things])
        self._on_wheels = np.array([thing.on_wheels for thing in street.things])
        self._stride_hz = np.array([thing.stride_hz for thing in street.things])
        self._labelled = np.array([bool(thing.label) for thing in street.things])
        rows = [row for thing in street.things for row in thing.parts]
        self._parts = np.fromiter(itertools.chain.from_iterable(rows), np.float32).reshape(len(rows), -1)
        self._owners = np.repeat(np.arange(len(street.things)), [len(thing.parts) for thing in street.things])

        slopes = np.tan(np.radians(np.clip(scanner.elevations_deg, -89.9, 89.9)))
        bias, gain = rng.normal(0, scanner.bias_m, sensor.beams), rng.lognormal(0, 0.35, sensor.beams)
        self._beams = np.array([slopes, scanner.lifts_m, bias, gain], np.float32)
        # Each scan reads this noise from a random start, which is far cheaper than drawing it anew.
        count = sensor.beams * sensor.columns + 4 * raycast.SPARE_NOISE
        draws = (rng.random, rng.standard_exponential, rng.standard_normal, rng.random)
        self._noise = np.array([draw(count, dtype=np.float32) for draw in draws])

    def scan(self, frame: int) -> SimulatedScan:
        sensor = self.scanner.sensor
        t_s = frame / sensor.rate_hz
        pose = self._pose(t_s)
        eye = pose.copy()
        eye[:3, 3] += pose[:3, :3] @ sensor.origin_m
        frames, velocities = self._move_things(t_s, eye)
        ranges = np.linalg.norm(frames[:, :, 3], axis=1)
        points, returns = self._cast(t_s, eye, frames, ranges - self._sizes[:, 0] / 2 < raycast.FAR_M)

        centers = frames[:, :, 3] + frames[:, :, 2] * self._sizes[:, 2:] / 2
        for xyz in (points, centers):
            if self.scanner.skewed:
                age_s = np.arctan2(xyz[:, 1], xyz[:, 0]) / (2 * math.pi * sensor.rate_hz)
                xyz[:, 0] += self._speed_mps * pose[0, 0] * age_s
                xyz[:, 1] += self._speed_mps * pose[0, 1] * age_s
            for axis, offset in enumerate(sensor.origin_m):
                xyz[:, axis] += offset
        points[:, 3] *= sensor.intensity_max

        boxes: list[Box] = []
        hidden: list[Box] = []
        yaws = np.arctan2(frames[:, 1, 0], frames[:, 0, 0])
        rows = np.c_[centers, yaws, velocities[:, :2]]
        for i in np.flatnonzero(self._labelled & (ranges < LABEL_RANGE_M)):
            x, y, z, yaw, vx, vy = rows[i].tolist()
            box = Box(self._things[i].label, 1.0, (x, y, z), self._things[i].size, yaw, (vx, vy))
            (boxes if returns[i] >= MIN_RETURNS else hidden).append(box)
        return SimulatedScan(points, pose, round(t_s * 1e6), boxes, hidden)

    def _pose(self, t_s: float) -> np.ndarray:
        x = self._speed_mps * t_s
        wave = x / 8 + self._weave_phase
        y, yaw = self._weave_m * math.sin(wave), math.atan(self._weave_m / 8 * math.cos(wave))
        front, back, left, right = self._terrain.height(
            x + np.array([1.4, -1.4, 0, 0]), y + np.array([0, 0, 0.8, -0.8])
        )
        sway = 0.002 * min(self._speed_mps / 5, 1) * np.sin(np.array([7.3, 9.1]) * t_s + self._weave_phase)
        roll, pitch = np.radians(self.scanner.tilt_deg) + sway + ((left - right) / 1.6, (back - front) / 2.8)
        pose = np.eye(4)
        pose[:3, :3] = rotation(roll, pitch, yaw) @ rotation(*np.radians(self.scanner.sensor.mount_rpy_deg))
        pose[:3, 3] = x, y, (front + back) / 2 + self.scanner.height_m
        return pose

    def _move_things(self, t_s: float, eye: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each thing's 3x4 frame and velocity, as seen from `eye`."""
        x, y, yaw, speed, reach, _, bend = self._placements
        progress = np.tanh(speed * t_s / reach)
        turn = bend * reach * progress
        chord = reach * progress * np.sinc(turn / (2 * math.pi))
        x, y = x + chord * np.cos(yaw + turn / 2), y + chord * np.sin(yaw + turn / 2)
        cos, sin, speed = np.cos(yaw + turn), np.sin(yaw + turn), speed * (1 - progress**2)
        length = self._terrain.length_m
        x = eye[0, 3] + (x - eye[0, 3] + length / 2) % length - length / 2

        along, across = np.array([[1.3, -1.3, 0, 0], [0, 0, 0.7, -0.7]])[:, :, None] * self._on_wheels
        ground = self._terrain.height(x + cos * along - sin * across, y + sin * along + cos * across)
        climb = np.clip((ground[0] - ground[1]) / 2.6, -0.2, 0.2)
        bank = np.clip((ground[2] - ground[3]) / 1.4, -0.1, 0.1)
        frames = np.array(
            [
                [cos, -sin, sin * bank - cos * climb, x - eye[0, 3]],
                [sin, cos, -cos * bank - sin * climb, y - eye[1, 3]],
                [climb, bank, np.ones_like(x), ground.mean(axis=0) - eye[2, 3]],
            ]
        )
        frames = np.ascontiguousarray(np.tensordot(eye[:3, :3].T, frames, 1).transpose(2, 0, 1))
        return frames, frames[:, :, 0] * speed[:, None]

    def _cast(self, t_s: float, eye: np.ndarray, frames: np.ndarray, near: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points, measured from `eye`, and the number of them on each thing."""
        scanner, sensor = self.scanner, self.scanner.sensor
        chosen = near[self._owners]
        parts, owners = self._parts[chosen], self._owners[chosen]
        swing = parts[:, SWING] * np.sin(2 * math.pi * self._stride_hz * t_s + self._placements[5])[owners] / 2
        parts[:, CENTER] += swing
        parts[:, AXES + 6] -= swing
        inverses = np.empty((len(parts), 3, 3), np.float32)
        raycast.place_parts(parts, owners, frames, inverses)

        padded = sensor.columns + raycast.LANES
        azimuths = (np.arange(padded) + self._rng.uniform(-0.5, 0.5)) * 2 * math.pi / sensor.columns - math.pi
        columns = np.array([np.cos(azimuths), np.sin(azimuths)], np.float32)
        noise = np.ascontiguousarray(self._noise[:, self._rng.integers(2 * raycast.SPARE_NOISE) :])
        distance = np.full((sensor.beams, padded), raycast.FAR_M, np.float32)
        hit = np.full(distance.shape, raycast.GROUND, np.int32)
        wrapped = eye.copy()
        wrapped[0, 3] %= self._terrain.length_m
        raycast.cast_ground(self._terrain.heights, wrapped, self._beams, columns, distance)
        image = (parts, inverses, self._beams, columns, noise, distance, hit)
        raycast.cast_parts(*image)

        points, hits = np.empty((distance.size, 4), np.float32), np.zeros(len(parts), np.int32)
        optics = (scanner.noise_m, scanner.reach_m, scanner.dropout, self._ground_albedo)
        count = raycast.collect_returns(*image, optics, points, hits)
        return points[:count], np.bincount(owners, hits, len(frames))
