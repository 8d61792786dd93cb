"""Pictures of point clouds, as data URLs."""

import math

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from ..clouds import REACH_M
from ..plots import NIGHT, data_url
from .quality import CompletedScene

WIDTH_PX, DPI = 850, 170
NEAR_M, TILT_DEG = 24.0, 50.0
COLORED_M = 4.0  # from the ground up


def scene_pictures(scene: CompletedScene) -> dict[str, dict[str, str]]:
    """Each cloud in each view, with the same colours."""
    heights_m = scene.clouds["scan"][:, 2]
    ground_m = float(np.percentile(heights_m, 20)) if len(heights_m) else 0.0
    near = {name: points for name, points in scene.clouds.items() if name != "map"}
    return {
        "near": {name: _picture(points, ground_m, NEAR_M, TILT_DEG, 0.66) for name, points in near.items()},
        "above": {name: _picture(points, ground_m, REACH_M, 0, 1) for name, points in scene.clouds.items()},
    }


def _picture(points: np.ndarray, ground_m: float, reach_m: float, tilt_deg: float, aspect: float) -> str:
    """A pixel a point, with x to the right, tilted away from straight down. Matplotlib's markers would take seconds."""
    sine, cosine = math.sin(math.radians(tilt_deg)), math.cos(math.radians(tilt_deg))
    x, y, z = points[:, 0], points[:, 1], points[:, 2] - ground_m
    height_px, scale = round(WIDTH_PX * aspect), WIDTH_PX / 2 / reach_m
    columns, rows = WIDTH_PX / 2 + x * scale, height_px / 2 - (y * cosine + z * sine) * scale
    inside = (columns >= 0) & (columns < WIDTH_PX) & (rows >= 0) & (rows < height_px)
    # Along a ray from above, the highest point is the nearest.
    highest_m = np.full((height_px, WIDTH_PX), -np.inf, np.float32)
    np.maximum.at(highest_m, (rows[inside].astype(int), columns[inside].astype(int)), z[inside].astype(np.float32))
    image = colormaps["turbo"](np.clip(0.2 + 0.7 * highest_m / COLORED_M, 0.08, 0.9))[..., :3]
    image[np.isinf(highest_m)] = to_rgb(NIGHT)
    figure = Figure((WIDTH_PX / DPI, height_px / DPI), dpi=DPI, facecolor=NIGHT)
    figure.figimage(image)
    return data_url(figure)
