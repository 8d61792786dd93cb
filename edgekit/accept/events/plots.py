"""The report's pictures of events, as data URLs."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import EngFormatter

from edgekit_runtime import EventBox

from ..plots import BLUE, IGNORED_COLOR, LABEL_COLOR, MUTED, NIGHT, RED, chart, class_colors, data_url, mark_budget
from .quality import EventScene
from .timing import EventTiming

MAX_DRAWN_BOXES, MIN_DRAWN_SCORE = 20, 0.2
_RATE_POINTS = 250
_BRIGHTER, _DARKER, _BACKGROUND = np.array([(0.95, 0.95, 0.9), (0.3, 0.42, 0.75), (0.04, 0.07, 0.125)])


def drawn_boxes(scene: EventScene) -> list[EventBox]:
    return [box for box in scene.boxes[:MAX_DRAWN_BOXES] if box.score >= MIN_DRAWN_SCORE]


def scene_picture(scene: EventScene, classes: Sequence[str]) -> str:
    rows, columns = scene.brighter.shape
    figure = Figure((5.4, 5.4 * np.clip(rows / columns, 0.2, 2)), facecolor=NIGHT)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    events = (scene.brighter + scene.darker)[..., None]
    tint = (scene.brighter[..., None] * _BRIGHTER + scene.darker[..., None] * _DARKER) / np.maximum(events, 1)
    strength = np.sqrt(np.minimum(events / np.percentile(events[events > 0] if events.any() else 1, 90), 1))
    axes.imshow(_BACKGROUND + strength * (tint - _BACKGROUND), extent=(0, columns, rows, 0), interpolation="auto")
    if scene.labels:
        for labelled, color in ((scene.labels.ignored, IGNORED_COLOR), (scene.labels.boxes, LABEL_COLOR)):
            for box in labelled:
                _outline(axes, box, facecolor=f"{color}20", edgecolor=color, linewidth=0.8)
    colors = class_colors(classes)
    for box in drawn_boxes(scene):
        _outline(axes, box, facecolor="none", edgecolor=colors[box.label], linewidth=1.6)
        backing = {"facecolor": colors[box.label], "linewidth": 0, "pad": 1}
        x, y = np.maximum(box.xywh[:2], 0)
        axes.text(x, y, f"{box.score:.2f}", color=NIGHT, fontsize=9, va="top", bbox=backing, clip_on=True)
    return data_url(figure)


def _outline(axes: Axes, box: EventBox, facecolor: str, edgecolor: str, linewidth: float) -> None:
    x, y, width, height = box.xywh
    # As an artist, so that a box over the edge does not move the axes' limits.
    axes.add_artist(Rectangle((x, y), width, height, facecolor=facecolor, edgecolor=edgecolor, linewidth=linewidth))


def latency_distribution(timing: EventTiming, budget_us: float) -> str:
    figure, axes = chart("latency of an event (µs)", "share that is slower")
    totals = timing.totals
    if totals.latencies.any():
        first, last = np.flatnonzero(totals.latencies)[[0, -1]]
        edges_us = np.minimum(totals.edges_ns[: last + 1], totals.counts["max_latency_ns"]) / 1000
        events = totals.latencies.sum() + totals.counts["shed"]
        slower = 1 - (totals.latencies.cumsum() - totals.latencies)[: last + 1] / events
        axes.loglog(edges_us[first:], slower[first:], color=BLUE, drawstyle="steps-pre")
        axes.axvline(budget_us, color=RED, linestyle="--", linewidth=1, label="budget")
        axes.legend(frameon=False)
    return data_url(figure)


def rate_timeline(timing: EventTiming) -> str:
    figure, axes = chart("time (s)", "events a second")
    ends_s = np.array([result.due_ns / 1e9 for result in timing.results])
    last = np.unique(np.linspace(0, len(ends_s) - 1, _RATE_POINTS).round().astype(int))
    edges_s = np.append(0, ends_s[last])
    for name, color in (("received", MUTED), ("processed", BLUE), ("shed", RED)):
        counts = np.diff(np.cumsum([result.counts[name] for result in timing.results])[last], prepend=0)
        if counts.any():
            rates_hz = counts / np.maximum(np.diff(edges_s), timing.period_us / 1e6)
            axes.stairs(rates_hz, edges_s, baseline=None, color=color, label=name)
    if axes.patches:
        axes.legend(frameon=False, ncols=3, loc="lower right", bbox_to_anchor=(1, 1))
        axes.set_yscale("log")
        axes.set_ylim(max(axes.get_ylim()[0] / 3, 1), 3 * axes.get_ylim()[1])
        axes.minorticks_off()
    axes.yaxis.set_major_formatter(EngFormatter())
    return data_url(figure)


def slowest_timeline(timing: EventTiming, budget_us: float) -> str:
    figure, axes = chart("time (s)", "slowest event of a period (µs)")
    periods = [result for result in timing.results if result.slowest_ns]
    slowest_us = [result.slowest_ns / 1000 for result in periods]
    axes.plot([result.due_ns / 1e9 for result in periods], slowest_us, ".", color=BLUE, markersize=2.5)
    mark_budget(axes, budget_us, slowest_us)
    return data_url(figure)
