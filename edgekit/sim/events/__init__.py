"""Simulated event-camera recordings with labels."""

from .clip import CLASSES, EventClip
from .scene import simulate_clip, simulate_pieces

__all__ = ["CLASSES", "EventClip", "simulate_clip", "simulate_pieces"]
