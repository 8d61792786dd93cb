"""The vehicle example, between pipes that play its sensors and a socket that plays systemd."""

import contextlib
import fcntl
import os
import shutil
import socket
import subprocess
import termios
import time
from types import SimpleNamespace

import numpy as np
import pytest

import edgekit
from edgekit.io import open_recording
from tests.evt_streams import evt3_words, some_events
from tests.firmware.sensors import PATIENCE_S, next_line, pose_record, scan_record, started
from tests.runtime.c_programs import RUNTIME, STRICT, call

EXAMPLES = RUNTIME / "examples"
TIME_WORD = evt3_words(some_events(1))[:1].tobytes()


@pytest.fixture(scope="module")
def program(full_bundle, tmp_path_factory):
    path = tmp_path_factory.mktemp("vehicle") / "vehicle"
    libraries = full_bundle / "libedgekit.so", f"-Wl,-rpath,{full_bundle}", "-pthread"
    call("gcc", "-std=c11", "-O2", *STRICT, f"-I{full_bundle}", EXAMPLES / "vehicle.c", *libraries, "-o", path)
    return path


@pytest.fixture(scope="module")
def scans(short_drive):
    return list(open_recording(short_drive, short_drive / "poses.txt"))


@contextlib.contextmanager
def vehicle(program, folder, max_age_ms, abstract=False):
    with contextlib.ExitStack() as stack:
        systemd = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        systemd.bind("" if abstract else str(folder / "notify"))  # the kernel picks a free abstract name
        systemd.setblocking(False)
        address = "@" + systemd.getsockname()[1:].decode() if abstract else systemd.getsockname()
        paths = [folder / name for name in ("scans", "poses", "events")]
        for path in paths:
            os.mkfifo(path)
        process = stack.enter_context(started(program, *paths, max_age_ms, env=os.environ | {"NOTIFY_SOCKET": address}))
        pipes = {path.name: stack.enter_context(path.open("wb", buffering=0)) for path in paths}
        yield SimpleNamespace(process=process, systemd=systemd, **pipes)


def heard(v):
    """All that systemd has been told since the last call."""
    lines = []
    with contextlib.suppress(BlockingIOError):
        while True:
            lines += v.systemd.recv(256).decode().splitlines()
    return lines


def until(v, status, feed):
    """Feeds the sensors, and passes each tick of the events, until that is the status which systemd has."""
    lines, deadline = [], time.monotonic() + PATIENCE_S
    while [line for line in lines if line.startswith("STATUS=")][-1:] != [f"STATUS=results are {status}"]:
        assert time.monotonic() < deadline
        feed()
        next_line(v.process, "events")
        lines += heard(v)
    return lines


def taken(pipe):
    """Waits until the program has read all that was written."""
    while int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), "little"):
        time.sleep(0.002)


def send_poses(v, records):
    """The last is sent twice: once the copy has been read, the others have been pushed."""
    for record in (b"".join(records), records[-1]):
        v.poses.write(record)
        taken(v.poses)


def test_it_gives_the_boxes_of_python_and_takes_every_event(program, full_bundle, scans, tmp_path):
    events = some_events(20_000, size=(1280, 720))
    data = evt3_words(events).tobytes()
    with vehicle(program, tmp_path, 1_000_000) as v, edgekit.load(full_bundle) as pipeline:
        lost = pose_record(0, np.full((4, 4), np.nan))
        send_poses(v, [lost, *(pose_record(scan.t_us, scan.pose) for scan in scans)])
        for at in range(0, len(data), 4099):  # which splits words
            v.events.write(data[at : at + 4099])
        for sweeps, scan in enumerate(scans, 1):
            v.scans.write(scan_record(scan.t_us, scan.points))
            fields, boxes = next_line(v.process, "lidar")
            expected = pipeline.push_scan(scan.points, scan.pose, scan.t_us).boxes
            assert fields == {"t_us": str(scan.t_us), "status": "on_time", "sweeps": str(sweeps)}
            assert [box[0] for box in boxes] == [box.label for box in expected] != []
            wanted = [(box.score, *box.center[:2], box.yaw) for box in expected]
            np.testing.assert_allclose(np.array([box[1:] for box in boxes], float), wanted, atol=5e-3)
        taken(v.events)
        v.events.write(TIME_WORD[:1])
        taken(v.events)
        assert int(next_line(v.process, "events")[0]["t_us"]) > 0
        v.process.terminate()
        assert next_line(v.process, "totals")[0]["events"] == str(len(events))
        assert v.process.wait() == 0


@pytest.mark.parametrize("fault", ["no scans", "empty scans", "no camera"])
def test_the_watchdog_is_fed_only_while_results_are_fresh(program, scans, fault, tmp_path):
    with vehicle(program, tmp_path, 700, abstract=fault == "no camera") as v:

        def feed(broken=None):
            if broken != "no camera":
                v.events.write(TIME_WORD)
            if broken != "no scans":
                v.scans.write(scan_record(0, scans[0].points[: 0 if broken == "empty scans" else None : 50]))
                next_line(v.process, "lidar")

        def ticks_with_the_fault():
            for _ in range(5):
                feed(fault)
                next_line(v.process, "events")
            return heard(v)

        assert set(ticks_with_the_fault()) <= {"STATUS=results are stale"}
        assert {"READY=1", "WATCHDOG=1"} <= set(until(v, "fresh", feed))
        until(v, "stale", lambda: feed(fault))
        assert set(ticks_with_the_fault()) <= {"STATUS=results are stale"}
        assert "WATCHDOG=1" in until(v, "fresh", feed)


def test_a_stream_that_ends_or_is_garbled_ends_it_with_the_cause(program, tmp_path):
    faults = {
        "poses: the stream has ended": lambda v: v.poses.close(),
        "too many points": lambda v: v.scans.write(b"x" * 16),
    }
    for index, (cause, fault) in enumerate(faults.items()):
        (tmp_path / str(index)).mkdir()
        with vehicle(program, tmp_path / str(index), 200) as v:
            fault(v)
            assert v.process.wait() == 1 and cause in v.process.stderr.read().decode()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_unit(program, tmp_path):
    unit = tmp_path / "vehicle.service"
    unit.write_text((EXAMPLES / unit.name).read_text().replace("/usr/local/bin/vehicle", str(program)))
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert result.returncode == 0 and unit.name not in result.stderr, result.stderr  # a bad line is only a warning
