"""Writes events in the formats and folder layouts that edgekit reads, without using edgekit."""

import numpy as np

GEN1_FIELDS = [("x", "<f4"), ("y", "<f4"), ("w", "<f4"), ("h", "<f4"), ("class_id", "u1")]


def made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def columns(events, order="txyp"):
    return np.stack([events[name].astype(np.int64) for name in order], axis=1)


def write_dat(path, events, header="% Version 2\n% Height 240\n% Width 304\n", kind=(0, 8), bits=(14, 14)):
    t, x, y, p = columns(events).T
    records = np.stack([t % 2**32, x | y << bits[0] | p << sum(bits)], axis=1).astype("<u4")
    made(path).write_bytes(header.encode() + bytes(kind) + records.tobytes())
    return path


def write_atis(path, events):
    t, x, y, p = columns(events).T
    np.stack([x, y, p << 7 | t >> 16, t >> 8 & 255, t & 255], axis=1).astype(np.uint8).tofile(made(path))
    return path


def write_gen1_boxes(path, rows, time_field="t"):
    """Rows of time, x, y, w, h and class."""
    np.save(made(path), np.array(rows, [(time_field, "<u8"), *GEN1_FIELDS]))
    return path


def write_caltech_box(path, left, top, right, bottom):
    corners = [left, top, right, top, right, bottom, left, bottom, left, top]
    np.array([2, 5, *corners, 2, 1, left, top], "<i2").tofile(made(path))
