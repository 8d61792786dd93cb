"""The C stages of the LiDAR path, one at a time, so that training and references use what is deployed.

The settings are dicts of the C structs' fields (src/stages.h); a bundle's manifest holds the same dicts.
"""

from __future__ import annotations

from typing import Any, Iterable, Mapping, Sequence, Tuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .boxes import Box
from .native import (
    check,
    constants,
    ffi,
    host_library,
    new_arena,
    new_struct,
    pointer,
    read_boxes,
    sensor_struct,
)
from .scans import ScanView, pose_array
from .sensors import Sensor

FEATURES = (
    *("x", "y", "z", "intensity", "age", "deviation"),
    *("mean_dx", "mean_dy", "mean_dz", "center_dx", "center_dy", "center_dz"),
)
SWEEP_MODES = ("NF", "1F+(N-1)T", "NT", "NR")
PLANES, SLACK = constants.EDGEKIT_PLANES, constants.EDGEKIT_SLACK
PARTS, HALVES = constants.EDGEKIT_PARTS, constants.EDGEKIT_HALVES

Floats = NDArray[np.float32]
Settings = Mapping[str, Any]
BodyPoses = Iterable[Tuple[ArrayLike, int]]  # each with its time


class Window:
    """Screens, eventifies and stacks scans in the detector's frame. `counts` is the last push's edgekit_frame."""

    def __init__(self, sensor: Sensor, settings: Settings, library: Any = None) -> None:
        self._library = c = library or host_library()
        c_sensor, c_settings = sensor_struct(sensor), ffi.new("edgekit_window_settings *", dict(settings))
        size = ffi.new("size_t *")
        check(c, c.edgekit_window_bytes(c_sensor, c_settings, size))
        self._arena = new_arena(size[0])
        self._handle = c.edgekit_window_create(c_sensor, c_settings, self._arena)
        self.counts = new_struct("edgekit_frame")

    def push(
        self,
        points: ArrayLike,
        pose: ArrayLike | None,
        t_us: int,
        offsets_s: ArrayLike | None = None,
        body_poses: BodyPoses = (),
    ) -> Floats:
        """The window as (N, 6): x, y, z, intensity, age in seconds and deviation, oldest points first."""
        c, scan = self._library, ScanView(points, pose, t_us, offsets_s)
        self._begin(body_poses)
        check(c, c.edgekit_window_take(self._handle, scan.struct, self.counts))
        check(c, c.edgekit_window_eventify(self._handle, 0, PARTS))
        check(c, c.edgekit_window_settle(self._handle, self.counts, 0, HALVES))
        check(c, c.edgekit_window_stack(self._handle, 0, HALVES))
        cloud = c.edgekit_window_cloud(self._handle)
        return np.stack([np.frombuffer(ffi.buffer(plane, 4 * cloud.count), np.float32) for plane in cloud.planes]).T

    def screen(
        self,
        points: ArrayLike,
        pose: ArrayLike | None,
        t_us: int,
        offsets_s: ArrayLike | None = None,
        body_poses: BodyPoses = (),
    ) -> Any:
        """In place of `push`, for completion: an edgekit_screened that lives in the window until its next scan."""
        c, scan = self._library, ScanView(points, pose, t_us, offsets_s)
        self._begin(body_poses)
        check(c, c.edgekit_window_screen(self._handle, scan.struct, self.counts))
        return c.edgekit_window_screened(self._handle)

    def _begin(self, body_poses: BodyPoses) -> None:
        c, self.counts = self._library, new_struct("edgekit_frame")
        for pose, t_us in body_poses:
            check(c, c.edgekit_window_push_pose(self._handle, ffi.from_buffer("double[]", pose_array(pose)), t_us))

    @property
    def to_detector(self) -> NDArray[np.float64]:
        """4x4, from the last scan's frame to the detector's."""
        rows = ffi.unpack(self._library.edgekit_window_to_detector(self._handle), 12)
        return np.array([*rows, 0.0, 0.0, 0.0, 1.0]).reshape(4, 4)

    def reset(self) -> None:
        self._library.edgekit_window_reset(self._handle)


class CloudView:
    """An edgekit_cloud of (N, 6) rows, as `Window.push` gives them."""

    def __init__(self, cloud: Floats) -> None:
        self._planes = np.empty((PLANES, len(cloud) + SLACK), np.float32)
        self._planes[:, : len(cloud)], self._planes[:, len(cloud) :] = cloud.T, 0
        planes = [pointer("float", plane) for plane in self._planes]
        self.struct = ffi.new("edgekit_cloud *", {"planes": planes, "count": len(cloud)})


class Candidates:
    """The best `cells` of one group's logits, (classes, rows, columns)."""

    def __init__(self, logits: ArrayLike, head: Settings, library: Any = None) -> None:
        self._library = c = library or host_library()
        self._head = ffi.new("edgekit_head *", dict(head))
        flat = np.asarray(logits, np.float32).reshape(head["classes"] * head["rows"] * head["columns"])
        padded = np.pad(flat, (0, SLACK))
        self._keys = ffi.new("uint64_t[]", head["max_candidates"])
        cells, count = np.empty(head["max_candidates"], np.int32), ffi.new("int32_t *")
        check(c, c.edgekit_select(self._head, pointer("float", padded), self._keys, pointer("int32_t", cells), count))
        self.cells = cells[: count[0]]

    def decode(self, regression: ArrayLike, to_detector: ArrayLike, classes: Sequence[str]) -> list[Box]:
        """Boxes in the scan's frame after suppression, from one regression row for each cell."""
        c, cells = self._library, len(self.cells)
        rows = np.ascontiguousarray(regression, np.float32).reshape(cells, self._head.channels)
        matrix = np.ascontiguousarray(to_detector, np.float64).reshape(4, 4)
        boxes, count = ffi.new("edgekit_box[]", self._head.max_boxes), ffi.new("int32_t *")
        inputs = self._head, self._keys, pointer("float", rows), cells, pointer("double", matrix)
        check(c, c.edgekit_decode(*inputs, boxes, count))
        return read_boxes(ffi.buffer(boxes, count[0] * ffi.sizeof("edgekit_box")), classes)
