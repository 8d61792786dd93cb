"""LiDAR perception, compiled for one board. Importing this loads neither PyTorch nor TVM."""

from edgekit_runtime import Box, EdgekitError, Eventifier, Frame, Pipeline, PointEvents, Sensor, load, load_sensor

__all__ = ["Box", "EdgekitError", "Eventifier", "Frame", "Pipeline", "PointEvents", "Sensor", "load", "load_sensor"]
