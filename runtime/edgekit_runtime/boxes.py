"""Boxes, as results and labels hold them."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Box:
    """Metres and radians, in the frame of the scan. The fields are the keys of a box in results.jsonl."""

    label: str
    score: float
    center: tuple[float, float, float]
    size: tuple[float, float, float]  # length, width, height
    yaw: float  # counter-clockwise from +x
    velocity: tuple[float, float]  # m/s over the ground; NaN where a label or a detector has none


@dataclass(frozen=True)
class EventBox:
    """In the sensor's pixels. The fields are the keys of a box in results.jsonl."""

    label: str
    score: float
    xywh: tuple[float, float, float, float]  # top-left corner and size
