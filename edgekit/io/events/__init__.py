"""Event-camera files, streamed in bounded memory. A library is imported only for its format."""

from .formats import is_event_file, open_events
from .recording import EventRecording, parse_event_size
from .writer import write_events

__all__ = ["EventRecording", "is_event_file", "open_events", "parse_event_size", "write_events"]
