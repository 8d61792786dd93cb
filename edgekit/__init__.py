"""LiDAR and event-camera perception, compiled for one board. Importing this loads neither PyTorch nor TVM."""

from edgekit_runtime import (
    EVENT_DTYPE,
    Box,
    Camera,
    EdgekitError,
    EventBox,
    EventDecoder,
    Eventifier,
    Frame,
    Pipeline,
    Placement,
    PointEvents,
    Sensor,
    load,
    load_camera,
    load_sensor,
    write_trace,
)

__all__ = [
    "EVENT_DTYPE",
    "Box",
    "Camera",
    "EdgekitError",
    "EventBox",
    "EventDecoder",
    "Eventifier",
    "Frame",
    "Pipeline",
    "Placement",
    "PointEvents",
    "Sensor",
    "load",
    "load_camera",
    "load_sensor",
    "write_trace",
]
