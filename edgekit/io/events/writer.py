"""Writes events as .npy, or as DAT, which keeps the sensor's size."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from edgekit_runtime import EdgekitError
from edgekit_runtime.atomic import replace_file
from edgekit_runtime.events import EVENT_DTYPE, as_events

from .prophesee import DAT_EVENT_TYPES, DAT_RECORD
from .recording import Size, parse_event_size


def write_events(
    path: str | os.PathLike[str], events: np.ndarray | Iterable[np.ndarray], size: str | Sequence[int] | None = None
) -> None:
    """`events` is one array, or chunks that are written as they come. The suffix chooses the format."""
    path, sensor = Path(path), None if size is None else parse_event_size(size)
    chunks = map(as_events, [events] if isinstance(events, np.ndarray) else events)
    if path.suffix.lower() not in (".npy", ".dat"):
        raise EdgekitError(f"{path}: events are written as .npy or .dat")
    with replace_file(path) as new, new.open("wb") as file:
        if path.suffix.lower() == ".npy":
            _write_npy(file, chunks)
        else:
            _write_dat(file, chunks, sensor, path)


def _write_npy(file: BinaryIO, chunks: Iterable[np.ndarray]) -> None:
    header = np.lib.format.header_data_from_array_1_0(np.empty(0, EVENT_DTYPE))
    np.lib.format.write_array_header_1_0(file, header)
    count = sum(file.write(chunk.tobytes()) for chunk in chunks) // EVENT_DTYPE.itemsize
    file.seek(0)
    np.lib.format.write_array_header_1_0(file, header | {"shape": (count,)})  # NumPy leaves room for any count


def _write_dat(file: BinaryIO, chunks: Iterable[np.ndarray], size: Size | None, path: Path) -> None:
    header = "% Data file containing CD events.\n% Version 2\n"
    if size:
        header += f"% Width {size[0]}\n% Height {size[1]}\n"
    file.write(header.encode() + bytes([DAT_EVENT_TYPES[-1], DAT_RECORD.itemsize]))
    for events in chunks:
        if (events["t"] >> 32).any() or ((events["x"] | events["y"]) >> 14).any():
            raise EdgekitError(f"{path}: DAT holds times from 0 to 71 minutes and coordinates to 16,383; write .npy")
        x, y, p = (values.astype(np.uint32) for values in (events["x"], events["y"], events["p"] > 0))
        records = np.empty(len(events), DAT_RECORD)
        records["t"], records["address"] = events["t"], x | y << 14 | p << 28
        file.write(records.tobytes())
