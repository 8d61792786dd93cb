"""The machine during a test: its own jitter before the replay, and its clocks and temperature over it."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from edgekit_runtime import Placement

from .timing import percentiles

SYSTEM = Path("/sys")
SLEEP_NS = 1_000_000
STALL_NS = 50_000  # a shorter gap may be the interpreter's
PROBE_SHARE, MIN_PROBE_S, MAX_PROBE_S = 0.02, 0.05, 1.0  # of the replay's length, for each of the two probes
MAX_READINGS = 2048


@dataclass(frozen=True)
class Jitter:
    """dataclasses.asdict is the report's entry."""

    probe_s: float
    wake_us: dict[str, float]  # how much too late a sleep ends, as for a scan
    longest_stall_us: float  # of a thread that spins, as for events
    stalled_share: float  # of that thread's time


def measure_jitter(replay_s: float, placement: Placement) -> Jitter:
    probe_s = min(max(PROBE_SHARE * replay_s, MIN_PROBE_S), MAX_PROBE_S)
    late_us = _run_on(placement.frame_cpus, _late_wakes_us, probe_s)
    stalls_us = _run_on(placement.event_cpus, _stalls_us, probe_s)
    return Jitter(probe_s, percentiles(late_us), max(stalls_us, default=0.0), min(sum(stalls_us) / 1e6 / probe_s, 1))


def _run_on(cpus: Sequence[int], probe: Callable[[int], list[float]], probe_s: float) -> list[float]:
    def pinned() -> list[float]:
        with contextlib.suppress(OSError):  # none were named, or the runner will report the refusal
            os.sched_setaffinity(0, cpus)
        return probe(time.monotonic_ns() + round(probe_s * 1e9))

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(pinned).result()


def _late_wakes_us(until_ns: int) -> list[float]:
    late_us: list[float] = []
    while (start_ns := time.monotonic_ns()) < until_ns or not late_us:
        time.sleep(SLEEP_NS / 1e9)
        late_us.append((time.monotonic_ns() - start_ns - SLEEP_NS) / 1000)
    return late_us


def _stalls_us(until_ns: int) -> list[float]:
    stalls_us, now_ns = [], time.monotonic_ns()
    while now_ns < until_ns:
        before_ns, now_ns = now_ns, time.monotonic_ns()
        if now_ns - before_ns > STALL_NS:
            stalls_us.append((now_ns - before_ns) / 1000)
    return stalls_us


class Reading(NamedTuple):
    at_s: float  # from the first
    clock_mhz: float | None  # of the fastest processor: an idle one may rest at any clock
    temperature_c: float | None  # of the hottest sensor


@dataclass
class Conditions:
    """A lane calls `sample` between its results. A thread of its own would wake on a processor that is being timed."""

    jitter: Jitter | None = None
    readings: list[Reading] = field(default_factory=list)
    interval_s: float = 1.0

    def __post_init__(self) -> None:
        self._clocks = list(SYSTEM.glob("devices/system/cpu/cpufreq/policy*/scaling_cur_freq"))
        self._sensors = [*SYSTEM.glob("class/thermal/thermal_zone*/temp")] or [
            *SYSTEM.glob("class/hwmon/hwmon*/temp*_input")
        ]

    def sample(self) -> None:
        if not self.readings:
            self._start_s = time.monotonic()
        at_s = time.monotonic() - self._start_s
        if self.readings and at_s < self.readings[-1].at_s + self.interval_s:
            return
        self.readings.append(Reading(at_s, _highest(self._clocks), _highest(self._sensors)))
        if len(self.readings) > MAX_READINGS:
            self.readings, self.interval_s = self.readings[::2], 2 * self.interval_s

    def series(self, name: str) -> list[tuple[float, float]]:
        """The times and values of a field of Reading. Empty if the system does not offer it."""
        return [(reading.at_s, value) for reading in self.readings if (value := getattr(reading, name)) is not None]

    def facts(self) -> dict[str, Any]:
        def entry(name: str) -> dict[str, Any] | None:
            values = [value for _, value in self.series(name)]
            return {"min": min(values), "max": max(values), "samples": self.series(name)} if values else None

        return {"idle_jitter": self.jitter and vars(self.jitter)} | {name: entry(name) for name in Reading._fields[1:]}


def _highest(files: Iterable[Path]) -> float | None:
    """The kernel gives both in thousandths: kHz and millidegrees."""
    values = []
    for file in files:
        with contextlib.suppress(OSError, ValueError):  # the sensor of a part that is powered down
            values.append(int(file.read_bytes()) / 1000)
    return max(values, default=None)
