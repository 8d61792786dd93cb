"""The report's pictures, as data URLs."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from edgekit.score.detection import footprint
from edgekit_runtime import Box

from .quality import Scene
from .timing import Timing

MIN_DRAWN_SCORE = 0.3
CLASS_COLORS = ("#38bdf8", "#fb7185", "#fbbf24", "#a78bfa", "#f97316", "#e879f9", "#2dd4bf", "#f8fafc")
LABEL_COLOR, IGNORED_COLOR = "#4ade80", "#94a3b8"
NIGHT, MUTED, BLUE, RED, AMBER = "#0b1220", "#94a3b8", "#2563eb", "#dc2626", "#d97706"
_LINEAR_FRAMES = 200  # among more, a few late frames would be too low to see
_INK, _GRID = "#475569", "#e2e8f0"
_MIN_REACH_M, _MARGIN_M, _RING_M = 25.0, 4.0, 10.0


def class_colors(classes: Sequence[str]) -> dict[str, str]:
    return {name: CLASS_COLORS[index % len(CLASS_COLORS)] for index, name in enumerate(classes)}


def birds_eye(scene: Scene, classes: Sequence[str]) -> str:
    boxes = [box for box in scene.boxes if box.score >= MIN_DRAWN_SCORE]
    centers = np.abs(np.reshape([box.center[:2] for box in boxes], (-1, 2)))
    reach_m = np.max(centers + _MARGIN_M, initial=_MIN_REACH_M)
    side_m = np.max(centers[:, 1] + _MARGIN_M, initial=reach_m / 2)
    figure = Figure((12, 12 * side_m / reach_m), facecolor=NIGHT)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-reach_m, reach_m), ylim=(-side_m, side_m))
    axes.set_axis_off()
    angles = np.linspace(0, 2 * np.pi, 200)
    for ring_m in np.arange(_RING_M, reach_m, _RING_M)[:30]:
        axes.plot(ring_m * np.cos(angles), ring_m * np.sin(angles), color="#1e293b", linewidth=0.8, zorder=0)
        axes.text(ring_m, 0, f"{ring_m:g} m", color=MUTED, fontsize=7, ha="right", va="center")

    points = scene.scan.points[(np.abs(scene.scan.points[:, :3]) < reach_m).all(axis=1)]
    if len(points):
        points = points[points[:, 2].argsort()]  # the highest on top
        low_m = np.percentile(points[:, 2], 20)
        shade = 0.32 + 0.6 * np.clip((points[:, 2:3] - low_m) / 1.5, 0, 1)
        axes.scatter(points[:, 0], points[:, 1], s=0.7, c=shade * (0.85, 0.92, 1.0), marker="s", linewidths=0)
    axes.plot(0, 0, marker=">", color="white", markersize=7)

    if scene.labels:
        for labelled, color in ((scene.labels.ignored, IGNORED_COLOR), (scene.labels.boxes, LABEL_COLOR)):
            corners = [footprint(box) for box in labelled]
            axes.add_collection(PolyCollection(corners, facecolors=f"{color}40", edgecolors=color, linewidths=0.6))
    colors = class_colors(classes)
    axes.add_collection(LineCollection([_outline(box) for box in boxes], colors=[colors[box.label] for box in boxes]))
    return data_url(figure)


def _outline(box: Box) -> np.ndarray:
    """From the centre to the front, and once round."""
    corners = footprint(box)
    front = (corners[0] + corners[3]) / 2
    return np.array([box.center[:2], front, *corners, front])


def latency_distribution(timing: Timing, budget_ms: float) -> str:
    figure, axes = chart("latency (ms)", "frames")
    latencies_ms = [sample.latency_ms for sample in timing.ran]
    axes.hist(latencies_ms, bins=50, color=BLUE, log=len(latencies_ms) > _LINEAR_FRAMES)
    if _budget_is_near(budget_ms, latencies_ms):
        axes.axvline(budget_ms, color=RED, linestyle="--", linewidth=1, label="budget")
        axes.legend(frameon=False)
    return data_url(figure)


def latency_timeline(
    times_ms: Sequence[float], latencies: Sequence[float], budget_ms: float, label: str = "latency (ms)"
) -> str:
    figure, axes = chart("time (s)", label)
    times_s, latencies_ms = np.array(times_ms) / 1000, np.array(latencies)
    ran = np.isfinite(latencies_ms)
    late = ran & (latencies_ms > budget_ms)
    axes.plot(times_s[ran], latencies_ms[ran], ".-", color=BLUE, linewidth=0.7, markersize=2.5)
    axes.plot(times_s[late], latencies_ms[late], ".", color=RED, markersize=4)
    if not ran.all():
        axes.plot(times_s[~ran], np.zeros((~ran).sum()), "x", color=RED, markersize=4, label="dropped", clip_on=False)
    mark_budget(axes, budget_ms, latencies_ms[ran].tolist())
    return data_url(figure)


def level_timeline(timing: Timing) -> str:
    ran = timing.ran
    levels = [sample.level for sample in ran]
    names = ["full work", *timing.ladder[1 : max(levels) + 1]]
    figure, axes = chart("time (s)", "", size=(11, 1 + 0.25 * len(names)))
    times_s = [sample.arrival_ms / 1000 for sample in ran]
    axes.plot(times_s, levels, color=MUTED, linewidth=0.7, drawstyle="steps-post")
    axes.scatter(times_s, levels, s=10, c=np.where(np.array(levels)[:, None], to_rgb(AMBER), to_rgb(BLUE)), zorder=2)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    return data_url(figure)


def series_timeline(points: Sequence[tuple[float, float]], label: str) -> str:
    figure, axes = chart("time (s)", label)
    times_s, values = np.transpose(points)
    axes.plot(times_s, values, color=BLUE)
    axes.set_ylim(min(values.min(), 0), 1.1 * max(values.max(), 1))
    return data_url(figure)


def mark_budget(axes: Axes, budget: float, latencies: Sequence[float]) -> None:
    """Finishes a plot of latencies over time."""
    if _budget_is_near(budget, latencies):
        axes.axhline(budget, color=RED, linestyle="--", linewidth=1, label="budget")
    if axes.get_legend_handles_labels()[0]:
        axes.legend(frameon=False)
    axes.set_ylim(bottom=0)


def _budget_is_near(budget: float, latencies: Sequence[float]) -> bool:
    """A distant budget would squeeze the data into a line."""
    return budget <= 3 * max(latencies, default=0)


def chart(x_label: str, y_label: str, size: tuple[float, float] = (5.4, 2.9)) -> tuple[Figure, Axes]:
    figure = Figure(size, layout="constrained")
    axes = figure.add_subplot(axisbelow=True)
    axes.set_xlabel(x_label, color=_INK, fontsize=9)
    axes.set_ylabel(y_label, color=_INK, fontsize=9)
    axes.tick_params(colors=_INK, labelsize=9, length=0)
    axes.grid(color=_GRID)
    axes.spines[:].set_visible(False)
    return figure, axes


def data_url(figure: Figure) -> str:
    """PNG, whose size does not grow with the number of frames or points."""
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=170, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(data.getvalue()).decode()
