"""Loads and runs edgekit bundles. Needs only NumPy and cffi."""

from .boxes import Box
from .errors import EdgekitError
from .eventifier import Eventifier, PointEvents
from .pipeline import Frame, Pipeline, load
from .sensors import Sensor, load_sensor

__all__ = ["Box", "EdgekitError", "Eventifier", "Frame", "Pipeline", "PointEvents", "Sensor", "load", "load_sensor"]
