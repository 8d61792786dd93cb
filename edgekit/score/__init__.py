"""Scores detections by the rules of the nuScenes and KITTI benchmarks, and writes their submission files."""

from .kitti import KittiScore, score_kitti
from .kitti_format import write_kitti_submission
from .nuscenes import NuScenesScore, score_nuscenes, without_unseen
from .nuscenes_format import write_nuscenes_submission
from .results import BoxTable, read_results

__all__ = [
    "BoxTable",
    "KittiScore",
    "NuScenesScore",
    "read_results",
    "score_kitti",
    "score_nuscenes",
    "without_unseen",
    "write_kitti_submission",
    "write_nuscenes_submission",
]
