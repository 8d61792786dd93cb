"""iniVation's AEDAT4 files: a header, then packets of several streams, each a compressed FlatBuffer.

The small readers of this format trust a file's offsets, and a damaged one can crash them. Here every access is checked,
and packets of other streams, such as frames, are passed over without being inflated.
"""

import contextlib
import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from edgekit_runtime import EdgekitError
from edgekit_runtime.events import pack_events

from .recording import EventRecording

_MAGIC = b"#!AER-DAT"
_START = struct.Struct("<9s3s2xI")  # magic, version, and the length of the header
_PACKET = struct.Struct("<iI")  # stream and length
_EVENT = np.dtype({"names": list("txyp"), "formats": ["<i8", "<i2", "<i2", "u1"], "itemsize": 16})
_CODECS = {0: None, 1: "lz4", 2: "lz4", 3: "zstd", 4: "zstd"}
_MAX_PACKET_BYTES = 2**28  # 16 million events
# A FlatBuffer's fields, by their place in its table of offsets.
_COMPRESSION, _INDEX_POSITION, _DESCRIPTION = 4, 6, 8
_EVENTS = 4


def _root(data: Any, start: int = 0) -> Any:
    import flatbuffers

    return flatbuffers.Table(data, start + struct.unpack_from("<I", data, start)[0])


def _number(table: Any, field: int, code: str, default: int) -> int:
    offset = table.Offset(field)
    return struct.unpack_from(code, table.Bytes, table.Pos + offset)[0] if offset else default


def _vector(table: Any, field: int, dtype: Any) -> np.ndarray:
    offset = table.Offset(field)
    return np.frombuffer(table.Bytes, dtype, *((table.VectorLen(offset), table.Vector(offset)) if offset else (0,)))


class Aedat4Events(EventRecording):
    format = "AEDAT4"

    def __init__(self, path: Path) -> None:
        from defusedxml import ElementTree

        super().__init__(path)
        with path.open("rb") as file, self._blame("is cut short in its header or not an AEDAT4 file"):
            magic, version, length = _START.unpack(file.read(_START.size))
            if magic == _MAGIC and version != b"4.0":
                raise EdgekitError(f"{path}: is AEDAT {version.decode()}; set --events to a copy converted to AEDAT4")
            if magic != _MAGIC or length > _MAX_PACKET_BYTES:
                raise ValueError("it does not begin as one")
            header, self._offset = _root(file.read(length)), _START.size + length
            self._codec = _CODECS[_number(header, _COMPRESSION, "<i", 0)]
            self._end = _number(header, _INDEX_POSITION, "<q", -1)  # negative if the recorder never closed the file
            description = ElementTree.fromstring(_vector(header, _DESCRIPTION, np.uint8).tobytes())
            nodes = {int(node.attrib["name"]): node for node in description.iterfind("node[@name='outInfo']/node")}
        self._streams = set(nodes)
        cameras = [key for key, node in nodes.items() if node.findtext("attr[@key='typeIdentifier']") == "EVTS"]
        if not cameras:
            raise EdgekitError(f"{path}: has no event stream")
        self._stream = min(cameras)
        self._state_size(*(nodes[self._stream].findtext(f"node/attr[@key='size{axis}']") for axis in "XY"))
        if len(cameras) > 1:
            self.note(f"the file has {len(cameras)} event streams; only the first is read")

    @contextlib.contextmanager
    def _blame(self, problem: str) -> Iterator[None]:
        import cramjam

        try:
            yield
        except EdgekitError:
            raise
        except (ValueError, TypeError, LookupError, SyntaxError, struct.error, cramjam.DecompressionError) as error:
            raise EdgekitError(f"{self.path}: {problem}: {error}") from None

    def _packets(self) -> Iterator[bytes]:
        """Those of the event stream, as stored."""
        size, position = self.path.stat().st_size, self._offset
        with self.path.open("rb") as file:
            while position < (size if self._end < 0 else self._end):
                file.seek(position)
                stream, length = _PACKET.unpack(file.read(_PACKET.size).ljust(_PACKET.size, b"\0"))
                if position + _PACKET.size <= size and (stream not in self._streams or length > _MAX_PACKET_BYTES):
                    raise ValueError(f"there is no packet at byte {position:,}")
                position += _PACKET.size + length
                if position > size:
                    self._note_cut("inside a packet")
                    return
                if stream == self._stream:
                    yield file.read(length)

    def _blocks(self) -> Iterator[np.ndarray]:
        import cramjam

        room = mmap.mmap(-1, _MAX_PACKET_BYTES)  # costs only as much as the largest packet touches
        with self._blame("is damaged"):
            for packet in self._packets():
                data = memoryview(packet)
                if self._codec:
                    data = memoryview(room)[: getattr(cramjam, self._codec).decompress_into(packet, room)]
                events = _vector(_root(data, start=4), _EVENTS, _EVENT)  # after the buffer's own length
                yield pack_events(*(events[name] for name in "txyp"))
