"""LiDAR perception, compiled for one board. Importing this loads neither PyTorch nor TVM."""

from edgekit_runtime import Box, EdgekitError, Eventifier, Sensor, load_sensor

__all__ = ["Box", "EdgekitError", "Eventifier", "Sensor", "load_sensor"]
