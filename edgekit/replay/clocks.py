"""How the clock of a recording of scans relates to that of a recording of events."""

from dataclasses import dataclass

from edgekit.io import EventRecording, Recording
from edgekit.io.events.recording import Size

from .schedule import NO_TIME, recorded_stretches


@dataclass(frozen=True)
class Clocks:
    scans_us: tuple[int, int] | None  # the first and last time, if they were recorded
    events_us: tuple[int, int] | None  # None without a usable event

    @classmethod
    def of(cls, scans: Recording, events: EventRecording, size: Size) -> "Clocks":
        """Reads the events to their end."""
        events_us = None
        for stretch in recorded_stretches(events, size):
            if stretch.end_us != NO_TIME:
                events_us = events_us[0] if events_us else stretch.start_us, stretch.end_us
        times_us = scans.timeline.times_us
        return cls((times_us[0], times_us[-1]) if scans.timeline.has_clock else None, events_us)

    @property
    def offset_us(self) -> int | None:
        """From the first scan to the first event, or None if the clocks do not overlap."""
        scans, events = self.scans_us, self.events_us
        return events[0] - scans[0] if scans and events and events[0] <= scans[1] and scans[0] <= events[1] else None

    def describe_replay(self) -> str:
        if self.offset_us is not None:
            return (
                f"The clocks of the scans and the events overlap, with the first event {self.offset_us / 1e6:+.3f} s "
                "from the first scan. The replay does not keep that offset: both begin at a common start, "
                "and each loops at its own length."
            )
        cause = "The clocks of the scans and the events do not overlap"
        if self.scans_us is None:
            cause += " (the scans have no recorded times)"
        return f"{cause}, so they are replayed from a common start."
