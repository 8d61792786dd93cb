"""Starts a bundle's edgekit-run, and replays scans and tensors through it."""

import contextlib
import fcntl
import math
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from edgekit.io import Recording, Scan
from edgekit_runtime import EdgekitError, Frame, Sensor
from edgekit_runtime.bundle import REBUILD, RUNNER, checked_file, checked_library, read_manifest
from edgekit_runtime.errors import unknown_name
from edgekit_runtime.native import constants, declarations, ffi, sensor_struct
from edgekit_runtime.pipeline import point_rows, port_array

PLACES = ("local",)
# A longer pause between recorded scans is a hole in the recording, and is replayed as one period.
MAX_GAP_PERIODS = 1.5
PIPE_BYTES = 2**20  # the two processes take turns each time that the pipe is full
NEVER_NS = 2**63 - 1

ffi.cdef(declarations("src/runner/protocol.h"))


@dataclass(frozen=True, eq=False)
class Request:
    input: Scan | Sequence[np.ndarray]  # arrays as checked_inputs gives them
    reset: bool = False  # forget earlier scans first
    wants_outputs: bool = False
    arrival_ns: int = 0  # these two matter only to a paced replay
    next_arrival_ns: int = NEVER_NS
    wants_cloud: bool = False  # as the frame's `completed`


@dataclass(frozen=True, eq=False)
class Result:
    """Times are on the replay's clock, which stands still while the runner waits for input that is overdue."""

    request: Request
    frame: Frame
    error: str | None  # why the frame's status is "error"
    outputs: dict[str, np.ndarray]  # if they were wanted and the frame ran to its end
    arrival_ns: int
    start_ns: int
    end_ns: int
    paused_ns: int  # so far
    peak_rss_bytes: int  # of the runner, so far
    completed_points: int | None = None  # also if the cloud was not wanted; None without completion

    @property
    def scan(self) -> Scan:
        assert isinstance(self.request.input, Scan)
        return self.request.input

    @property
    def latency_ms(self) -> float:
        """From the scheduled arrival. A dropped frame never has a result."""
        return math.inf if self.frame.status == "dropped" else (self.end_ns - self.arrival_ns) / 1e6


def scan_requests(recording: Recording, frames: int, wants_clouds: bool = False) -> Iterator[Request]:
    """Scans at their recorded intervals, starting again from the first as often as `frames` needs."""
    period_ns = round(1e9 / recording.sensor.rate_hz)
    gaps_ns = (1000 * gap_us for gap_us in np.diff(recording.timeline.times_us).tolist())
    intervals_ns = [gap if 0 <= gap <= MAX_GAP_PERIODS * period_ns else period_ns for gap in gaps_ns] + [period_ns]
    arrival_ns = period_ns  # leaves time to read ahead before the first frame too
    for count in range(frames):
        index = count % len(recording)
        next_ns = arrival_ns + intervals_ns[index] if count < frames - 1 else NEVER_NS
        yield Request(
            recording[index], reset=index == 0, arrival_ns=arrival_ns, next_arrival_ns=next_ns, wants_cloud=wants_clouds
        )
        arrival_ns = next_ns


class Replayer:
    """A checked bundle, and where and how it runs. Each replay starts a new runner."""

    def __init__(self, bundle: Path, threads: int = 1, place: str = "local") -> None:
        if place not in PLACES:
            raise EdgekitError(f"--on: {unknown_name('place', place, PLACES)}")
        self.bundle, self.threads, self.place = bundle, threads, place
        self.manifest = read_manifest(bundle)
        self._library = checked_library(bundle, self.manifest)
        self._runner = checked_file(bundle, self.manifest, RUNNER)

    @property
    def detects(self) -> bool:
        """Whether the bundle has a LiDAR detector."""
        return "grid" in self.manifest.get("stages", {})

    @property
    def completes(self) -> bool:
        return "completion" in self.manifest

    def replay(
        self, requests: Iterable[Request], sensor: Sensor | None = None, budget_ms: float | None = None
    ) -> Iterator[Result]:
        """A result for each request. With a budget they are paced; without, each runs as it comes."""
        budget_ns = None if budget_ms is None else round(budget_ms * 1e6)
        with self.connect(sensor, budget_ns) as (to_runner, from_runner):
            waiting = iter(requests)
            request = next(waiting, None)
            while request:
                _write_request(to_runner, request)
                following = next(waiting, None)  # read while the runner waits for the arrival
                yield self._read_result(from_runner, request)
                request = following

    @contextlib.contextmanager
    def connect(
        self, sensor: Sensor | None, budget_ns: int | None, least_version: int = 1
    ) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """The pipes to and from a new runner that has its setup. With a budget, it paces."""
        setup = ffi.new("replay_setup *", {"threads": self.threads, "paced": budget_ns is not None})
        setup.budget_ns = budget_ns or 0
        if sensor:
            c_sensor = sensor_struct(sensor)
            setup.sensor = c_sensor[0]
        with self._connection() as (to_runner, from_runner):
            greeting, newest = read_struct(from_runner, "replay_greeting"), constants.REPLAY_VERSION
            if greeting.magic != constants.REPLAY_MAGIC or not least_version <= greeting.version <= newest:
                versions = " or ".join(map(str, range(least_version, newest + 1)))
                raise EdgekitError(
                    f"{self.bundle}: its {RUNNER} does not speak version {versions} of the "
                    f"replay protocol; use edgekit {self.manifest['edgekit_version']}, or {REBUILD}"
                )
            to_runner.write(ffi.buffer(setup))
            yield to_runner, from_runner

    @contextlib.contextmanager
    def _command(self) -> Iterator[list[str]]:
        """How the runner is started: all that depends on the place."""
        if os.access(self._runner, os.X_OK):
            yield [str(self._runner)]
            return
        # Archives and some file systems lose the executable bit, and the bundle may be read-only.
        with tempfile.TemporaryDirectory() as folder:
            runner = Path(shutil.copy(self._runner, folder))
            runner.chmod(0o700)
            shutil.copy(self._library, folder)
            if not os.access(runner, os.X_OK):
                raise EdgekitError(f"{self._runner}: is not executable; run: chmod +x {self._runner}")
            yield [str(runner)]

    @contextlib.contextmanager
    def _connection(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        with self._command() as command, tempfile.TemporaryFile() as complaints:
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=complaints)
            assert process.stdin and process.stdout
            with contextlib.suppress(PermissionError):  # a user's pipes have a quota
                for pipe in (process.stdin, process.stdout):
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
            try:
                yield process.stdin, process.stdout
            except BrokenPipeError:
                code = process.wait()
                complaints.seek(0)
                raise self._stopped(code, complaints.read().decode(errors="replace").strip()) from None
            finally:
                process.kill()
                process.wait()
                process.stdout.close()
                with contextlib.suppress(BrokenPipeError):
                    process.stdin.close()

    def _stopped(self, code: int, complaint: str) -> EdgekitError:
        cause = complaint or (f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit code {code}")
        if "processor lacks" in complaint or code == -signal.SIGILL:
            cause += f"; the bundle is for {self.manifest['board']['name']}, so {REBUILD}"
        return EdgekitError(f"{self.bundle}: {RUNNER} stopped: {cause}")

    def _read_result(self, pipe: IO[bytes], request: Request) -> Result:
        reply = read_struct(pipe, "replay_reply")
        boxes = read_bytes(pipe, reply.frame.box_count * ffi.sizeof("edgekit_box"))
        outputs = {}
        for port in self.manifest["outputs"][: reply.outputs]:
            rows = int.from_bytes(read_bytes(pipe, 4), "little")
            row_bytes = math.prod(port["shape"][1:]) * np.dtype(port["dtype"]).itemsize
            outputs[port["name"]] = port_array(port, read_bytes(pipe, rows * row_bytes), rows)
        error = read_bytes(pipe, reply.error_bytes).decode() or None
        completed_points = int.from_bytes(read_bytes(pipe, 4), "little") if self.completes else None
        cloud = point_rows(read_bytes(pipe, 12 * (completed_points or 0) * request.wants_cloud))
        frame = Frame.from_c(reply.frame, boxes, self.manifest, cloud)
        times_ns = reply.arrival_ns, reply.start_ns, reply.end_ns, reply.paused_ns
        return Result(request, frame, error, outputs, *times_ns, reply.peak_rss_bytes, completed_points)


def _write_request(pipe: IO[bytes], request: Request) -> None:
    header = ffi.new("replay_request *", {"arrival_ns": request.arrival_ns, "next_arrival_ns": request.next_arrival_ns})
    header.flags = constants.REPLAY_RESET * request.reset | constants.REPLAY_WANTS_OUTPUTS * request.wants_outputs
    header.flags |= constants.REPLAY_WANTS_CLOUD * request.wants_cloud
    if isinstance(scan := request.input, Scan):
        header.kind, header.t_us = constants.REPLAY_SCAN, scan.t_us
        header.points, header.floats_per_point = scan.points.shape
        if scan.pose is not None:
            header.flags |= constants.REPLAY_HAS_POSE
            header.pose = scan.pose.ravel().tolist()
        arrays = [scan.points]
    else:
        header.kind = constants.REPLAY_TENSORS
        arrays = [part for array in scan for part in (np.array(len(array) if array.ndim else 1, np.int32), array)]
    pipe.write(ffi.buffer(header))
    for array in arrays:
        pipe.write(array.ravel().data)
    pipe.flush()


def read_bytes(pipe: IO[bytes], size: int) -> bytes:
    data = pipe.read(size)
    if len(data) < size:
        raise BrokenPipeError
    return data


def read_struct(pipe: IO[bytes], name: str) -> Any:
    struct = ffi.new(f"{name} *")
    ffi.buffer(struct)[:] = read_bytes(pipe, ffi.sizeof(name))
    return struct
