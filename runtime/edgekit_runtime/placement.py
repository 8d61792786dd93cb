"""Which processors the two lanes run on, and how urgently."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

from .errors import EdgekitError
from .native import constants

MAX_CPUS = 64
LANES = ("frames", "events")  # by edgekit_lane_name
REFUSALS = {
    constants.EDGEKIT_DENIED_FRAME_CPUS: "the frame lane did not get all its processors: some are absent or withheld",
    constants.EDGEKIT_DENIED_EVENT_CPUS: "the event lane did not get all its processors: some are absent or withheld",
    constants.EDGEKIT_DENIED_PRIORITY: "real-time priority was refused: it needs CAP_SYS_NICE or an rtprio limit",
}


@dataclass(frozen=True)
class Placement:
    """No processors means any, and priority 0 leaves the threads as they are."""

    frame_cpus: Sequence[int] = ()
    event_cpus: Sequence[int] = ()
    priority: int = 0

    def __post_init__(self) -> None:
        for cpu in (*self.frame_cpus, *self.event_cpus):
            if cpu not in range(MAX_CPUS):
                raise EdgekitError(f"a processor's number must be from 0 to {MAX_CPUS - 1}, not {cpu!r}")
        if self.priority not in range(constants.EDGEKIT_MAX_PRIORITY + 1):
            raise EdgekitError(f"priority must be from 0 to {constants.EDGEKIT_MAX_PRIORITY}, not {self.priority!r}")

    def fields(self) -> dict[str, int]:
        """Those of an edgekit_config."""
        frame_cpus, event_cpus = (sum({1 << int(cpu) for cpu in cpus}) for cpus in (self.frame_cpus, self.event_cpus))
        return {"frame_cpus": frame_cpus, "event_cpus": event_cpus, "priority": int(self.priority)}


def refusals(denied: int) -> list[str]:
    return [sentence for flag, sentence in REFUSALS.items() if denied & flag]
