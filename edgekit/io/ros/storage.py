"""What the kinds of bag file share.

The libraries for these files need the index that a recorder writes last, inflate whatever size a chunk claims, and read
only in order. So the records are walked here, and the libraries decode the messages.
"""

import bz2
import io
import zlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import lz4.frame
import numpy as np
import zstandard

from edgekit_runtime import EdgekitError

from ..files import MAX_FILE_BYTES

MAX_MESSAGE_BYTES = MAX_CHUNK_BYTES = MAX_FILE_BYTES
IN_FILE = -1

Buffer = bytes | memoryview
Place = tuple[int, int, int]  # a compressed chunk's position or IN_FILE, then a position and a length; or a row


class Topic(NamedTuple):
    name: str
    type: str  # as in sensor_msgs/PointCloud2
    encoding: str  # "ros1", "cdr", or another that is not read

    @classmethod
    def of(cls, name: str, type_name: str, encoding: str) -> "Topic":
        return cls(name, type_name.replace("/msg/", "/"), encoding)


class Message(NamedTuple):
    topic: Topic
    log_ns: int  # when the recorder received it
    place: Place
    data: Buffer  # as many of its first bytes as were wanted


Wants = Callable[[Topic], int]  # how many bytes of each message


class Storage(ABC):
    """One file of a bag."""

    format: str
    magic: bytes

    def __init__(self, path: Path, shown: Path) -> None:
        self.path, self.shown = path, shown  # they differ for an inflated copy
        self.is_cut = False  # known once the messages have been read, as is:
        self.damaged_chunks: set[int] = set()

    @abstractmethod
    def messages(self, wants: Wants) -> Iterator[Message]:
        """The whole ones, in the file's order."""

    @abstractmethod
    def read(self, place: Place) -> Buffer: ...

    def checked_size(self, size: int, what: str) -> int:
        if size > MAX_MESSAGE_BYTES:
            limit = f"{MAX_MESSAGE_BYTES >> 20} MiB"
            raise EdgekitError(f"{self.shown}: {what} claims {size:,} bytes, which is over the limit of {limit}")
        return size


class Chunk(NamedTuple):
    codec: str
    start: int  # of its data in the file
    stored: int
    inflated: int
    crc: int = 0  # of what is inflated; 0 if the writer gave none


class Declared(NamedTuple):
    """By the numbers that a file gives them."""

    topics: dict[int, Topic]
    types: dict[int, str]


class ChunkedStorage(Storage):
    """Records one after another, some of them compressed chunks of further records."""

    def __init__(self, path: Path, shown: Path) -> None:
        super().__init__(path, shown)
        self._latest: tuple[int, Buffer] = (IN_FILE, b"")  # scans are mostly read in order, and may share a chunk

    @abstractmethod
    def _chunk_at(self, file: BinaryIO, position: int) -> Chunk: ...

    @abstractmethod
    def _index_at(self, file: BinaryIO, size: int) -> int:
        """Where the index begins that a recorder writes last, or 0."""

    @abstractmethod
    def _walk(self, stream: BinaryIO, end: int, within: int, declared: Declared, wants: Wants) -> Iterator[Message]: ...

    def messages(self, wants: Wants) -> Iterator[Message]:
        size, declared = self.path.stat().st_size, Declared({}, {})
        with self.path.open("rb") as file:
            # Only the index repeats what a topic's first chunk declares, and that chunk may be damaged.
            if 0 < (index := self._index_at(file, size)) < size:
                file.seek(index)
                deque(self._walk(file, size, IN_FILE, declared, lambda _: 0), maxlen=0)
            file.seek(len(self.magic))
            yield from self._walk(file, size, IN_FILE, declared, wants)

    def read(self, place: Place) -> Buffer:
        position, start, length = place
        latest, data = self._latest
        if position == IN_FILE or position != latest:
            with self.path.open("rb") as file:
                if position == IN_FILE:
                    file.seek(start)
                    return file.read(length)
                self._latest, data = (IN_FILE, b""), b""  # lets the last chunk go first
                data = self._inflate(file, self._chunk_at(file, position))
            self._latest = position, data
        return memoryview(data)[start : start + length]

    def _inflate(self, file: BinaryIO, chunk: Chunk) -> Buffer:
        """As much as there is of a chunk that is cut short, and nothing of a damaged one."""
        file.seek(chunk.start)
        stored = file.read(self.checked_size(chunk.stored, "a chunk"))
        if chunk.codec not in ("zstd", "lz4", "bz2"):
            raise EdgekitError(f"{self.shown}: is compressed with {chunk.codec!r:.40}; zstd, lz4 and bz2 are read")
        return inflate(chunk.codec, stored, self.checked_size(chunk.inflated, "a chunk"))

    def _opened(self, file: BinaryIO, position: int, chunk: Chunk) -> tuple[BinaryIO, int]:
        """A compressed chunk's records, and their length."""
        data = self._inflate(file, chunk)
        is_whole = len(data) == chunk.inflated and (not chunk.crc or zlib.crc32(data) == chunk.crc)
        if not is_whole and file.tell() == chunk.start + chunk.stored and not self.is_cut:
            self.damaged_chunks.add(position)
            data = b""
        return io.BytesIO(data), len(data)

    def _message(self, stream: BinaryIO, topic: Topic, log_ns: int, place: Place, wants: Wants) -> Message:
        """With the stream at the message's data."""
        wanted = wants(topic)
        data = stream.read(min(wanted, self.checked_size(place[2], "a message"))) if wanted else b""
        return Message(topic, log_ns, place, data)


def inflate(codec: str, data: Buffer, limit: int) -> Buffer:
    """At most `limit` bytes, whatever the data itself claims. Nothing if it is damaged."""
    try:
        if codec == "zstd":
            room = np.empty(limit, np.uint8).data  # costs only as much as is written
            reader = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)
            size = 0
            while size < limit and (more := reader.readinto(room[size:])):
                size += more
            return room[:size]
        decompressor = lz4.frame.LZ4FrameDecompressor() if codec == "lz4" else bz2.BZ2Decompressor()
        return decompressor.decompress(data, max_length=limit)
    except (zstandard.ZstdError, RuntimeError, OSError):
        return b""
