"""Runs a bundle from Python. The chain itself runs in C, without the GIL."""

from __future__ import annotations

import functools
import itertools
import os
import threading
import weakref
from dataclasses import dataclass, field
from typing import Any, Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .boxes import Box, EventBox
from .bundle import COMPLETED, read_manifest
from .cameras import CameraSource, CameraView, load_camera
from .errors import EdgekitError, unknown_name
from .event_lane import EventLane, event_counters
from .native import (
    ScanView,
    bundle_library,
    check,
    constants,
    ffi,
    new_arena,
    new_struct,
    pointer,
    read_boxes,
    sensor_struct,
)
from .sensors import Sensor, load_sensor

STATUSES = ("on_time", "degraded", "late", "dropped", "empty_input", "error")
POINT_COUNTS = ("invalid", "over_capacity", "events", "in_window", "in_range")
MAX_THREADS, ALIGNMENT = constants.EDGEKIT_MAX_THREADS, constants.EDGEKIT_ALIGNMENT
INPUT, OUTPUT = constants.EDGEKIT_INPUT, constants.EDGEKIT_OUTPUT
NO_CAMERA = "events need their sensor's size: load the bundle with event_size=(width, height) or camera="
TAKES = {
    "lidar": "this bundle takes scans: call push_scan",
    "events": "this bundle takes events: call push_events",
    "onnx": "this bundle takes tensors: run returns its outputs",
}

# Takes the step's name, and the kernel's index and name; both are None for the step as a whole.
Hook = Callable[[str, "int | None", "str | None"], None]


@dataclass(frozen=True)
class Frame:
    boxes: list[Box]
    status: str  # one of STATUSES
    points: dict[str, int]  # by POINT_COUNTS, as edgekit_frame defines them
    sweeps: int
    height_m: float  # of the scan's origin over the ground
    elapsed_us: float
    step_us: dict[str, float]
    # The completed scene, (N, 3) in the scan's frame. Empty for a bundle without completion.
    completed: NDArray[np.float32] = field(default_factory=lambda: point_rows(b""), compare=False, repr=False)

    @classmethod
    def from_c(cls, frame: Any, box_bytes: Any, manifest: Mapping[str, Any], completed: NDArray[np.float32]) -> Frame:
        return cls(
            read_boxes(box_bytes, manifest["classes"]),
            STATUSES[frame.status],
            {name: getattr(frame, f"points_{name}") for name in POINT_COUNTS},
            frame.sweeps,
            frame.height_m,
            frame.elapsed_ns / 1000,
            {name: ns / 1000 for name, ns in zip(manifest["steps"], frame.step_ns)},
            completed,
        )


def point_rows(data: Any) -> NDArray[np.float32]:
    return np.frombuffer(data, np.float32).reshape(-1, 3)


def _destroy(library: Any, handle: Any, owner_pid: int, *_kept_alive: Any) -> None:
    if os.getpid() == owner_pid:  # a forked child has no workers to join
        library.edgekit_destroy(handle)


def _open_handle(finalizer: Any, handle: Any, lane_pid: int | None) -> Any:
    if lane_pid not in (None, os.getpid()):
        raise EdgekitError("the thread that serves events does not survive a fork: load the bundle in the child")
    if not finalizer.alive:
        raise EdgekitError("the pipeline is closed")
    return handle


def _names(library: Any, descriptor: Any, kind: int) -> list[str]:
    names = (library.edgekit_name(descriptor, kind, index) for index in itertools.count())
    return [ffi.string(name).decode() for name in itertools.takewhile(bool, names)]


class Pipeline:
    """A loaded bundle. Calls from several threads take turns, but scans and events do not wait for each other."""

    def __init__(
        self,
        bundle: str | os.PathLike[str],
        sensor: str | os.PathLike[str] | Sensor = "hdl64e",
        threads: int = 1,
        realtime: bool = False,
        clock_ns: Callable[[], int] | None = None,
        on_begin: Hook | None = None,
        on_end: Hook | None = None,
        event_size: Sequence[int] | None = None,
        camera: CameraSource | None = None,
    ) -> None:
        if not 1 <= threads <= MAX_THREADS:
            raise EdgekitError(f"threads must be from 1 to {MAX_THREADS}, not {threads}")
        self.manifest = read_manifest(bundle)
        self.library = c = bundle_library(bundle, self.manifest)
        descriptor = c.edgekit_get_bundle()
        self.kernels, steps = (_names(c, descriptor, kind) for kind in (c.EDGEKIT_KERNEL_NAMES, c.EDGEKIT_STEP_NAMES))
        self.camera = load_camera(camera, event_size) if "events" in self.manifest else None
        if self.manifest["kind"] == "events" and self.camera is None:
            raise EdgekitError(NO_CAMERA)

        c_sensor = sensor_struct(load_sensor(sensor))
        callbacks = {
            name: _hook(hook, steps, self.kernels)
            for name, hook in (("on_begin", on_begin), ("on_end", on_end))
            if hook
        }
        if clock_ns:
            callbacks["clock_ns"] = ffi.callback("int64_t(void *)", lambda _user: clock_ns())
        config = new_struct("edgekit_config", threads=threads, sensor=c_sensor, realtime=realtime, **callbacks)
        if self.manifest["format_version"] == 1:
            config.struct_size = ffi.offsetof("edgekit_config", "camera")
        if self.camera:
            c_camera = CameraView(self.camera)
            config.camera = c_camera.struct
        size, handle = ffi.new("size_t *"), ffi.new("edgekit_pipeline **")
        check(c, c.edgekit_arena_bytes(descriptor, config, size))
        arena = new_arena(size[0], huge_pages=self.manifest["kind"] == "events")  # events reach all over it
        check(c, c.edgekit_create(descriptor, config, arena, size[0], handle))
        self._handle = handle[0]
        self._finalizer = weakref.finalize(self, _destroy, c, handle[0], os.getpid(), arena, callbacks)
        self._lock = threading.RLock()
        lane_pid = os.getpid() if self.camera and realtime and threads > 1 else None
        self._open_handle = functools.partial(_open_handle, self._finalizer, handle[0], lane_pid)
        self._events = EventLane(c, self._open_handle, self.manifest.get("events", {}).get("classes", ()))
        self._views = [
            [self._view(direction, index, port) for index, port in enumerate(self.manifest[ports])]
            for direction, ports in ((INPUT, "inputs"), (OUTPUT, "outputs"))
        ]
        outputs = [port["name"] for port in self.manifest["outputs"]]
        self._completed = outputs.index(COMPLETED) if "completion" in self.manifest else None
        self._counters = dict.fromkeys(["frames", *(f"frames_{status}" for status in STATUSES)], 0)

    def close(self) -> None:
        with self._lock, self._events.lock:
            self._finalizer()

    def __enter__(self) -> Pipeline:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def push_scan(self, points: ArrayLike, pose: ArrayLike | None = None, t_us: int | None = None) -> Frame:
        """Runs the chain on a scan, (N, 3) or (N, 4 or more) with intensity. Without a pose, it stands alone."""
        if self.manifest["kind"] == "events":
            raise EdgekitError(TAKES["events"])
        if pose is not None and t_us is None:
            raise EdgekitError("a scan with a pose needs its time, t_us")
        c, scan, frame = self.library, ScanView(points, pose, t_us or 0), new_struct("edgekit_frame")
        with self._lock:
            status = c.edgekit_push_scan(self._open_handle(), scan.struct, frame)
            if status != c.EDGEKIT_NOT_FINITE:  # that one is the frame's status, not the caller's fault
                check(c, status)
            boxes = ffi.buffer(frame.boxes, frame.box_count * ffi.sizeof("edgekit_box"))
            completed = point_rows(b"") if self._completed is None else self._output(self._completed)
            result = Frame.from_c(frame, boxes, self.manifest, completed)
            self._counters["frames"] += 1
            self._counters[f"frames_{result.status}"] += 1
        return result

    def push_events(self, events: ArrayLike) -> None:
        """Takes a structured array with fields t (microseconds), x, y and p, or those as four columns."""
        self._event_lane().push(events)

    def event_boxes(self, t_us: int | None = None) -> list[EventBox]:
        """The boxes at a sensor time, best first. By default it is the newest event's, which runs on in real time."""
        return self._event_lane().boxes(t_us)

    def event_latency_us(self, percentile: float = 99.0) -> float:
        """From a processed event's arrival to its effect, rounded up by at most 6%. NaN unless in real time."""
        if not 0 < percentile <= 100:
            raise EdgekitError(f"the percentile must be above 0 and at most 100, not {percentile}")
        return self._event_lane().latency_us(percentile)

    def _event_lane(self) -> EventLane:
        if self.camera is None:
            raise EdgekitError(NO_CAMERA if "events" in self.manifest else TAKES[self.manifest["kind"]])
        return self._events

    def reset(self) -> None:
        """Forgets earlier scans and events."""
        with self._lock, self._events.lock:
            self.library.edgekit_reset(self._open_handle())

    def counters(self) -> dict[str, int]:
        """Frames so far, in all and by status; and with a camera, what became of its events."""
        return {**self._counters, **(event_counters(self._events.counts()) if self.camera else {})}

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
        """Runs a bundle of one ONNX file, and returns its outputs by name."""
        if self.manifest["kind"] != "onnx":
            raise EdgekitError(TAKES[self.manifest["kind"]])
        arrays = checked_inputs(self.manifest["inputs"], inputs)
        c = self.library
        with self._lock:
            handle = self._open_handle()
            # Each run binds afresh, so the core never follows a pointer from an earlier one.
            for index, (port, view, array) in enumerate(zip(self.manifest["inputs"], self._views[INPUT], arrays)):
                if port["bindable"]:
                    arrays[index] = np.require(array, requirements=("C", "ALIGNED"))
                    check(c, c.edgekit_bind_tensor(handle, INPUT, index, pointer("void", arrays[index])))
                    continue
                if port["count"]:
                    check(c, c.edgekit_set_rows(handle, index, len(array)))
                view[slice(len(array)) if port["count"] else ...] = array
            ports = self.manifest["outputs"]
            bound = {i: _aligned_like(self._views[OUTPUT][i]) for i, port in enumerate(ports) if port["bindable"]}
            for index, array in bound.items():
                check(c, c.edgekit_bind_tensor(handle, OUTPUT, index, pointer("void", array)))
            check(c, c.edgekit_run(handle))
            return {port["name"]: bound[i] if i in bound else self._output(i) for i, port in enumerate(ports)}

    def outputs(self) -> dict[str, NDArray[Any]]:
        """Copies of the networks' raw outputs for the last scan, and as "event_head" for the events so far."""
        if self.manifest["kind"] == "onnx":
            raise EdgekitError(TAKES["onnx"])
        with self._lock:
            self._open_handle()
            outputs = {port["name"]: self._output(index) for index, port in enumerate(self.manifest["outputs"])}
        return {**outputs, "event_head": self._events.head()} if self.camera else outputs

    def _output(self, index: int) -> NDArray[Any]:
        view = self._views[OUTPUT][index]
        return (view[: self._tensor(OUTPUT, index).rows] if self.manifest["outputs"][index]["count"] else view).copy()

    def _tensor(self, direction: int, index: int) -> Any:
        tensor = new_struct("edgekit_tensor")
        check(self.library, self.library.edgekit_get_tensor(self._handle, direction, index, tensor))
        return tensor

    def _view(self, direction: int, index: int, port: Mapping[str, Any]) -> NDArray[Any]:
        """A tensor's place in the arena, at capacity."""
        tensor = self._tensor(direction, index)
        return port_array(port, ffi.buffer(tensor.data, tensor.max_rows * tensor.row_bytes), tensor.max_rows)


def _aligned_like(array: NDArray[Any]) -> NDArray[Any]:
    """An empty array that starts on a cache line, so that no vector store straddles two."""
    block = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    return np.ndarray(array.shape, array.dtype, block, -block.ctypes.data % ALIGNMENT)


def port_array(port: Mapping[str, Any], data: Any, rows: int) -> NDArray[Any]:
    """A view of the bytes of one of the manifest's inputs or outputs."""
    return np.frombuffer(data, port["dtype"]).reshape([rows, *port["shape"][1:]] if port["shape"] else [])


def checked_inputs(ports: Sequence[Mapping[str, Any]], inputs: Mapping[str, ArrayLike]) -> list[NDArray[Any]]:
    """The arrays in the order and the types of the manifest's inputs."""
    names = [port["name"] for port in ports]
    for name in inputs:
        if name not in names:
            raise EdgekitError(unknown_name("input", name, names))
    arrays, counts = [], {}  # type: list[NDArray[Any]], dict[str, int]
    for port in ports:
        name, shape, count = port["name"], tuple(port["shape"]), port["count"]
        if name not in inputs:
            raise EdgekitError(f"input '{name}' is missing")
        array = np.asarray(inputs[name])
        if count and array.ndim == len(shape):
            if len(array) > shape[0]:
                raise EdgekitError(
                    f"input '{name}' has {len(array):,} rows, and the capacity is {shape[0]:,}; "
                    f"compile with --set capacity.{count}={len(array)}"
                )
            shape = (counts.setdefault(count, len(array)), *shape[1:])
        if array.shape != shape:
            raise EdgekitError(f"input '{name}' must have shape {shape}, not {array.shape}")
        castable = array.dtype == port["dtype"] or np.can_cast(array.dtype, port["dtype"], "same_kind")
        typed = array.astype(port["dtype"], copy=False) if castable else array
        if not castable or (typed is not array and typed.dtype.kind != "f" and (typed != array).any()):
            raise EdgekitError(f"input '{name}' must be {port['dtype']}, which cannot hold these {array.dtype} values")
        arrays.append(typed)
    return arrays


def _hook(hook: Hook, steps: Sequence[str], kernels: Sequence[str]) -> Any:
    def call(_user: Any, step: int, kernel: int) -> None:
        hook(steps[step], *((None, None) if kernel < 0 else (kernel, kernels[kernel])))

    return ffi.callback("edgekit_hook", call)


load = Pipeline
