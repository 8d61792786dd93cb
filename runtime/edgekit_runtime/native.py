"""The cffi view of the C headers, and conversions from NumPy."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import mmap
import os
from pathlib import Path
from typing import Any, Mapping, Sequence

import cffi
import numpy as np
from numpy.typing import ArrayLike, NDArray

from .boxes import Box
from .bundle import REBUILD, checked_library
from .errors import EdgekitError
from .sensors import Sensor

MAX_SCAN_POINTS = 2**31 - 1
# For each earlier format of bundle, the first field of each struct that was added after it.
_AFTER_2 = {"edgekit_scan": "arrival_ns", "edgekit_frame": "level", "replay_reply": "frame.level"}
LATER_FIELDS = {1: {**_AFTER_2, "edgekit_config": "camera"}, 2: {**_AFTER_2, "edgekit_config": "frame_budget_ns"}}


def declarations(header: str) -> str:
    """The part that cffi can read of a header, named by its path in this package."""
    text = (Path(__file__).parent / header).read_text(encoding="utf-8")
    return text.split("/* declarations */")[1].split("/* end of declarations */")[0]


ffi: Any = cffi.FFI()
HEADERS = "include/edgekit.h", "src/stages.h", "src/event_stages.h", "src/completion_stages.h", "src/voxel_stages.h"
ffi.cdef("".join(map(declarations, HEADERS)))
constants: Any = ffi.dlopen(None)  # the headers' enums, which need no library


@functools.lru_cache(maxsize=None)
def host_library(cpu: str = "native") -> Any:
    from .zig import host_core

    return ffi.dlopen(str(host_core(cpu)))


def bundle_library(bundle: str | os.PathLike[str], manifest: dict[str, Any]) -> Any:
    """A bundle's library, if it is whole and this processor can run it."""
    library = ffi.dlopen(str(checked_library(bundle, manifest)))
    missing = library.edgekit_missing_cpu_feature(library.edgekit_get_bundle())
    if missing:
        board, feature = manifest["board"]["name"], ffi.string(missing).decode()
        raise EdgekitError(f"{bundle}: it is for {board}, and this processor lacks {feature}; {REBUILD}")
    return library


def check(library: Any, status: int) -> None:
    if status:
        raise EdgekitError(ffi.string(library.edgekit_status_text(status)).decode())


def new_struct(name: str, **fields: Any) -> Any:
    """A public struct with its size filled in."""
    return ffi.new(f"{name} *", {"struct_size": ffi.sizeof(name), **fields})


def struct_size(manifest: Mapping[str, Any], name: str) -> int:
    """As the bundle's own core knows the struct."""
    first_unknown = LATER_FIELDS.get(manifest["format_version"], {}).get(name)
    return int(ffi.offsetof(name, *first_unknown.split(".")) if first_unknown else ffi.sizeof(name))


def struct_fields(struct: Any) -> dict[str, Any]:
    return {name: getattr(struct, name) for name, _field in ffi.typeof(struct).fields}


def new_arena(size_bytes: int, huge_pages: bool = False) -> Any:
    """Page-aligned memory that costs nothing until it is touched."""
    memory = mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE)
    if huge_pages:
        with contextlib.suppress(OSError):  # a kernel without them
            memory.madvise(mmap.MADV_HUGEPAGE)
    return ffi.from_buffer(memory)


def pointer(c_type: str, array: NDArray[Any]) -> Any:
    """The array's first element. The caller keeps the array alive."""
    return ffi.cast(f"{c_type} *", array.__array_interface__["data"][0])


def sensor_fields(sensor: Sensor) -> dict[str, Any]:
    """The fields of an edgekit_sensor after its size, in order."""
    fields = dataclasses.asdict(sensor)
    del fields["rate_hz"]
    if sensor.height_m is None:
        fields["height_m"] = math.nan
    return fields


def sensor_struct(sensor: Sensor) -> Any:
    return new_struct("edgekit_sensor", **sensor_fields(sensor))


class ScanView:
    """An edgekit_scan over NumPy arrays, which it keeps alive. Rows of float32 of any stride are not copied."""

    def __init__(self, points: ArrayLike, pose: ArrayLike | None, t_us: int = 0) -> None:
        rows = np.asarray(points)
        if rows.shape == (0,):
            rows = rows.reshape(0, 3)
        if rows.ndim != 2 or rows.shape[1] < 3 or rows.dtype.kind not in "fiu":
            raise EdgekitError(f"points must be numbers of shape (N, 3 or more), not {rows.dtype} {rows.shape}")
        if len(rows) > MAX_SCAN_POINTS:
            raise EdgekitError(f"a scan has at most {MAX_SCAN_POINTS:,} points, not {len(rows):,}")
        if rows.dtype != np.float32 or rows.strides[1] != 4 or rows.strides[0] < 12:
            with np.errstate(over="ignore"):  # the core screens what becomes infinite
                rows = np.array(rows[:, :4], dtype=np.float32, order="C")
        self.points = rows
        self.pose = None if pose is None else np.ascontiguousarray(pose, dtype=np.float64)
        if self.pose is not None and self.pose.shape != (4, 4):
            raise EdgekitError(f"a pose must have shape (4, 4), not {self.pose.shape}")
        xyz = pointer("float", rows)
        self.struct = new_struct(
            "edgekit_scan",
            count=len(rows),
            xyz=xyz,
            intensity=xyz + 3 if rows.shape[1] > 3 else ffi.NULL,
            stride_bytes=rows.strides[0],
            pose=ffi.NULL if self.pose is None else pointer("double", self.pose),
            t_us=int(t_us),
        )


def read_boxes(data: Any, classes: Sequence[str]) -> list[Box]:
    """Boxes from the bytes of an array of edgekit_box."""
    words = np.frombuffer(data, np.float32).reshape(-1, ffi.sizeof("edgekit_box") // 4)
    labels = words[:, 0].view(np.int32).tolist()
    return [
        Box(classes[label], row[1], (row[2], row[3], row[4]), (row[5], row[6], row[7]), row[8], (row[9], row[10]))
        for label, row in zip(labels, words.tolist())
    ]
