"""Event-camera profiles: the sensor's size and its filters."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any, Sequence, Union

import numpy as np

from .errors import EdgekitError
from .native import constants, ffi, new_struct
from .profiles import load_profile

MAX_SIDE = constants.EDGEKIT_MAX_CAMERA_SIDE
WHOLE_LIMITS = {"width": (1, MAX_SIDE), "height": (1, MAX_SIDE), "refractory_us": (0, 10**6), "downscale": (0, 256)}
MAX_RATE_HZ = 1e9


@dataclass(frozen=True)
class Camera:
    """The filters apply in this order, and zero turns one off. All is in the sensor's pixels, and so are the boxes."""

    width: int
    height: int
    crop: tuple[int, int, int, int] = (0, 0, 0, 0)  # x, y, width, height
    hot_pixels: tuple[tuple[int, int], ...] = ()  # x and y of those that are always muted
    hot_pixel_hz: float = 0.0  # mutes a pixel for as long as it fires faster than this
    refractory_us: int = 0
    flip_x: bool = False
    flip_y: bool = False
    downscale: int = 0  # zero leaves it to the model
    max_rate_hz: float = 0.0

    def __post_init__(self) -> None:
        for name, (least, most) in WHOLE_LIMITS.items():
            value = getattr(self, name)
            if not _whole([value], 1) or not least <= value <= most:
                raise EdgekitError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")
        for name in ("hot_pixel_hz", "max_rate_hz"):
            value = getattr(self, name)
            if not isinstance(value, (int, float, np.number)) or not (value == 0 or 1 <= value <= MAX_RATE_HZ):
                raise EdgekitError(f"{name} must be 0, or from 1 to {MAX_RATE_HZ:,.0f}, not {value!r}")
        for name in ("flip_x", "flip_y"):
            if getattr(self, name) not in (False, True):
                raise EdgekitError(f"{name} must be true or false, not {getattr(self, name)!r}")
        sensor = f"the {self.width}x{self.height} sensor"
        if not _whole(self.crop, 4) or (any(self.crop) and not self._holds(*self.crop)):
            raise EdgekitError(f"crop must be x, y, width, height within {sensor}, not {self.crop!r}")
        for pixel in self.hot_pixels if isinstance(self.hot_pixels, (list, tuple, np.ndarray)) else [self.hot_pixels]:
            if not _whole(pixel, 2) or not self._holds(pixel[0], pixel[1], 1, 1):
                raise EdgekitError(f"hot_pixels must be pairs of x and y within {sensor}, not {pixel!r}")
        object.__setattr__(self, "crop", tuple(map(int, self.crop)))
        object.__setattr__(self, "hot_pixels", tuple((int(x), int(y)) for x, y in self.hot_pixels))

    def _holds(self, x: int, y: int, width: int, height: int) -> bool:
        return 0 <= x < x + width <= self.width and 0 <= y < y + height <= self.height

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height


def _whole(values: Any, count: int) -> bool:
    listed = isinstance(values, (list, tuple, np.ndarray)) and len(values) == count
    return listed and all(isinstance(value, (int, np.integer)) for value in values)


CAMERAS = {
    "davis240": Camera(240, 180),
    "gen1": Camera(304, 240),
    "davis346": Camera(346, 260),
    "gen3": Camera(640, 480, hot_pixel_hz=2000.0, max_rate_hz=150_000.0),
    "gen4": Camera(1280, 720, hot_pixel_hz=2000.0, max_rate_hz=150_000.0),
}

CameraSource = Union[str, "os.PathLike[str]", Camera]


def load_camera(source: CameraSource | None, size: Sequence[int] | None = None) -> Camera | None:
    """A profile by name or from a TOML file, which may leave the size to `size`; or else a plain camera of that
    size. None if there is neither."""
    if size is not None and not _whole(size, 2):
        raise EdgekitError(f"the event size must be (width, height), not {size!r}")
    sides: dict[str, Any] = {} if size is None else {"width": size[0], "height": size[1]}
    if source is None:
        return Camera(**sides) if sides else None
    camera = source if isinstance(source, Camera) else load_profile(Camera, CAMERAS, source, sides)
    if size is not None and camera.size != tuple(size):
        raise EdgekitError(f"the camera is {camera.width}x{camera.height}, but the events are {size[0]}x{size[1]}")
    return camera


def camera_fields(camera: Camera) -> dict[str, Any]:
    """The fields of an edgekit_camera after its size, in order, with 0 for the pointer to the hot pixels."""
    values = {**vars(camera), "hot_pixels": 0, "hot_pixel_count": len(camera.hot_pixels)}
    return {name: values[name] for name, _field in ffi.typeof("edgekit_camera").fields[1:]}


class CameraView:
    """An edgekit_camera, and the list that it points to."""

    def __init__(self, camera: Camera) -> None:
        self.pixels = ffi.new("uint16_t[]", [value for pixel in camera.hot_pixels for value in pixel])
        self.struct = new_struct("edgekit_camera", **{**camera_fields(camera), "hot_pixels": self.pixels})
