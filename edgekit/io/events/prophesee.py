"""Prophesee's files: EVT2 and EVT3 as the camera sends them, and DAT. Both begin with lines of "% key value"."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from edgekit_runtime import EdgekitError
from edgekit_runtime.decoder import EventDecoder
from edgekit_runtime.events import pack_events

from .recording import EventRecording, EventTable, RowReader, Size

DAT_RECORD = np.dtype([("t", "<u4"), ("address", "<u4")])
DAT_EVENT_TYPES = (0, 12)  # plain and contrast-detection events
_DAT_ADDRESS_BITS = {"1": (9, 8), "2": (14, 14)}  # of x and of y, by version; the polarity follows
_MAX_HEADER_BYTES = 2**16
_READ_BYTES = 2**17
_WRAP_PROBES = 64
# Old headers have no "% end", and data may begin with a "%" too, but never with four bytes of text.
_HEADER_LINE = re.compile(rb"%([ -~]{3}[^\0\n]*|[ \r]*(?=\n% ))\n")

# Old headers give no size, but name a sensor or a system that was only ever made in one.
_SENSOR_SIZES: dict[Size, tuple[str, tuple[int, ...]]] = {
    (640, 480): (r"gen ?3(\.?[01])?", (21, 23, 25, 28, 29, 33, 34, 35, 40, 41)),
    (1280, 720): (r"gen ?4(\.?[01])?|imx6[34]6", (26, 30, 31, 39, 46, 48, 49, 50)),
    (320, 320): (r"genx320(mp|es)?", ()),
}


def _read_header(path: Path) -> tuple[dict[str, str], int]:
    """The values by lower-case key, and where the data starts."""
    with path.open("rb") as file:
        start = file.read(_MAX_HEADER_BYTES)
    fields, offset = {}, 0
    while "end" not in fields and (line := _HEADER_LINE.match(start, offset)):
        key, _, value = line[1].decode(errors="replace").strip().partition(" ")
        fields[key.lower()], offset = value.strip(), line.end()
    if "end" not in fields and re.fullmatch(rb"% [ -~]{2,}", start[offset:]):
        raise EdgekitError(f"{path}: is cut short in its header, or that is over {_MAX_HEADER_BYTES >> 10} KiB")
    return fields, offset


def _size_in(header: dict[str, str]) -> tuple[object, object] | None:
    options = dict(re.findall(r";\s*(\w+)=([^;]*)", header.get("format", "")))
    for source in (options, header):
        if "width" in source and "height" in source:
            return source["width"], source["height"]
    if "geometry" in header:
        return header["geometry"].partition("x")[::2]
    names = [header.get("sensor_name", ""), "gen" + header.get("sensor_generation", "")]
    names += header.get("plugin_name", "").split("_")
    is_prophesee = header.get("integrator_name", "prophesee").lower() == "prophesee"  # others number their own systems
    sizes = [
        size
        for size, (sensors, systems) in _SENSOR_SIZES.items()
        if any(re.fullmatch(sensors, name, re.IGNORECASE) for name in names)
        or (is_prophesee and header.get("system_id", "") in map(str, systems))
    ]
    return sizes[0] if len(sizes) == 1 else None


class RawEvents(EventRecording):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        header, self._offset = _read_header(path)
        stated = header.get("format", "").split(";")[0] or ("EVT" + header["evt"] if "evt" in header else "")
        self.format = (stated or path.suffix[1:]).strip().upper().removesuffix(".0")
        if stated and self.format not in ("EVT2", "EVT3"):
            raise EdgekitError(f"{path}: is {stated:.20}, not EVT2 or EVT3; set --events to a copy converted to DAT")
        if self.format not in ("EVT2", "EVT3"):
            raise EdgekitError(
                f"{path}: unknown format: no header says EVT2 or EVT3; if it is one of them, end its name in .evt2 or "
                f".evt3 and set --events to that"
            )
        if size := _size_in(header):
            self._state_size(*size)

    def read(self) -> np.ndarray:
        """In one piece, which saves joining the blocks."""
        if self.path.stat().st_size == self._offset:
            return super().read()
        (events,) = self._decode([np.memmap(self.path, mode="r", offset=self._offset)])
        return events

    def _blocks(self) -> Iterator[np.ndarray]:
        with self.path.open("rb", buffering=0) as file:
            file.seek(self._offset)
            yield from self._decode(iter(lambda: file.read(_READ_BYTES), b""))

    def _decode(self, chunks: Iterable[bytes | np.ndarray]) -> Iterator[np.ndarray]:
        decoder = EventDecoder(self.format)
        yield from map(decoder.decode, chunks)
        if decoder.partial_bytes:
            self._note_cut("inside a word")
        if decoder.skipped:
            self.note(f"{decoder.skipped:,} events come before the first time or row and are skipped")
        if decoder.steps_held:
            self.note(f"the sensor's clock stepped back {decoder.steps_held:,} times by under 4 ms and was held still")


class DatEvents(EventTable):
    format = "DAT"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        header, offset = _read_header(path)
        version = header.get("version", "2")
        kind = np.fromfile(path, np.uint8, 2, offset=offset).tolist()
        if not header or version not in _DAT_ADDRESS_BITS:
            raise EdgekitError(f"{path}: unknown format: --events needs a DAT file with a header of version 1 or 2")
        if len(kind) < 2:
            raise EdgekitError(f"{path}: is cut short in its header")
        if kind[0] not in DAT_EVENT_TYPES or kind[1] != DAT_RECORD.itemsize:
            raise EdgekitError(
                f"{path}: holds {kind[1]}-byte records of type {kind[0]}, not camera events; set --events to the "
                f"recording's _td.dat or _cd.dat file"
            )
        self._offset, self._bits = offset + 2, _DAT_ADDRESS_BITS[version]
        self.count, rest = divmod(path.stat().st_size - self._offset, DAT_RECORD.itemsize)
        if rest:
            self._note_cut("inside an event")
        if size := _size_in(header):
            self._state_size(*size)

    @contextlib.contextmanager
    def _rows(self) -> Iterator[RowReader]:
        x_bits, y_bits = self._bits

        def read_rows(start: int, stop: int) -> np.ndarray:
            file.seek(self._offset + start * DAT_RECORD.itemsize)
            records = np.frombuffer(file.read((stop - start) * DAT_RECORD.itemsize), DAT_RECORD)
            address = np.ascontiguousarray(records["address"])
            x, y = address.astype(np.uint16) & (2**x_bits - 1), (address >> x_bits).astype(np.uint16) & (2**y_bits - 1)
            return pack_events(records["t"], x, y, address & (1 << x_bits + y_bits))

        with self.path.open("rb") as file:
            yield read_rows

    def _blocks(self) -> Iterator[np.ndarray]:
        """The stored clock has 32 bits and wraps after 71 minutes: a step back by over half of that is a wrap."""
        wraps, previous = 0, None
        for events in super()._blocks():
            t = events["t"]
            steps = np.diff(t, prepend=t[0] if previous is None else previous)
            previous = int(t[-1])
            if wraps or steps.min() < -(2**31):
                # A small step back may cross the wrap again.
                counts = wraps + np.cumsum((steps < -(2**31)).astype(np.int64) - (steps > 2**32 - 2**24))
                t += np.maximum(counts, 0) << 32
                wraps = max(int(counts[-1]), 0)
            yield events

    @contextlib.contextmanager
    def _indexed(self) -> Iterator[tuple[int, RowReader]]:
        """Only reading from the start can count the wraps."""
        with EventRecording._indexed(self) if self._wraps else super()._indexed() as indexed:
            yield indexed

    @cached_property
    def _wraps(self) -> bool:
        rows = np.linspace(0, self.count - 1, min(self.count, _WRAP_PROBES)).astype(int).tolist()
        with self._rows() as read_rows:
            return bool((np.diff([read_rows(row, row + 1)["t"][0] for row in rows]) < -(2**31)).any())
