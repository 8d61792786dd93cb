"""Event-camera files, streamed in bounded memory. h5py and aedat are imported only for their formats."""

from .formats import is_event_file, open_events
from .recording import EventRecording, parse_event_size
from .writer import write_events

__all__ = ["EventRecording", "is_event_file", "open_events", "parse_event_size", "write_events"]
