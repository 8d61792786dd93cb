"""What every event file offers, whatever its format."""

import bisect
import contextlib
import os
import re
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from edgekit_runtime import EdgekitError
from edgekit_runtime.events import EVENT_DTYPE
from edgekit_runtime.native import constants

BLOCK_EVENTS = 2**16
MAX_SIDE = constants.EDGEKIT_MAX_CAMERA_SIDE

Size = tuple[int, int]  # width, height
RowReader = Callable[[int, int], np.ndarray]  # the events from a first row up to another


def parse_event_size(size: str | Sequence[int]) -> Size:
    """(width, height) from "WxH" or from a pair."""
    text = size if isinstance(size, str) else "x".join(map(str, size))
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*[xX\u00d7]\s*([0-9]{1,9})\s*", text)
    if not found or not all(1 <= int(side) <= MAX_SIDE for side in found.groups()):
        raise EdgekitError(f"--event-size must be WxH, such as 640x480, with sides up to {MAX_SIDE}, not {text!r:.40}")
    return int(found[1]), int(found[2])


def size_text(size: Size) -> str:
    return f"{size[0]}x{size[1]}"


def join_events(blocks: Sequence[np.ndarray]) -> np.ndarray:
    """As np.concatenate, which copies records field by field and is several times slower."""
    rows = [block.view(np.uint8) for block in blocks]
    return np.concatenate([np.empty(0, np.uint8), *rows]).view(EVENT_DTYPE)


class EventRecording(ABC):
    """A file of events, in sensor time and pixels and in the file's order. Each read starts from the file again."""

    format: str

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size: Size | None = None
        self.notes: list[str] = []  # sentences for the user, complete once the file has been read to its end

    @abstractmethod
    def _blocks(self) -> Iterator[np.ndarray]:
        """Fresh, contiguous EVENT_DTYPE arrays of bounded length."""

    def chunks(self, max_events: int = BLOCK_EVENTS) -> Iterator[np.ndarray]:
        """EVENT_DTYPE arrays of 1 to `max_events` events."""
        if max_events < 1:
            raise EdgekitError(f"max_events must be at least 1, not {max_events}")
        for block in self._blocks():
            for start in range(0, len(block), max_events):
                yield block[start : start + max_events]

    def read(self) -> np.ndarray:
        """All events at once, at 16 bytes each."""
        return join_events(list(self._blocks()))

    def between(self, first_us: int, last_us: int) -> np.ndarray:
        """The events of a span of time, both ends included, found by bisection."""
        with self._indexed() as (count, read_rows):

            def time_of(row: int) -> int:
                return int(read_rows(row, row + 1)["t"][0])

            start = bisect.bisect_left(range(count), first_us, key=time_of)
            return read_rows(start, bisect.bisect_right(range(count), last_us, lo=start, key=time_of))

    def required_size(self) -> Size:
        if self.size is None:
            raise EdgekitError(f"{self.path}: does not state the sensor's size; set --event-size WxH")
        return self.size

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def _note_cut(self, where: str) -> None:
        self.note(f"the file is cut short {where}; the whole events before that are read")

    def _state_size(self, width: object, height: object) -> None:
        try:
            self.size = parse_event_size(f"{width}x{height}")
        except EdgekitError:
            self.note(f"the sensor size in the file, {f'{width}x{height}'!r:.40}, is not valid and is not used")

    @contextlib.contextmanager
    def _indexed(self) -> Iterator[tuple[int, RowReader]]:
        """The number of events, and random access to them."""
        count, descriptor = self._decoded_copy
        width = EVENT_DTYPE.itemsize

        def read_rows(start: int, stop: int) -> np.ndarray:
            events = np.empty(stop - start, EVENT_DTYPE)
            os.preadv(descriptor, [events.view(np.uint8).data], start * width)  # forked loaders share the position
            return events

        yield count, read_rows

    @cached_property
    def _decoded_copy(self) -> tuple[int, int]:
        """A format that cannot be entered in the middle is decoded once, into a temporary file without a name."""
        with tempfile.TemporaryFile() as file:
            for block in self._blocks():
                file.write(block.view(np.uint8).data)
            descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, descriptor)
            return file.tell() // EVENT_DTYPE.itemsize, descriptor


class EventTable(EventRecording):
    """A format with a row for each event, so that any part can be read directly."""

    count: int

    @abstractmethod
    def _rows(self) -> contextlib.AbstractContextManager[RowReader]:
        """Holds the file open only meanwhile: a data set has thousands."""

    def _blocks(self) -> Iterator[np.ndarray]:
        with self._rows() as read_rows:
            for start in range(0, self.count, BLOCK_EVENTS):
                yield read_rows(start, min(start + BLOCK_EVENTS, self.count))

    @contextlib.contextmanager
    def _indexed(self) -> Iterator[tuple[int, RowReader]]:
        with self._rows() as read_rows:
            yield self.count, read_rows
