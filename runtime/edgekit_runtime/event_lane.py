"""The event calls of a loaded bundle."""

from __future__ import annotations

import threading
from typing import Any, Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .boxes import EventBox
from .errors import EdgekitError
from .events import as_events, read_event_boxes
from .native import check, constants, ffi, new_struct, struct_fields
from .profiling import percentile_us

TOTALS = ("received", "processed", "filtered", "shed", "queued", "over_capacity", "late")


class EventLane:
    """It has a lock of its own, so that events never wait for a scan."""

    def __init__(self, library: Any, handle: Callable[[], Any], classes: Sequence[str]) -> None:
        self._library, self._handle, self._classes = library, handle, classes
        self._result = new_struct("edgekit_event_result")
        self.lock = threading.RLock()

    def push(self, events: ArrayLike) -> None:
        array = as_events(events)
        data = ffi.from_buffer("edgekit_event[]", array)
        with self.lock:
            check(self._library, self._library.edgekit_push_events(self._handle(), data, len(array), 0))

    def boxes(self, t_us: int | None) -> list[EventBox]:
        try:
            time, result = ffi.NULL if t_us is None else ffi.new("int64_t *", int(t_us)), self._result
        except (TypeError, ValueError, OverflowError):
            raise EdgekitError(f"t_us must be finite microseconds that fit 64 bits, not {t_us!r:.40}") from None
        with self.lock:
            check(self._library, self._library.edgekit_event_boxes(self._handle(), time, result))
            data = ffi.buffer(result.boxes, result.box_count * ffi.sizeof("edgekit_event_box"))
            return read_event_boxes(data, self._classes)

    def head(self) -> NDArray[np.float32]:
        """The raw rows now, one for each cell in raster order."""
        with self.lock:
            self.boxes(None)
            shape = (
                self._result.head_rows * self._result.head_columns,
                constants.EDGEKIT_BOX_CHANNELS + len(self._classes),
            )
            return (
                np.frombuffer(ffi.buffer(self._result.head, 4 * shape[0] * shape[1]), np.float32).reshape(shape).copy()
            )

    def counts(self) -> Any:
        """An edgekit_event_counts."""
        counts = new_struct("edgekit_event_counts")
        with self.lock:
            check(self._library, self._library.edgekit_get_event_counts(self._handle(), counts))
        return counts

    def latency_us(self, percentile: float) -> float:
        counts = self.counts()
        return percentile_us(self._library, counts.latencies, counts.max_latency_ns, percentile)


def event_counters(counts: Any) -> dict[str, int]:
    """An edgekit_event_counts under the names of Pipeline.counters."""
    values = {name: getattr(counts, name) for name in TOTALS}
    return {f"events_{name}": value for name, value in {**values, **struct_fields(counts.filters)}.items()}
