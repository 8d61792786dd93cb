"""Loads and runs edgekit bundles. Needs only NumPy and cffi."""

from .boxes import Box
from .errors import EdgekitError
from .eventifier import Eventifier, PointEvents
from .sensors import Sensor, load_sensor

__all__ = ["Box", "EdgekitError", "Eventifier", "PointEvents", "Sensor", "load_sensor"]
