"""Simulated event-camera recordings with labels."""

from .clip import CLASSES, EventClip
from .scene import DEFAULT_SIZE, simulate_clip, simulate_pieces
from .settings import ON_FOOT, STREET
from .writer import write_scene

__all__ = [
    "CLASSES",
    "DEFAULT_SIZE",
    "ON_FOOT",
    "STREET",
    "EventClip",
    "simulate_clip",
    "simulate_pieces",
    "write_scene",
]
