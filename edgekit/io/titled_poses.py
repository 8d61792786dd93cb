"""Poses in a table with named columns, as loggers, spreadsheets and `rostopic echo -p` write them."""

from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import numpy as np

from edgekit_runtime import EdgekitError

from .files import blame, number, whole_number
from .timeline import to_microseconds
from .titles import Cell, find_titles
from .trajectory import rigid, rotation_from_angles, rotation_from_quaternion

_QUATERNION, _ANGLES = ("qw", "qx", "qy", "qz"), ("roll", "pitch", "yaw")
_ROLES = {
    "time": r".*header_stamp (.*_)?stamp_secs? time_?stamp|stamp|time|t|ts secs?|seconds .*_time(_?stamp)?",
    "nanoseconds": r"(.*_)?(nanosec|nsec)s?",
    **{axis: rf"{axis} [tp]_?{axis} (.*_)?(pos|position|trans|translation)_?{axis} p_rs_r_{axis}" for axis in "xyz"},
    **{f"q{axis}": rf"[qr]_?{axis} (.*_)?(quat|quaternion|orientation|rot|rotation|q_rs)_?{axis}" for axis in "xyz"},
    "qw": r"[qr]_?w (.*_)?(quat|quaternion|orientation|rot|rotation|q_rs)_?w w",
    **{angle: angle for angle in _ANGLES},
}
_MICROSECONDS = {"s": 6, "ms": 3, "us": 0, "ns": -3}  # as powers of ten


def read_titled_poses(path: Path) -> Iterator[tuple[str, int | None, np.ndarray]]:
    """(place for messages, time, pose) of each row; nothing unless the titles name a position and a rotation."""
    titles = find_titles(path, _ROLES, {*"xyz", *_QUATERNION}) or find_titles(path, _ROLES, {*"xyz", *_ANGLES})
    if titles is None:
        return
    has_quaternion = titles.columns.keys() >= set(_QUATERNION)
    if not has_quaternion and any(titles.columns[angle][1] not in ("rad", "deg") for angle in _ANGLES):
        raise EdgekitError(f"{path}: the angles have no unit; title them as roll_rad or roll_deg, and so on")
    if "time" not in titles.columns and titles.width == 8:
        titles.columns["time"] = min(set(range(8)) - {column for column, _ in titles.columns.values()}, default=0), ""
    for place, cells in titles.rows(path):
        with blame(place):
            if has_quaternion:
                rotation = rotation_from_quaternion(np.array([number(cells[part].text) for part in _QUATERNION]))
            else:
                rotation = rotation_from_angles(*(cells[angle].radians() for angle in _ANGLES))
            row = place, _time_us(cells), rigid(rotation, [cells[axis].metres() for axis in "xyz"])
        yield row


def _time_us(cells: dict[str, Cell]) -> int | None:
    if "time" not in cells:
        return None
    text, unit = cells["time"]
    t_us = to_microseconds(text)
    if unit in _MICROSECONDS:
        t_us = round(Decimal(text.replace(",", ".")).scaleb(_MICROSECONDS[unit]))
    return t_us + (round(whole_number(cells["nanoseconds"].text) / 1000) if "nanoseconds" in cells else 0)
