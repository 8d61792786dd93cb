"""The scoring of `accept`, for users' own loops."""

from edgekit.score.detection import DetectionMetrics, DetectionScore

__all__ = ["DetectionMetrics", "DetectionScore"]
