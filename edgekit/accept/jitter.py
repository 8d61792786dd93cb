"""The jitter that a machine has without edgekit. A small C program measures it there."""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgekit.replay import Replayer
from edgekit.replay.places import Program
from edgekit.replay.replayer import read_bytes
from edgekit_runtime import Placement
from edgekit_runtime.bundle import sha256_of
from edgekit_runtime.zig import SOURCES, cached, link

from .timing import percentiles

PROBE = "edgekit-jitter"
PROBE_SHARE, MIN_PROBE_S, MAX_PROBE_S = 0.02, 0.05, 1.0  # of the replay's length, for each of the two probes


@dataclass(frozen=True)
class Jitter:
    """dataclasses.asdict is the report's entry."""

    probe_s: float
    wake_us: dict[str, float]  # how much too late a sleep ends, as for a scan
    longest_stall_us: float  # of a thread that spins, as for events
    stalled_share: float  # of that thread's time


def measure_jitter(replayer: Replayer, replay_s: float, placement: Placement) -> Jitter | None:
    if replayer.place.emulated:
        return None
    probe_s, masks = min(max(PROBE_SHARE * replay_s, MIN_PROBE_S), MAX_PROBE_S), placement.fields()
    with replayer.place.start(_probe(replayer)) as [(to_probe, from_probe, _)]:
        to_probe.write(struct.pack("<qQQ", round(probe_s * 1e9), masks["frame_cpus"], masks["event_cpus"]))
        to_probe.flush()
        longest_ns, stalled_ns, sleeps = struct.unpack("<3q", read_bytes(from_probe, 24))
        late_ns = np.frombuffer(read_bytes(from_probe, 8 * sleeps), "<i8")
    return Jitter(probe_s, percentiles(late_ns / 1000), longest_ns / 1000, min(stalled_ns / 1e9 / probe_s, 1))


def _probe(replayer: Replayer) -> Program:
    target = "{arch}-linux-gnu.{glibc}".format_map(replayer.manifest["board"])

    def build(folder: Path) -> None:
        link("-target", target, "-s", SOURCES / "probe" / "jitter.c", "-o", folder / PROBE)

    probe = cached("jitter", [target], build) / PROBE
    return Program(replayer.bundle, replayer.manifest, probe, {probe: sha256_of(probe)})
