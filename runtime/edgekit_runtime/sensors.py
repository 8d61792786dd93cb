"""LiDAR profiles: the beam grid, the mounting and the intensity scale."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass

import numpy as np

from .errors import EdgekitError
from .profiles import load_profile

MAX_BEAMS = 512
MAX_COLUMNS = 16384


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

    def __post_init__(self) -> None:
        lengths = {"vfov_deg": 2, "mount_rpy_deg": 3, "origin_m": 3, "ego_box_m": 4}
        for name, value in vars(self).items():
            if value is None and name == "height_m":
                continue
            items = tuple(value) if isinstance(value, (list, tuple, np.ndarray)) and name in lengths else (value,)
            numeric = all(isinstance(v, (int, float, np.number)) and math.isfinite(v) for v in items)
            if not numeric or len(items) != lengths.get(name, 1):
                wanted = f"{lengths[name]} numbers" if name in lengths else "a number"
                raise EdgekitError(f"{name} must be {wanted}, not {value!r}")
            if name in lengths:
                object.__setattr__(self, name, tuple(map(float, items)))
        for name, least, most in (("beams", 1, MAX_BEAMS), ("columns", 2, MAX_COLUMNS)):
            count = getattr(self, name)
            if not isinstance(count, (int, np.integer)) or not least <= count <= most:
                raise EdgekitError(f"{name} must be a whole number from {least} to {most}, not {count!r}")
        if not -90 <= self.vfov_deg[0] < self.vfov_deg[1] <= 90:
            raise EdgekitError(f"vfov_deg must be (lowest, highest) within +-90, not {self.vfov_deg}")
        if self.rate_hz <= 0 or self.intensity_max <= 0:
            raise EdgekitError("rate_hz and intensity_max must be positive")


SENSORS = {
    "hdl64e": Sensor(64, 2048, (-24.9, 2.0)),
    "hdl32e": Sensor(
        32, 1090, (-30.0, 10.0), 20.0, 255.0, mount_rpy_deg=(0.0, 0.0, -90.0), ego_box_m=(-0.75, -1.3, 0.75, 2.3)
    ),
    # The same scans as published detectors read them: the car is left in, and nothing is shifted.
    "nuscenes": Sensor(32, 1090, (-30.0, 10.0), 20.0, 255.0, height_m=1.84, mount_rpy_deg=(0.0, 0.0, -90.0)),
    "vlp32c": Sensor(32, 1800, (-25.0, 15.0), intensity_max=255.0),
    "os1-128": Sensor(128, 1024, (-22.5, 22.5), intensity_max=255.0),
    # Two stacked VLP-32C, one upside down, stored in the frame of the rear axle.
    "argoverse": Sensor(64, 1800, (-25.0, 25.0), intensity_max=255.0, origin_m=(1.35, 0.0, 1.55)),
}


def load_sensor(source: str | os.PathLike[str] | Sensor) -> Sensor:
    """A profile by name, or from a TOML file whose `base` may name the profile that it changes."""
    return source if isinstance(source, Sensor) else load_profile(Sensor, SENSORS, source)
