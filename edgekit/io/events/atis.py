"""The .bin files of N-Caltech101 and N-MNIST: x, y, then a polarity bit and 23 bits of time, big-endian."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from edgekit_runtime import EdgekitError
from edgekit_runtime.events import pack_events

from .columns import share_falling
from .recording import BLOCK_EVENTS, EventRecording

_RECORD = np.dtype({"names": ["x", "y", "word"], "formats": ["u1", "u1", ">u4"], "offsets": [0, 1, 1]})
_TIME_MASK, _POLARITY_BIT = 2**23 - 1, 2**23
_OVERFLOW_ROW, _OVERFLOW_US = 240, 2**13  # a record in this row is no event: it moves the clock on
_PROBE_RECORDS, _TELLING_RECORDS = 4096, 32
_SHORT_FILE_BYTES = 2**23


def _first_times(path: Path) -> np.ndarray:
    return np.fromfile(path, _RECORD, _PROBE_RECORDS)["word"] & _TIME_MASK


def looks_like_atis(path: Path) -> bool:
    """Neither this format nor a LiDAR .bin has a header, but floats read this way give a clock that jumps about."""
    times, size = _first_times(path), path.stat().st_size
    if len(times) < _TELLING_RECORDS:
        return size % _RECORD.itemsize == 0 and size % 16 != 0
    return share_falling(times) < 0.05 and int(np.count_nonzero(times)) > len(times) / 2


class AtisEvents(EventRecording):
    format = "N-Caltech101"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        times = _first_times(path)
        if len(times) >= _TELLING_RECORDS and share_falling(times) > 0.25:
            raise EdgekitError(f"{path}: is not N-Caltech101 events, for its times do not rise; a scan needs --lidar")
        if path.stat().st_size % _RECORD.itemsize:
            self._note_cut("inside an event")

    def between(self, first_us: int, last_us: int) -> np.ndarray:
        """A data set has thousands of short files, which are quicker to read again than to keep decoded."""
        if self.path.stat().st_size > _SHORT_FILE_BYTES:
            return super().between(first_us, last_us)
        events = self.read()
        return events.compress((events["t"] >= first_us) & (events["t"] <= last_us))

    def _blocks(self) -> Iterator[np.ndarray]:
        overflows = 0
        with self.path.open("rb") as file:
            while len(records := np.fromfile(file, _RECORD, BLOCK_EVENTS)):
                words, is_overflow = records["word"].astype(np.int64), records["y"] == _OVERFLOW_ROW
                events = pack_events(words & _TIME_MASK, records["x"], records["y"], words & _POLARITY_BIT)
                if overflows or is_overflow.any():
                    events["t"] += (overflows + np.cumsum(is_overflow)) * _OVERFLOW_US
                    events, overflows = events[~is_overflow], overflows + int(is_overflow.sum())
                yield events
