"""NumPy .npy files: records with named fields, or plain columns. Nothing is unpickled."""

import contextlib
import tokenize
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from edgekit_runtime import EdgekitError

from ..files import blame
from .columns import Layout, is_clock, probe_ends
from .recording import EventTable, RowReader
from .time_units import is_whole

_CLOCK_ROWS = 100  # fewer may rise by chance


def _read_header(path: Path) -> tuple[tuple[int, ...], bool, np.dtype, int]:
    """Shape, whether it is stored column by column, type, and where the values start."""
    npy = np.lib.format
    with path.open("rb") as file:
        try:
            read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            return *read(file), file.tell()
        except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
            raise EdgekitError(f"{path}: is cut short or not a .npy array: {error}") from None


class NpyEvents(EventTable):
    """Rows are read, not mapped, so that a long file does not become resident."""

    format = "NumPy"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        shape, self._by_column, self._dtype, self._offset = _read_header(path)
        names = self._dtype.names
        if self._dtype.hasobject:
            raise EdgekitError(f"{path}: holds pickled objects, which are never loaded; save plain numbers")
        if names:
            shape, self._by_column = (int(np.prod(shape)), 1), False
        elif shape == (0,):
            shape = (0, 4)
        elif len(shape) != 2 or 4 not in shape or self._dtype.kind not in "fiu":
            raise EdgekitError(f"{path}: events are records or (N, 4) numbers t, x, y, p, not {shape} of {self._dtype}")
        elif shape[1] != 4:
            shape, self._by_column = shape[::-1], not self._by_column
        self._stated_rows, self._width = shape

        values = (path.stat().st_size - self._offset) // max(self._dtype.itemsize, 1)
        whole_rows = values - 3 * self._stated_rows if self._by_column else values // self._width
        self.count = max(min(whole_rows, self._stated_rows), 0)
        if self.count < self._stated_rows:
            self._note_cut(f"after {self.count:,} of {self._stated_rows:,} events")
        with path.open("rb") as file, blame(path):
            self._layout = Layout.of(
                probe_ends(lambda *rows: self._columns(file, *rows), self.count), names, self.count
            )
        self.notes += self._layout.notes

    def _columns(self, file: BinaryIO, start: int, stop: int) -> list[np.ndarray]:
        def values(first: int, count: int) -> np.ndarray:
            file.seek(self._offset + first * self._dtype.itemsize)
            return np.frombuffer(file.read(count * self._dtype.itemsize), self._dtype)

        if self._by_column:
            return [values(column * self._stated_rows + start, stop - start) for column in range(4)]
        rows = values(start * self._width, (stop - start) * self._width)
        return [rows[name] for name in rows.dtype.names] if rows.dtype.names else list(rows.reshape(-1, 4).T)

    @contextlib.contextmanager
    def _rows(self) -> Iterator[RowReader]:
        with self.path.open("rb") as file, blame(self.path):
            yield lambda start, stop: self._layout.events(self._columns(file, start, stop))


def looks_like_event_array(path: Path) -> bool:
    """As opposed to a scan, which is (N, 4) too."""
    shape, _, dtype, _ = _read_header(path)
    if dtype.names:
        return "z" not in map(str.lower, dtype.names)
    try:
        first = next(NpyEvents(path).chunks(), None)
    except EdgekitError:
        return len(shape) == 2 and shape[1] == 4 and dtype.kind in "fiu" and _has_event_columns(path)
    if first is None:
        return dtype != np.float32  # the type of scans
    return dtype.kind in "iu" or bool(first["t"].any())


def _has_event_columns(path: Path) -> bool:
    """In any order and unit, so that the user gets the event reader's message. A scan has negative coordinates."""
    try:
        rows = np.load(path, mmap_mode="r")
    except ValueError:  # cut short
        return False
    columns = probe_ends(lambda start, stop: list(rows[start:stop].T), len(rows))
    whole = list(filter(is_whole, columns))
    has_polarity = any(len(set(column.tolist())) <= 2 for column in whole)
    has_clock = len(rows) >= _CLOCK_ROWS and any(map(is_clock, columns))
    return has_polarity and (len(whole) >= 3 or has_clock) and all((column >= -1).all() for column in columns)
