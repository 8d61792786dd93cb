"""The names that users import from edgekit_runtime, or from edgekit."""

from .boxes import Box, EventBox
from .cameras import Camera, load_camera
from .decoder import EventDecoder
from .errors import EdgekitError
from .eventifier import Eventifier, PointEvents
from .events import EVENT_DTYPE
from .frames import Frame
from .pipeline import Pipeline, load
from .placement import Placement
from .profiling import write_trace
from .sensors import Sensor, load_sensor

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
