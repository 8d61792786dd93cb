"""Seeded scans and poses."""

import numpy as np
from scipy.spatial.transform import Rotation


def pose_of(x=0.0, y=0.0, z=0.0, rpy=(0.0, 0.0, 0.0)):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_euler("xyz", rpy).as_matrix(), (x, y, z)
    return pose


def random_pose(rng):
    return pose_of(*rng.normal(0, [0.5, 0.2, 0.02]), rng.normal(0, [0.005, 0.005, 0.05]))


def yard(rng, count, height_m=1.7):
    """A floor and a round wall, with noise and a few strays; rows of x, y, z, intensity."""
    azimuth, elevation = rng.uniform(-np.pi, np.pi, count), rng.uniform(-0.5, 0.1, count)
    rays = np.stack([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)], 1)
    distance = np.minimum(25.0, height_m / np.maximum(-rays[:, 2], 1e-3)) + rng.normal(0, 0.03, count)
    distance *= np.where(rng.random(count) < 0.05, rng.uniform(0.3, 1, count), 1)
    return np.column_stack([rays * distance[:, None], rng.random(count)]).astype(np.float32)
