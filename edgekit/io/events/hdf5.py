"""HDF5 files, through h5py: a group with a data set for each column, or one table."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgekit_runtime import EdgekitError

from ..files import blame
from .columns import Layout, find_columns, probe_ends
from .recording import EventTable, RowReader

_USUAL_PLACES = ("events", "raw_events", "CD/events", "/")
_METAVISION_FILTER = 36_559


class Hdf5Events(EventTable):
    format = "HDF5"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._cache_bytes = 2**18
        with self._open() as file:
            node = _find_events(file)
            self._place = node.name
            self._members, names = _columns_of(node)
            tables = self._tables(file)
            for table in tables:
                _load_filters(table)
                if table.chunks:  # a compressed chunk that does not fit the cache is inflated again for every read
                    row_of_chunks = table.chunks[0] * math.prod(table.shape[1:]) * table.dtype.itemsize
                    self._cache_bytes = max(self._cache_bytes, 2 * row_of_chunks)
            self.count = min(map(len, tables))
            if self.count < max(map(len, tables)):
                self._note_cut(f"after {self.count:,} events, where one of its columns ends")
            self._layout = Layout.of(
                probe_ends(lambda *rows: _read_columns(tables, *rows), self.count), names, self.count
            )
            self.notes += self._layout.notes
            holders = ([node] if self._members else []) + [node.parent, file]
            self._offset_us = next((int(group["t_offset"][()].item()) for group in holders if "t_offset" in group), 0)
            for holder in (node, *holders):
                if self.size is None and (size := _size_in(holder)):
                    self._state_size(*size)

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        import h5py

        try:
            with blame(self.path), h5py.File(self.path, locking=False, rdcc_nbytes=self._cache_bytes) as file:
                yield file
        except (OSError, RuntimeError) as error:
            raise EdgekitError(f"{self.path}: is cut short, damaged or not an HDF5 file: {error}") from None

    def _tables(self, file: Any) -> list[Any]:
        node = file[self._place]
        return [node[name] for name in self._members] or [node]

    @contextlib.contextmanager
    def _rows(self) -> Iterator[RowReader]:
        with self._open() as file:
            tables = self._tables(file)

            def read_rows(start: int, stop: int) -> np.ndarray:
                events = self._layout.events(_read_columns(tables, start, stop))
                events["t"] += self._offset_us
                return events

            yield read_rows


def _is_table(node: Any) -> bool:
    return hasattr(node, "dtype")


def _holds_events(node: Any) -> bool:
    if not _is_table(node):
        places = find_columns(names := list(node))
        return places is not None and all(_is_table(node[names[place]]) for place in places)
    if node.dtype.names:
        return node.ndim == 1 and find_columns(node.dtype.names) is not None
    return node.ndim == 2 and node.shape[1] == 4 and "event" in node.name.lower()


def _find_events(file: Any) -> Any:
    for place in _USUAL_PLACES:
        if place in file and _holds_events(file[place]):
            return file[place]
    found: list[str] = []
    file.visititems(lambda name, node: found.append(name) if _holds_events(node) else None)
    if not found:
        raise ValueError(f"has no events: looked for t, x, y and p in {', '.join(_USUAL_PLACES)} and below")
    if len(found) > 1:
        raise ValueError(f"holds several event streams ({', '.join(found):.200}); copy one to a file of its own")
    return file[found[0]]


def _columns_of(node: Any) -> tuple[list[str], Sequence[str] | None]:
    """A group's data sets for t, x, y and p; and the columns' names, with the unit that an attribute states."""
    if _is_table(node):
        return [], node.dtype.names
    names = list(node)
    members = [names[place] for place in find_columns(names) or ()]
    attributes = node[members[0]].attrs
    unit = _text(attributes.get("unit", attributes.get("units", "")))
    return members, [f"{members[0]} {unit}", *members[1:]]


def _read_columns(tables: Sequence[Any], start: int, stop: int) -> list[np.ndarray]:
    parts = [table[start:stop] for table in tables]
    if len(parts) > 1:
        return [part[:, 0] if part.shape[1:] == (1,) else part for part in parts]
    rows = parts[0]
    return [rows[name] for name in rows.dtype.names] if rows.dtype.names else list(rows.T)


def _load_filters(table: Any) -> None:
    import h5py

    settings = table.id.get_create_plist()
    for code, _, _, name in map(settings.get_filter, range(settings.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            import hdf5plugin  # noqa: F401  (registers Blosc, Zstandard, LZ4 and others)
        if not h5py.h5z.filter_avail(code):
            plugin = "Prophesee's ECF plugin" if code == _METAVISION_FILTER else f"the plugin '{_text(name):.60}'"
            raise ValueError(
                f"{table.name} is compressed with {plugin} (HDF5 filter {code}); install it and set HDF5_PLUGIN_PATH "
                f"to its folder"
            )


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _size_in(node: Any) -> Sequence[object] | None:
    attributes = node.attrs
    for source in (attributes, {} if _is_table(node) else node):
        if "width" in source and "height" in source:
            return [int(np.asarray(source[side]).item()) for side in ("width", "height")]
    if "geometry" in attributes:
        return _text(attributes["geometry"]).partition("x")[::2]
    return None
