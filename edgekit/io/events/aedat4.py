"""iniVation's AEDAT4 files, through the aedat package."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from edgekit_runtime import EdgekitError
from edgekit_runtime.events import pack_events

from .recording import EventRecording

_MAGIC = b"#!AER-DAT"
_END_OF_FILE = "failed to fill whole buffer"  # the package has one exception type, so its text tells a cut from damage


class Aedat4Events(EventRecording):
    format = "AEDAT4"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with path.open("rb") as file:
            start = file.read(len(_MAGIC) + 3)
        if start.startswith(_MAGIC) and not start.startswith(_MAGIC + b"4"):
            version = start[len(_MAGIC) :].decode(errors="replace").strip()
            raise EdgekitError(f"{path}: is AEDAT {version}; set --events to a copy converted to AEDAT4")
        streams = {key: stream for key, stream in self._decoder().id_to_stream().items() if stream["type"] == "events"}
        if not streams:
            raise EdgekitError(f"{path}: has no event stream")
        self._stream = min(streams)
        self._state_size(streams[self._stream]["width"], streams[self._stream]["height"])
        if len(streams) > 1:
            self.note(f"the file has {len(streams)} event streams; only the first is read")

    def _decoder(self) -> Any:
        import aedat

        try:
            return aedat.Decoder(self.path)
        except RuntimeError as error:
            raise EdgekitError(f"{self.path}: is cut short in its header or not an AEDAT4 file: {error}") from None

    def _blocks(self) -> Iterator[np.ndarray]:
        count = 0
        try:
            for packet in self._decoder():
                if packet["stream_id"] == self._stream:
                    events = packet["events"]
                    count += len(events)
                    yield pack_events(events["t"], events["x"], events["y"], events["on"])
        except RuntimeError as error:
            if _END_OF_FILE not in str(error):
                raise EdgekitError(f"{self.path}: is damaged after {count:,} events: {error}") from None
            self._note_cut("inside a packet")
