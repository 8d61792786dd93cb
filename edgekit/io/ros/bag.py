"""A bag's files as one stream of messages."""

import contextlib
import re
import weakref
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import zstandard

from edgekit_runtime import EdgekitError
from edgekit_runtime.scratch import scratch_folder

from ..files import check_file, read_text
from ..readers import BAG_METADATA, BAG_SUFFIXES, MAX_RECORDING_BYTES, files_of, listed
from . import mcap, rosbag1, sqlite
from .storage import MAX_MESSAGE_BYTES, Buffer, Message, Place, Storage, Topic, Wants, inflate

WHOLE = MAX_MESSAGE_BYTES
# What a compressed file may inflate to: so many times its size, or in any case so much.
MAX_FILE_RATIO, FREE_FILE_BYTES = 100, 2**30
_KINDS = (rosbag1.Rosbag1, mcap.Mcap, sqlite.Sqlite)
_ZSTD = b"\x28\xb5\x2f\xfd"
# What a recorder adds to the name of each part: ROS 1 the time, and both a number.
_PART = re.compile(r"(_?\d{4}(-\d\d){5})?_\d+(?=\.[a-z3.]+$)")


class Bag:
    def __init__(self, path: Path) -> None:
        self.path = path.parent if path.name == BAG_METADATA else path
        self.counts = Counter[Topic]()  # known once the messages have been read
        self._missing: list[str] = []
        self.files = self._find_parts() if self.path.is_dir() else [self.path]
        self._copies = contextlib.ExitStack()
        weakref.finalize(self, self._copies.close)
        self._parts = list(map(self._open, self.files))
        self.format = self._parts[0].format

    def _find_parts(self) -> list[Path]:
        found = {file.name.removesuffix(".zstd"): file for file in reversed(files_of(self.path, BAG_SUFFIXES))}
        if named := _named_parts(self.path / BAG_METADATA):
            self._missing = [name for name in named if name not in found]
            if parts := [found[name] for name in named if name in found]:
                return parts
            self._missing = []  # they were renamed
        parts = list(reversed(found.values()))
        if len({_PART.sub("", name).removesuffix(".active") for name in found}) > 1:
            raise EdgekitError(f"{self.path}: holds several bags; name one: {listed(parts)}")
        return parts

    def _open(self, file: Path, copy: Path | None = None) -> Storage:
        check_file(file, MAX_RECORDING_BYTES)
        with (copy or file).open("rb") as stream:
            start = stream.read(max(len(kind.magic) for kind in _KINDS))
        if start.startswith(_ZSTD) and copy is None:
            return self._open(file, self._inflated_copy(file))
        for kind in _KINDS:
            if start.startswith(kind.magic):
                return kind(copy or file, file)
        raise EdgekitError(f"{file}: is empty or does not begin like a ROS 1 bag (version 2.0), MCAP or SQLite file")

    def _inflated_copy(self, file: Path) -> Path:
        """A file that is compressed as a whole cannot be entered in the middle."""
        copy = self._copies.enter_context(scratch_folder()) / file.stem
        limit = max(FREE_FILE_BYTES, MAX_FILE_RATIO * file.stat().st_size)
        with file.open("rb") as source, copy.open("wb") as target:
            try:
                for block in zstandard.ZstdDecompressor().read_to_iter(source):
                    if target.tell() > limit:
                        raise EdgekitError(f"{file}: inflates to over its limit of {limit >> 20:,} MiB; use 'unzstd'")
                    target.write(block)
            except zstandard.ZstdError as error:
                raise EdgekitError(f"{file}: is damaged: {error}") from None
        return copy

    def messages(self, wants: Wants) -> Iterator[tuple[int, Message]]:
        """Each with the number of its file. Only messages of which something is wanted."""
        counts = Counter[Topic]()
        for number, part in enumerate(self._parts):
            for message in part.messages(wants):
                counts[message.topic] += 1
                if message.data[:4] == _ZSTD and message.topic.encoding == "cdr":
                    stored = message.data if len(message.data) == message.place[2] else part.read(message.place)
                    yield number, message._replace(data=inflate("zstd", stored, wants(message.topic)))
                elif message.data:
                    yield number, message
        self.counts = counts

    def read(self, number: int, place: Place, topic: Topic) -> Buffer:
        data = self._parts[number].read(place)
        return inflate("zstd", data, WHOLE) if data[:4] == _ZSTD and topic.encoding == "cdr" else data

    def survey(self) -> "Bag":
        """Counts the messages, and reads none."""
        for _ in self.messages(lambda _: 0):
            pass
        return self

    @property
    def ends_early(self) -> bool:
        """Whether messages are lost at its end, and nowhere else."""
        losses = [part.is_cut for part in self._parts[:-1]] + [bool(part.damaged_chunks) for part in self._parts]
        return self._parts[-1].is_cut and not (self._missing or any(losses))

    @property
    def notes(self) -> list[str]:
        """Complete once the messages have been read."""
        notes = [f"the bag is cut short: {name} is missing" for name in self._missing]
        for part in self._parts:
            if part.is_cut:
                notes.append(f"{part.shown.name} is cut short; the whole messages before that are read")
            if part.damaged_chunks:
                notes.append(f"{part.shown.name} has damaged chunks, {len(part.damaged_chunks):,}, which are left out")
        return notes

    def topics_of(self, types: Collection[str]) -> list[Topic]:
        return sorted(topic for topic in self.counts if topic.type in types and topic.encoding in ("ros1", "cdr"))

    def named(self, names: Sequence[str], types: Collection[str]) -> list[Topic]:
        """The topics of these types among `names`, which may be meant for another reader or another bag."""
        wanted = {name.strip("/") for name in names}
        return [topic for topic in self.topics_of(types) if topic.name.strip("/") in wanted]

    def choose(self, what: str, types: Collection[str], names: Sequence[str]) -> Topic:
        """The topic of these types that is named, or the only one."""
        found = self.named(names, types) or self.topics_of(types)
        if len(found) > 1:
            raise EdgekitError(
                f"{self.path}: has several topics of {what}; choose one with --topic NAME: {self.describe(found)}"
            )
        if not found:
            held = f"it holds {self.describe(sorted(self.counts))}" if self.counts else "it holds no whole message"
            raise EdgekitError("; ".join([f"{self.path}: has no {what} ({', '.join(types)})", *self.notes, held]))
        return found[0]

    def describe(self, topics: Sequence[Topic]) -> str:
        return ", ".join(f"{topic.name} ({self.counts[topic]:,} of {topic.type})" for topic in topics)


def _named_parts(metadata: Path) -> list[str]:
    """A recorder that was killed leaves no such file, or half of one."""
    from ruamel.yaml import YAML, YAMLError

    try:
        paths = YAML(typ="safe").load(read_text(metadata))["rosbag2_bagfile_information"]["relative_file_paths"]
        return [Path(path).name.removesuffix(".zstd") for path in paths]
    except (EdgekitError, YAMLError, KeyError, TypeError):
        return []
