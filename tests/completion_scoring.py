"""Scores a completion bundle and the trivial answers against the map of a drive."""

import tempfile
from pathlib import Path

import numpy as np

import edgekit
from edgekit.accept.clouds import Scores, score_clouds, scored_part, trivial_answers
from edgekit.io.maps import DriveMap

KITTI_RAW = "data/kitti_raw_0005/2011_09_26/2011_09_26_drive_0005_sync"


def score_drive(bundle, recording, frames):
    """For each frame, the number of completed points and each answer's scores. The scans' z must be up."""
    with tempfile.TemporaryDirectory() as folder, edgekit.load(bundle, sensor=recording.sensor, threads=1) as pipeline:
        drive_map, rows = DriveMap(recording, recording.sensor, Path(folder)), []
        for scan in (recording[frame] for frame in frames):
            completed = pipeline.push_scan(scan.points, scan.pose, scan.t_us).completed
            answers = {"completed": scored_part(completed), **trivial_answers(scored_part(scan.points))}
            rows.append((len(completed), score_clouds(answers, scored_part(drive_map.around(scan.pose)))))
    return rows


def summary(rows):
    """The fewest points, the mean scores, and the share by which the Chamfer distance is under the best trivial one."""
    means = {name: Scores(*np.mean([scores[name] for _, scores in rows], axis=0).tolist()) for name in rows[0][1]}
    trivial_m = min(scores.chamfer_m for name, scores in means.items() if name != "completed")
    return min(count for count, _ in rows), means, 1 - means["completed"].chamfer_m / trivial_m
