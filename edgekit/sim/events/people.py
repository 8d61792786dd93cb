"""Jointed people, one unit tall, seen from any side. The origin is on the ground under the hips."""

import math
from typing import NamedTuple

import numpy as np

from .settings import Setting
from .shapes import Figure, Sketch, Surface, random_surface

THIGH, SHIN, TRUNK, UPPER_ARM, FOREARM = 0.245, 0.245, 0.27, 0.17, 0.16


class Arm(NamedTuple):
    """Angles at rest, in radians."""

    forward: float
    outward: float
    elbow: float


class Person:
    width = 0.4

    def __init__(self, rng: np.random.Generator, contrast: float, setting: Setting) -> None:
        contrast *= setting.person_contrast
        walking, running = rng.random() < 0.82, rng.random() < 0.1
        self.heading = (
            rng.uniform(0, math.tau)
            if rng.random() < setting.any_heading_chance
            else rng.choice((-1.57, 1.57)) + rng.normal(0, 0.2)
        )
        self._stride = (
            (rng.uniform(0.5, 0.7) if running else rng.uniform(0.2, 0.48)) if walking else 0.04 * rng.random()
        )
        self._cadence_hz = rng.uniform(1.1, 1.5) if running else rng.uniform(0.65, 1.1)
        self.speed = 1.9 * self._stride * self._cadence_hz  # heights a second
        self._phase = rng.uniform(0, math.tau)
        self._turning = rng.normal(0, 0.25)
        self._sitting = rng.uniform(0.6, 1.5) if not walking and rng.random() < 0.15 else 0.0
        self._lean = rng.normal(0.04, 0.06) + (rng.uniform(0.1, 0.6) if rng.random() < 0.08 else 0.0)
        self._sway = rng.uniform(0.003, 0.02)
        self._stance = rng.uniform(-0.04, 0.1 if walking else 0.18)
        self._arm_swing = self._stride * rng.uniform(0.2, 1.3) + (0.0 if walking else 0.25 * rng.random())
        self._arms = [_random_arm(rng) for _ in range(2)]
        self._girth = rng.uniform(*setting.girth)
        self._shoulders = rng.uniform(0.065, 0.085) + 0.025 * self._girth
        self._head = rng.uniform(0.048, 0.068)
        self._coat = rng.uniform(0.05, 0.3) if rng.random() < 0.3 else 0.0
        self._pack, self._bag, self._long_hair, bare_arms, shorts = rng.random(5) < (0.2, 0.12, 0.25, 0.3, 0.15)
        self._shadow = complex(rng.normal(0, 0.4), rng.normal(0, 0.06)) if rng.random() < 0.3 else None

        roughness = contrast * rng.uniform(0.06, 0.45)
        shade = contrast * rng.uniform(0.4, 1.5) * (-1 if rng.random() < 0.7 else 1)
        shades = shade + contrast * rng.uniform(0.1, 0.8) * rng.standard_normal(6)
        self._top, self._trousers, self._skin, self._hair, self._shoes, self._luggage = (
            random_surface(rng, value, roughness, 85.0) for value in shades
        )
        self._sleeve = self._top._replace(shade=self._top.shade + contrast * rng.normal(0, 0.15))
        self._forearm = self._skin if bare_arms else self._sleeve
        self._calf = self._skin if shorts else self._trousers
        self._far_shade = contrast * rng.normal(-0.1, 0.15)

    def figure(self, times_s: np.ndarray) -> Figure:
        phase = self._phase + math.tau * self._cadence_hz * times_s
        heading = self.heading + self._turning * np.sin(times_s)
        # What one unit forward and one to the side come to in the image, seen slightly from above.
        forward = np.cos(heading) - 0.1j * np.sin(heading)
        sideways = np.sin(heading) + 0.1j * np.cos(heading)
        near = 1 if math.cos(self.heading) > 0 else -1
        facing = math.sin(self.heading) < 0

        legs = {side: self._leg(phase + side * math.pi / 2, forward, side * sideways) for side in (-1, 1)}
        drop = (THIGH + SHIN) * (1 - 0.2 * (self._stride * np.cos(phase)) ** 2) - 0.1 * self._sitting**2
        hips = self._sway * np.sin(phase) * sideways - 1j * (drop + 0.03)
        up = math.sin(self._lean) * forward - 1j * math.cos(self._lean) + self._sway * np.sin(phase) * sideways
        chest = hips + TRUNK * up

        sketch = Sketch(len(times_s))
        if self._shadow is not None:
            sketch.limb(0j, self._shadow + 0 * hips, (0.03, 0.04), Surface(-0.5, shadow=True))
        self._draw_arm(sketch, -near, chest, phase, forward, sideways)
        self._draw_leg(sketch, [hips + joint for joint in legs[-near]], self._far_shade)
        self._draw_leg(sketch, [hips + joint for joint in legs[near]], 0.0)
        pack = (chest - 0.08 * forward - 0.04 * up, hips - 0.09 * forward + 0.1 * up, (0.065, 0.075), self._luggage)
        if self._pack and facing:
            sketch.limb(*pack)
        self._draw_trunk(sketch, hips, chest, sideways)
        self._draw_head(sketch, chest, up, forward, facing)
        if self._pack and not facing:
            sketch.limb(*pack)
        self._draw_arm(sketch, near, chest, phase, forward, sideways)
        return sketch.figure()

    def _leg(self, phase: np.ndarray, forward: np.ndarray, outward: np.ndarray) -> list[np.ndarray]:
        """Hip, knee, ankle and toe, relative to the middle of the hips."""
        thigh = self._stride * (np.sin(phase) + 0.25) + self._sitting
        # The knee bends most while the leg swings forward.
        shin = thigh - self._stride * (0.2 + 2.3 * np.maximum(np.cos(phase + 0.5), 0) ** 2) - 1.1 * self._sitting
        hip = 0.045 * outward
        knee = hip + THIGH * (np.sin(thigh) * forward + 1j * np.cos(thigh) + self._stance * outward)
        ankle = knee + SHIN * (np.sin(shin) * forward + 1j * np.cos(shin) + self._stance * outward)
        toe = ankle + 0.08 * (np.cos(shin) * forward - 0.7j * np.sin(shin) + 0.2 * outward + 0.1j)
        return [hip, knee, ankle, toe]

    def _draw_leg(self, sketch: Sketch, joints: list[np.ndarray], shade: float) -> None:
        hip, knee, ankle, toe = joints
        thigh, calf = (cloth._replace(shade=cloth.shade + shade) for cloth in (self._trousers, self._calf))
        sketch.limb(knee, ankle, (0.035 * self._girth, 0.024 * self._girth), calf)
        sketch.limb(hip, knee, (0.052 * self._girth, 0.036 * self._girth), thigh)
        sketch.limb(ankle, toe, (0.026, 0.018), self._shoes)

    def _draw_trunk(self, sketch: Sketch, hips: np.ndarray, chest: np.ndarray, sideways: np.ndarray) -> None:
        radius = 0.06 * self._girth
        if self._coat:
            top, hem = hips - 0.08j, hips + 1j * self._coat
            half = radius + 0.035 * np.abs(sideways.real)
            flared = half + 0.15 * self._coat
            sketch.quad((top - half, top + half, hem + flared, hem - flared), self._top)
        for side in (-1, 1):
            waist = hips + side * 0.035 * sideways - 0.04j
            shoulder = chest + side * (self._shoulders - 0.045) * sideways + 0.015j
            sketch.limb(shoulder, waist, (radius, 0.92 * radius), self._top)

    def _draw_head(self, sketch: Sketch, chest: np.ndarray, up: np.ndarray, forward: np.ndarray, facing: bool) -> None:
        crown = chest + (0.21 - self._head) * up + 0.01 * forward
        radius = self._head
        face = (crown + 0.012 * forward + 0.012j, crown + 0.02 * forward + 0.04j, (0.85 * radius, 0.7 * radius))
        nape = crown - 0.01 * forward + (0.11j if self._long_hair else 0.015j)
        sketch.limb(chest, crown, (0.032, 0.027), self._skin)
        parts = [((crown, nape, (radius, 0.9 * radius)), self._hair), (face, self._skin)]
        for (start, end, radii), surface in parts if facing else reversed(parts):
            sketch.limb(start, end, radii, surface)

    def _draw_arm(
        self, sketch: Sketch, side: int, chest: np.ndarray, phase: np.ndarray, forward: np.ndarray, sideways: np.ndarray
    ) -> None:
        arm, outward = self._arms[side > 0], side * sideways
        upper = arm.forward - self._arm_swing * np.sin(phase + side * math.pi / 2)
        lower = arm.forward + 1.4 * (upper - arm.forward) + arm.elbow
        out, down = math.sin(arm.outward), math.cos(arm.outward)
        shoulder = chest + self._shoulders * outward
        elbow = shoulder + UPPER_ARM * (down * (np.sin(upper) * forward + 1j * np.cos(upper)) + out * outward)
        wrist = elbow + FOREARM * (np.sin(lower) * forward + 1j * down * np.cos(lower) + 0.6 * out * outward)
        if self._bag and side > 0:
            sketch.limb(wrist + 0.08j, wrist + 0.14j, (0.05, 0.06), self._luggage)
        sketch.limb(wrist, wrist + 0.25 * (wrist - elbow), (0.018, 0.019), self._skin)
        sketch.limb(shoulder, elbow, (0.034 * self._girth, 0.027 * self._girth), self._sleeve)
        sketch.limb(elbow, wrist, (0.027 * self._girth, 0.02 * self._girth), self._forearm)


def _random_arm(rng: np.random.Generator) -> Arm:
    if rng.random() < 0.08:
        return Arm(rng.uniform(0, 1.5), rng.uniform(0, 2.2), rng.uniform(0, 2.0))
    return Arm(rng.normal(0, 0.1), rng.uniform(0.03, 0.3), rng.uniform(0.1, 0.5 if rng.random() < 0.7 else 2.0))
