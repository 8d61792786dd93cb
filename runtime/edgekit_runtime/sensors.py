"""LiDAR profiles: the beam grid, the mounting and the intensity scale."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, field
from typing import Any, Mapping

import numpy as np
from numpy.typing import NDArray

from .errors import EdgekitError, unknown_name
from .profiles import load_profile

MAX_BEAMS = 512
MAX_COLUMNS = 16384
LEVELLINGS = ("auto", "pose", "mount")  # as edgekit_levelling


@dataclass(frozen=True)
class Sensor:
    """Lengths and angles are in the frame that the scans are stored in."""

    beams: int
    columns: int
    vfov_deg: tuple[float, float]
    rate_hz: float = 10.0
    intensity_max: float = 1.0
    height_m: float | None = None  # of the scan's origin over the ground; None measures it in each scan
    mount_rpy_deg: tuple[float, float, float] = (0.0, 0.0, 0.0)  # turns scan axes into x forward, y left, z up
    origin_m: tuple[float, float, float] = (0.0, 0.0, 0.0)  # where the beams start
    ego_box_m: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)  # x min, y min, x max, y max: the vehicle
    # Stored training runs know a profile by its repr, so these stay out of it.
    beam_deg: tuple[float, ...] | None = field(default=None, repr=False)  # each beam's elevation; None is even
    levelling: str = field(default="auto", repr=False)  # one of LEVELLINGS
    mount_xyz_m: tuple[float, float, float] = field(default=(0.0, 0.0, 0.0), repr=False)  # the origin, on the body
    clock_offset_us: int = field(default=0, repr=False)  # from a scan's time to the clock of the body's poses
    check: bool = field(default=True, repr=False)  # whether commands compare a recording with the profile

    def __post_init__(self) -> None:
        lengths = {"vfov_deg": 2, "mount_rpy_deg": 3, "origin_m": 3, "ego_box_m": 4, "mount_xyz_m": 3}
        lengths["beam_deg"] = self.beams
        for name, value in vars(self).items():
            if name in ("levelling", "check") or (value is None and name in ("height_m", "beam_deg")):
                continue
            items = tuple(value) if isinstance(value, (list, tuple, np.ndarray)) and name in lengths else (value,)
            numeric = all(isinstance(v, (int, float, np.number)) and math.isfinite(v) for v in items)
            if not numeric or len(items) != lengths.get(name, 1):
                wanted = f"{lengths[name]} numbers" if name in lengths else "a number"
                raise EdgekitError(f"{name} must be {wanted}, not {value!r:.80}")
            if name in lengths:
                object.__setattr__(self, name, tuple(map(float, items)))
        for name, least, most in (("beams", 1, MAX_BEAMS), ("columns", 2, MAX_COLUMNS)):
            count = getattr(self, name)
            if not isinstance(count, (int, np.integer)) or not least <= count <= most:
                raise EdgekitError(f"{name} must be a whole number from {least} to {most}, not {count!r}")
        if self.beam_deg and max(map(abs, self.beam_deg)) > 90:
            raise EdgekitError("beam_deg must be elevations within +-90")
        if not -90 <= self.vfov_deg[0] < self.vfov_deg[1] <= 90:
            raise EdgekitError(f"vfov_deg must be (lowest, highest) within +-90, not {self.vfov_deg}")
        if self.rate_hz <= 0 or self.intensity_max <= 0:
            raise EdgekitError("rate_hz and intensity_max must be positive")
        if str(self.levelling).lower() not in LEVELLINGS:
            raise EdgekitError(unknown_name("levelling", str(self.levelling), LEVELLINGS))
        if not isinstance(self.check, bool):
            raise EdgekitError(f"check must be true or false, not {self.check!r}")
        if self.clock_offset_us % 1 or abs(self.clock_offset_us) >= 2**61:
            raise EdgekitError(f"clock_offset_us must be whole microseconds, not {self.clock_offset_us!r}")
        object.__setattr__(self, "levelling", self.levelling.lower())
        object.__setattr__(self, "clock_offset_us", int(self.clock_offset_us))

    @property
    def body_from_scan(self) -> NDArray[np.float64]:
        """4x4: the scan's pose on a body with x forward, y left and z up."""
        pose = np.eye(4)
        for axis, angle in enumerate(np.radians(self.mount_rpy_deg)):
            u, v, turn = (axis + 1) % 3, (axis + 2) % 3, np.eye(4)
            turn[[u, v, v, u], [u, v, u, v]] = math.cos(angle), math.cos(angle), math.sin(angle), -math.sin(angle)
            pose = turn @ pose
        pose[:3, 3] = self.mount_xyz_m
        return pose

    @property
    def has_body_poses(self) -> bool:
        """Whether the profile sets the sensor apart from a body, so that a trajectory is the body's."""
        return any(self.mount_xyz_m) or self.clock_offset_us != 0


SENSORS = {
    "hdl64e": Sensor(64, 2048, (-24.9, 2.0)),
    "hdl32e": Sensor(
        32, 1090, (-30.0, 10.0), 20.0, 255.0, mount_rpy_deg=(0.0, 0.0, -90.0), ego_box_m=(-0.75, -1.3, 0.75, 2.3)
    ),
    # The same scans as published detectors read them: the car is left in, and nothing is shifted or levelled.
    "nuscenes": Sensor(
        32, 1090, (-30.0, 10.0), 20.0, 255.0, height_m=1.84, mount_rpy_deg=(0.0, 0.0, -90.0), levelling="mount"
    ),
    "vlp32c": Sensor(32, 1800, (-25.0, 15.0), intensity_max=255.0),
    "os1-128": Sensor(128, 1024, (-22.5, 22.5), intensity_max=255.0),
    # Two stacked VLP-32C, one upside down, stored in the frame of the rear axle.
    "argoverse": Sensor(64, 1800, (-25.0, 25.0), intensity_max=255.0, origin_m=(1.35, 0.0, 1.55)),
    "kitti": Sensor(64, 2048, (-24.9, 2.0), ego_box_m=(-1.4, -1.6, 2.7, 1.6)),  # the car, with its roof's echoes
}


def _merge(base: Mapping[str, Any], table: Mapping[str, Any]) -> dict[str, Any]:
    """A beam table gives the number of beams and their field, and those keys in turn replace the base's table."""
    beam_deg = table.get("beam_deg")
    implied: dict[str, Any] = {}
    if beam_deg is not None:
        if not (isinstance(beam_deg, list) and len(beam_deg) > 1 and all(type(v) in (int, float) for v in beam_deg)):
            raise EdgekitError(f"beam_deg must list the elevations of two beams or more, not {beam_deg!r:.80}")
        implied = {"beams": len(beam_deg), "vfov_deg": (min(beam_deg), max(beam_deg))}
    elif "beams" in table or "vfov_deg" in table:
        implied = {"beam_deg": None}
    return {**base, **implied, **table}


def load_sensor(source: str | os.PathLike[str] | Sensor) -> Sensor:
    """A profile by name, or from a TOML file whose `base` may name the profile that it changes."""
    return source if isinstance(source, Sensor) else load_profile(Sensor, SENSORS, source, merge=_merge)
