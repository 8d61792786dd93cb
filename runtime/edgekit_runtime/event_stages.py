"""The C stages before and after the event network, so that training and references use what is deployed.

The settings are dicts of the C structs' fields (src/event_stages.h).
"""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from .boxes import EventBox
from .cameras import Camera, CameraView
from .events import EVENT_DTYPE, Events, as_events, read_event_boxes
from .native import check, constants, ffi, host_library, new_arena, pointer, struct_fields

HEAD_STRIDE, BOX_CHANNELS = constants.EDGEKIT_HEAD_STRIDE, constants.EDGEKIT_BOX_CHANNELS


class EventFilter:
    """A camera's filters and a model's front end. `size` is that of the image that the network sees."""

    def __init__(self, camera: Camera, front_end: Mapping[str, Any], library: Any = None) -> None:
        self._library = c = library or host_library()
        c_camera, c_front_end = CameraView(camera), ffi.new("edgekit_front_end *", dict(front_end))
        size, self._view = ffi.new("size_t *"), ffi.new("edgekit_view *")
        check(c, c.edgekit_filter_bytes(c_camera.struct, c_front_end, size, self._view))
        self._arena = new_arena(size[0])
        self._handle = c.edgekit_filter_create(c_camera.struct, c_front_end, self._arena)
        self.size, self.downscale = (self._view.width, self._view.height), self._view.downscale

    def push(self, events: ArrayLike) -> Events:
        """The events that pass, in the network's pixels, with p = -1 or 1."""
        array, count = as_events(events), ffi.new("size_t *")
        passed, read, written = np.empty(len(array), EVENT_DTYPE), 0, 0
        source, target = pointer("edgekit_event", array), pointer("edgekit_event", passed)
        while read < len(array):
            read += self._library.edgekit_filter_run(
                self._handle, source + read, len(array) - read, target + written, count
            )
            written += count[0]
        return passed[:written].copy()

    def reset(self) -> None:
        self._library.edgekit_filter_reset(self._handle)

    def counts(self) -> dict[str, int]:
        return struct_fields(self._library.edgekit_filter_get_counts(self._handle)[0])

    def boxes(self, raw: ArrayLike, live: ArrayLike, head: Mapping[str, Any], classes: Sequence[str]) -> list[EventBox]:
        """Boxes in the sensor's pixels, from the head's raw rows. `live` marks the rows that may give one."""
        c, cells = self._library, -(-self.size[0] // HEAD_STRIDE) * -(-self.size[1] // HEAD_STRIDE)
        rows = np.ascontiguousarray(raw, np.float32).reshape(cells, BOX_CHANNELS + head["classes"])
        flags = np.ascontiguousarray(np.broadcast_to(live, (cells,)), np.uint8)
        scratch = new_arena(c.edgekit_event_decode_bytes(self._view))
        boxes, count = ffi.new("edgekit_event_box[]", head["max_boxes"]), ffi.new("int32_t *")
        inputs = ffi.new("edgekit_event_head *", dict(head)), self._view, pointer("float", rows)
        check(c, c.edgekit_event_decode(*inputs, pointer("uint8_t", flags), scratch, boxes, count))
        return read_event_boxes(ffi.buffer(boxes, count[0] * ffi.sizeof("edgekit_event_box")), classes)
