"""Reads scans, poses, times and labels. Light: it needs NumPy, and plyfile only for PLY."""

from .frame_labels import CLASSES, FrameLabels
from .json_labels import box_from_dict, box_to_dict
from .labels import read_labels
from .recording import Recording, Scan, open_recording

__all__ = [
    "CLASSES",
    "FrameLabels",
    "Recording",
    "Scan",
    "box_from_dict",
    "box_to_dict",
    "open_recording",
    "read_labels",
]
