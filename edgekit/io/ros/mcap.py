"""The records of an MCAP file."""

import struct
from collections.abc import Iterator
from typing import BinaryIO

from .storage import IN_FILE, Chunk, ChunkedStorage, Declared, Message, Topic, Wants

_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK = 2, 3, 4, 5, 6
_RECORD = struct.Struct("<BQ")  # kind and length
_MESSAGE_START = struct.Struct("<H4xQ8x")  # channel and time of logging
_CHUNK_START = struct.Struct("<16xQI")  # the inflated size and its checksum
_END = struct.Struct("<B8xQ12x8s")  # the footer's kind, where the summary begins, and the magic
_MAX_NAME_BYTES = 2**16


def _unpack(stream: BinaryIO, layout: struct.Struct | str) -> tuple[int, ...]:
    layout = struct.Struct(layout) if isinstance(layout, str) else layout
    return layout.unpack(stream.read(layout.size))


def _read_name(stream: BinaryIO) -> str:
    return stream.read(min(_unpack(stream, "<I")[0], _MAX_NAME_BYTES)).decode(errors="replace")


class Mcap(ChunkedStorage):
    format, magic = "MCAP", b"\x89MCAP0\r\n"

    def _index_at(self, file: BinaryIO, size: int) -> int:
        file.seek(max(size - _END.size, 0))
        kind, summary, magic = _END.unpack(file.read(_END.size).ljust(_END.size))
        return summary if (kind, magic) == (_FOOTER, self.magic) else 0

    def _chunk_at(self, file: BinaryIO, position: int) -> Chunk:
        file.seek(position + _RECORD.size)
        (inflated, crc), codec, (stored,) = _unpack(file, _CHUNK_START), _read_name(file), _unpack(file, "<Q")
        return Chunk(codec, file.tell(), stored, inflated, crc)

    def _walk(self, stream: BinaryIO, end: int, within: int, declared: Declared, wants: Wants) -> Iterator[Message]:
        topics, types = declared
        try:
            while (position := stream.tell()) < end or within == IN_FILE:  # a file must reach its footer
                kind, length = _unpack(stream, _RECORD)
                stop = position + _RECORD.size + length
                if kind == _CHUNK and within == IN_FILE:
                    chunk = self._chunk_at(stream, position)
                    if not chunk.codec:
                        continue  # its records follow like any others
                    yield from self._walk(*self._opened(stream, position, chunk), position, declared, wants)
                if stop > end or not kind:
                    raise EOFError
                if kind == _MESSAGE and length >= _MESSAGE_START.size:
                    channel, log_ns = _unpack(stream, _MESSAGE_START)
                    if channel in topics:
                        place = within, stream.tell(), length - _MESSAGE_START.size
                        yield self._message(stream, topics[channel], log_ns, place, wants)
                elif kind == _SCHEMA:
                    (schema,) = _unpack(stream, "<H")
                    types[schema] = _read_name(stream)
                elif kind == _CHANNEL:
                    channel, schema = _unpack(stream, "<HH")
                    topics[channel] = Topic.of(_read_name(stream), types.get(schema, ""), _read_name(stream))
                elif kind == _FOOTER:
                    return
                stream.seek(stop)
        except (EOFError, struct.error):
            self.is_cut = True
