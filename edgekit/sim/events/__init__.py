"""Simulated event-camera recordings with labels."""

from .clip import CLASSES, EventClip

__all__ = ["CLASSES", "EventClip"]
