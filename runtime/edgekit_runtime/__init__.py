"""Loads and runs edgekit bundles. Needs only NumPy and cffi."""

from .boxes import Box
from .errors import EdgekitError
from .sensors import Sensor, load_sensor

__all__ = ["Box", "EdgekitError", "Sensor", "load_sensor"]
