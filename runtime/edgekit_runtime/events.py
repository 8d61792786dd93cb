"""Camera events as NumPy arrays."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .boxes import EventBox
from .errors import EdgekitError
from .native import ffi

EVENT_DTYPE = np.dtype([("t", "<i8"), ("x", "<u2"), ("y", "<u2"), ("p", "<i4")])  # an edgekit_event
FIELDS = ("t", "x", "y", "p")
OUTSIDE = 2**16 - 1

Events = NDArray[np.void]


def as_events(events: ArrayLike) -> Events:
    """From a structured array with fields t (microseconds), x, y and p, or from those as four columns.
    Coordinates that no sensor has stay outside, and do not wrap round."""
    array = np.asarray(events)
    if array.dtype == EVENT_DTYPE:
        return np.ascontiguousarray(array.reshape(-1))
    if array.shape == (0,) and not array.dtype.names:
        return np.empty(0, EVENT_DTYPE)
    t, x, y, p = _columns(array)
    if t.dtype.kind == "f" and not (np.abs(t) < 2.0**63).all():
        raise EdgekitError("the events' times must be finite microseconds")
    if t.dtype.kind == "f" and (t != np.rint(t)).any():
        raise EdgekitError("the events' times must be whole microseconds; these look like seconds or milliseconds")
    return pack_events(t, x, y, p)


def pack_events(t_us: NDArray[Any], x: NDArray[Any], y: NDArray[Any], p: NDArray[Any]) -> Events:
    """From columns, of which the times have been checked. Polarity becomes 0 or 1."""
    result = np.empty(len(t_us), EVENT_DTYPE)
    result["t"], result["p"] = t_us, p > 0
    for name, values in (("x", x), ("y", y)):
        fits = np.can_cast(values.dtype, np.uint16)
        result[name] = values if fits else np.where((values >= 0) & (values < OUTSIDE), values, np.uint16(OUTSIDE))
    return result


def _columns(array: NDArray[Any]) -> list[NDArray[Any]]:
    names = {name.lower(): name for name in array.dtype.names or ()}
    if names.keys() >= set(FIELDS):
        columns = [array[names[name]].reshape(-1) for name in FIELDS]
    else:
        columns = list(array.T) if not names and array.ndim == 2 else []
    if len(columns) != len(FIELDS) or any(column.dtype.kind not in "biuf" for column in columns):
        raise EdgekitError(f"events need the fields or columns t, x, y and p, not {array.dtype} {array.shape}")
    return columns


def read_event_boxes(data: Any, classes: Sequence[str]) -> list[EventBox]:
    """Boxes from the bytes of an array of edgekit_event_box."""
    words = np.frombuffer(data, np.float32).reshape(-1, ffi.sizeof("edgekit_event_box") // 4)
    labels = words[:, 0].view(np.int32).tolist()
    return [EventBox(classes[i], row[1], (row[2], row[3], row[4], row[5])) for i, row in zip(labels, words.tolist())]
