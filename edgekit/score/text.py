"""Scores as tables for a terminal."""

from collections.abc import Iterable

from . import kitti, nuscenes

_ERROR_TITLES = ("ATE", "ASE", "AOE", "AVE", "AAE")


def describe_nuscenes(score: nuscenes.NuScenesScore) -> list[str]:
    scope = "nuScenes" if score.official else "By nuScenes' rules, not its official figures"
    rows = [["class", "labels", "AP", *(f"{distance_m:g} m" for distance_m in nuscenes.DISTANCES_M), *_ERROR_TITLES]]
    for name, part in score.classes.items():
        figures = (part.ap, *part.ap_by_distance.values(), *part.errors.values())
        rows.append([name, f"{part.labels:,}", *_cells(figures, ".3f")])
    blanks = [""] * len(nuscenes.DISTANCES_M)
    rows.append(["mean", "", f"{score.mean_ap:.3f}", *blanks, *_cells(score.errors.values(), ".3f")])
    return [f"{scope}: mAP {score.mean_ap:.4f}, NDS {score.nds:.4f}, on {score.frames:,} frames", *_aligned(rows)]


def describe_kitti(score: kitti.KittiScore) -> list[str]:
    rows = [["", *kitti.DIFFICULTIES]]
    for name, part in score.classes.items():
        rows.append([f"{name} labels", *(f"{count:,}" for count in part.labels.values())])
        for measure, aps in part.ap.items():
            percentages = (None if ap is None else 100 * ap for ap in aps.values())
            rows.append([f"  {measure.upper()} at IoU {part.min_iou}", *_cells(percentages, ".2f")])
    return [f"KITTI: AP in % at {kitti.RECALL_POINTS} recall points, on {score.frames:,} frames", *_aligned(rows)]


def _cells(values: Iterable[float | None], style: str) -> list[str]:
    return ["-" if value is None else format(value, style) for value in values]


def _aligned(rows: list[list[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows]
