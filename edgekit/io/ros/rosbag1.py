"""The records of a ROS 1 bag, version 2.0."""

import struct
from collections.abc import Iterator
from typing import BinaryIO

from edgekit_runtime import EdgekitError

from .storage import IN_FILE, MAX_CHUNK_BYTES, Chunk, ChunkedStorage, Declared, Message, Topic, Wants

_MESSAGE, _BAG_HEADER, _CHUNK, _CONNECTION = b"\2", b"\3", b"\5", b"\7"
_MAX_HEADER_BYTES = 2**20


def _fields(data: bytes) -> dict[bytes, bytes]:
    fields, position = {}, 0
    while position < len(data):
        start = position + 4
        position = start + _number(data[position:start])
        name, _, value = data[start:position].partition(b"=")
        fields[name] = value
    return fields


def _number(data: bytes) -> int:
    return int.from_bytes(data, "little")


def _read_header(stream: BinaryIO) -> tuple[dict[bytes, bytes], int]:
    """A record's fields and the length of its data, which the stream is left at."""
    size = _number(stream.read(4))
    data = stream.read(size + 4) if 0 < size <= _MAX_HEADER_BYTES else b""
    if len(data) != size + 4:
        raise EOFError
    return _fields(data[:-4]), _number(data[-4:])


class Rosbag1(ChunkedStorage):
    format, magic = "ROS 1 bag", b"#ROSBAG V2.0\n"

    def _index_at(self, file: BinaryIO, size: int) -> int:
        file.seek(len(self.magic))
        try:
            fields, _ = _read_header(file)
        except EOFError:
            return 0
        if fields.get(b"encryptor"):
            raise EdgekitError(f"{self.shown}: is encrypted; decrypt it with 'rosbag decrypt'")
        return _number(fields.get(b"index_pos", b""))

    def _chunk_at(self, file: BinaryIO, position: int) -> Chunk:
        file.seek(position)
        fields, stored = _read_header(file)
        inflated = _number(fields[b"size"])
        if not stored:  # the recorder died before it could fill in the sizes
            stored, inflated = min(self.path.stat().st_size - file.tell(), MAX_CHUNK_BYTES), MAX_CHUNK_BYTES
        return Chunk(fields[b"compression"].decode("latin-1"), file.tell(), stored, inflated)

    def _walk(self, stream: BinaryIO, end: int, within: int, declared: Declared, wants: Wants) -> Iterator[Message]:
        topics = declared.topics
        try:
            while (position := stream.tell()) < end:
                fields, length = _read_header(stream)
                kind, start = fields[b"op"], stream.tell()
                if kind == _CHUNK and within == IN_FILE:
                    if fields[b"compression"] == b"none":
                        continue  # its records follow like any others
                    chunk = self._chunk_at(stream, position)
                    length = chunk.stored
                    yield from self._walk(*self._opened(stream, position, chunk), position, declared, wants)
                if start + length > end:
                    raise EOFError
                if kind == _MESSAGE and (topic := topics.get(_number(fields[b"conn"]))):
                    seconds, nanoseconds = struct.unpack("<II", fields[b"time"])
                    log_ns, place = seconds * 10**9 + nanoseconds, (within, start, length)
                    yield self._message(stream, topic, log_ns, place, wants)
                elif kind == _CONNECTION:
                    type_name = _fields(stream.read(min(length, _MAX_HEADER_BYTES)))[b"type"]
                    names = (name.decode(errors="replace") for name in (fields[b"topic"], type_name))
                    topics[_number(fields[b"conn"])] = Topic.of(next(names), next(names), "ros1")
                elif kind == _BAG_HEADER:
                    self.is_cut = not 0 < _number(fields[b"index_pos"]) < end
                stream.seek(start + length)
        except (EOFError, KeyError, struct.error):
            self.is_cut = True
