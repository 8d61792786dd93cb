"""Seeded frames in the layout of KITTI's object benchmark, and imperfect detections for any such labels."""

import itertools
import math

import numpy as np
from scipy.spatial.transform import Rotation

from tests.nuscenes_data import box

# Length, width and height, and what a detector takes it for.
KINDS = {
    "Car": ((3.9, 1.6, 1.5), "car"),
    "Van": ((5.0, 1.9, 2.2), "car"),
    "Truck": ((9.0, 2.6, 3.2), "car"),
    "Pedestrian": ((0.8, 0.6, 1.75), "pedestrian"),
    "Person_sitting": ((0.8, 0.6, 1.3), "pedestrian"),
    "Cyclist": ((1.8, 0.6, 1.7), "cyclist"),
}
DETECTED_AS = {name.lower(): found for name, (_, found) in KINDS.items()}
PROJECTION = np.array([[720, 0, 610, 45], [0, 720, 173, 0.2], [0, 0, 1, 0.003]])
RECTIFY = Rotation.from_euler("xyz", (0.004, -0.007, 0.01)).as_matrix()
TO_CAMERA = np.array([[0, -1, 0, 0], [0, 0, -1, -0.08], [1, 0, 0, -0.27]])


def image_box(size, bottom, rotation_y):
    """Not clipped."""
    length, width, height = size
    corners = np.array(list(itertools.product((-length / 2, length / 2), (0, -height), (-width / 2, width / 2))))
    image = (Rotation.from_euler("y", rotation_y).apply(corners) + bottom) @ PROJECTION[:, :3].T + PROJECTION[:, 3]
    pixels = image[:, :2] / image[:, 2:]
    return np.array([*pixels.min(axis=0), *pixels.max(axis=0)])


def write_frames(root, seed=0, frames=60):
    rng = np.random.default_rng(seed)
    matrices = {"P2": PROJECTION, "R0_rect": RECTIFY, "Tr_velo_to_cam": TO_CAMERA}
    calibration = "".join(f"{name}: {' '.join(map(str, matrix.ravel()))}\n" for name, matrix in matrices.items())
    for folder in ("velodyne", "calib", "label_2"):
        (root / folder).mkdir(parents=True)
    for frame in range(frames):
        np.float32([9, 0, 0, 0]).tofile(root / f"velodyne/{frame:06}.bin")
        (root / f"calib/{frame:06}.txt").write_text(calibration)
        (root / f"label_2/{frame:06}.txt").write_text("".join(_rows(rng, 0 if frame == 3 else 16)))
    return root


def _rows(rng, count):
    name, bottom, rotation_y = "Car", np.array([0, 1.6, 20]), 0.0
    for _ in range(count):
        if rng.random() < 0.2:  # so close to the last that they compete for detections
            bottom = bottom + rng.normal(0, 0.1, 3)
        else:
            name, depth = rng.choice(list(KINDS), p=(0.3, 0.07, 0.03, 0.28, 0.07, 0.25)), rng.uniform(8, 58)
            bottom, rotation_y = np.array([rng.uniform(-0.85, 0.85) * depth, 1.6, depth]), rng.uniform(-3.1, 3.1)
        size = KINDS[name][0] * rng.uniform(0.95, 1.05, 3)
        rectangle = image_box(size, bottom, rotation_y).clip(0, (1241, 374, 1241, 374)).round()  # some are 25 px high
        alpha = math.remainder(rotation_y - math.atan2(bottom[0], bottom[2]), math.tau)
        values = " ".join(f"{value:.2f}" for value in (alpha, *rectangle, *size[::-1], *bottom, rotation_y))
        yield f"{name} {rng.choice([0, 0, 0, 0, 0.15, 0.3, 0.5, 0.7])} {rng.choice([0, 0, 0, 0, 1, 2, 3])} {values}\n"
    for left in rng.uniform(0, 1000, count // 8):
        yield f"DontCare -1 -1 -10 {left:.2f} 150 {left + 200:.2f} 260 -1 -1 -1 -1000 -1000 -1000 -10\n"


def detect(labels, seed=0, clutter=12):
    """Misses, doubles, turned boxes, wrong classes and false ones all round, with many equal scores."""
    rng, results = np.random.default_rng(seed), []
    for frame in labels:
        boxes = []
        for label in (*frame.boxes, *frame.ignored):
            for _ in range(rng.choice([0, 1, 1, 1, 2, 3])):
                error = rng.choice([0.02, 0.05, 0.15])
                center = label.center + rng.normal(0, error, 3) * label.size[1]
                yaw = label.yaw + rng.normal(0, error) + math.pi * (rng.random() < 0.1)
                name = DETECTED_AS.get(label.label, "car") if rng.random() < 0.9 else "cyclist"
                size = label.size * rng.uniform(1 - error, 1 + error, 3)
                boxes.append(box(name, rng.uniform(0.3, 1) - error, center, size, yaw, (0, 0)))
        for score, x, y, yaw in rng.uniform((0, -10, -25, -3), (0.7, 55, 25, 3), (clutter, 4)):
            size, name = KINDS[rng.choice(list(KINDS))]
            boxes.append(box(name, score, (x, y, -0.9), size, yaw, (0, 0)))
        results.append(boxes)
    return results
