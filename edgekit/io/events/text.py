"""Text with a row for each event. NumPy parses whole blocks; one that it refuses is read line by line."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from edgekit_runtime import EdgekitError

from ..files import blame, has_content, is_title, number, split_fields
from .columns import Layout, find_columns
from .recording import EventRecording

_BLOCK_CHARACTERS = 2**18
_MAX_LINE_CHARACTERS = 2**16
_MAX_HEADER_LINES = 1000
_TAIL_BYTES = 2**14
_GEOMETRY = re.compile(r"geometry\W*(\d+)\s*[,;x ]\s*(\d+)", re.IGNORECASE)
_SIDES = re.compile(r"\b(width|height)\W{1,3}(\d+)|\b([xy])@(\d+)", re.IGNORECASE)
_SIZE_ROW = re.compile(r"\W*(\d+)[\s,;x\"]+(\d+)\W*")
_BOOLEANS = {"true": "1", "false": "0"}


class TextEvents(EventRecording):
    format = "text"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._header_lines, self._width, self._commas_separate = 0, 4, False
        self._wanted = (0, 1, 2, 3)
        with blame(path):
            names = self._read_header()
            head = next(self._tables(), np.empty((0, len(self._wanted))))
            self._layout = Layout.of(list(np.concatenate([head, self._tail()]).T), names)
        if self._layout.note:
            self.note(self._layout.note)

    def _open(self) -> io.TextIOWrapper:
        return self.path.open(encoding="utf-8-sig", errors="replace")

    def _line(self, file: io.TextIOWrapper) -> str:
        line = file.readline(_MAX_LINE_CHARACTERS)
        if len(line) == _MAX_LINE_CHARACTERS:
            raise EdgekitError(f"{self.path}: has a line of over {_MAX_LINE_CHARACTERS:,} characters")
        return line

    def _read_header(self) -> list[str] | None:
        """Takes in what stands above the first event, and gives the names of t, x, y and p if they are there."""
        titles: list[str] = []
        with self._open() as file:
            while line := self._line(file):
                if "\0" in line:
                    raise ValueError("is not UTF-8 text")
                is_content = has_content(line.strip())
                if is_content and (size := _SIZE_ROW.fullmatch(line)) and line.endswith("\n") and not self.size:
                    self._state_size(*map(int, size.groups()))
                elif is_content and not is_title(split_fields(_plain_booleans(line))):
                    break
                titles.append(line.strip())
                if len(titles) > _MAX_HEADER_LINES:
                    raise ValueError(f"has no row of numbers in its first {_MAX_HEADER_LINES:,} lines")
        self._header_lines = len(titles)
        self._read_size(" ".join(titles))
        names = next(filter(None, map(_column_names, reversed(titles))), None)
        if line:
            self._width = len(split_fields(line))
            self._commas_separate = len(split_fields(line.replace(",", "."))) < self._width
        elif names is None and not self.size and any(map(has_content, titles)):
            raise ValueError("unknown format: --events needs rows of the numbers t, x, y, p")
        if names is None:
            if self._width != 4:
                raise ValueError(f"line {len(titles) + 1} has {self._width} columns; name t, x, y and p in a first row")
            return None
        places = find_columns(names) or ()
        # pandas and R leave the column of row numbers without a name.
        unnamed = int(bool(line) and self._width == len(names) + 1)
        self._width = len(names) + unnamed
        self._wanted = tuple(place + unnamed for place in places)
        return [names[place] for place in places]

    def _read_size(self, header: str) -> None:
        sides = {(word or axis)[0].lower(): int(a or b) for word, a, axis, b in _SIDES.findall(header)}
        width, height = sides.get("w", sides.get("x")), sides.get("h", sides.get("y"))
        if found := _GEOMETRY.search(header):
            self._state_size(*map(int, found.groups()))
        elif width and height:
            self._state_size(width, height)

    def _tail(self) -> np.ndarray:
        """Some last rows: the first ones may all have the time 0, which says nothing of its unit."""
        with self.path.open("rb") as file:
            if file.seek(0, io.SEEK_END) > _BLOCK_CHARACTERS:
                file.seek(-_TAIL_BYTES, io.SEEK_END)
            lines = file.read().decode(errors="replace").splitlines()[1:-1]
        try:
            return self._parse("\n".join(lines), 0)
        except EdgekitError:  # reading gets there too, and knows the line's number
            return np.empty((0, len(self._wanted)))

    def _tables(self) -> Iterator[np.ndarray]:
        """The wanted columns, a block of rows at a time."""
        with self._open() as file:
            for _ in range(self._header_lines):
                self._line(file)
            lines_before = self._header_lines
            while text := file.read(_BLOCK_CHARACTERS) + self._line(file):
                whole, newline, last = text.rpartition("\n")
                table = self._parse(whole, lines_before)
                lines_before += whole.count("\n") + len(newline)
                yield np.concatenate([table, self._last_row(last, lines_before, table)]) if last else table

    def _last_row(self, line: str, lines_before: int, before: np.ndarray) -> np.ndarray:
        """A line without an ending may be whole or cut, even inside its last number."""
        try:
            row = self._parse(line, lines_before)
        except EdgekitError:
            row = None
        if row is not None and len(row) and len(before) and self._width - 1 in self._wanted:
            column = self._wanted.index(self._width - 1)
            clock = before[:, column]
            if clock[-1] > max(clock[0], 1) and (np.diff(clock) >= 0).all() and row[0, column] < clock[-1]:
                row = None
        if row is None:
            self._note_cut(f"in line {lines_before + 1:,}")
        return before[:0] if row is None else row

    def _parse(self, text: str, lines_before: int) -> np.ndarray:
        plain = _plain_booleans(text).replace(",", " " if self._commas_separate else ".")
        plain = plain.replace(";", " ").replace('"', " ")
        if not plain or plain.isspace():
            return np.empty((0, len(self._wanted)))
        try:
            table = np.loadtxt(plain.split("\n"), comments=None, ndmin=2)
            if table.shape[1] == self._width and np.isfinite(table).all():
                return table[:, self._wanted]
        except ValueError:
            pass
        rows = []
        for line_number, line in enumerate(_plain_booleans(text).split("\n"), start=lines_before + 1):
            if has_content(line):
                with blame(f"{self.path}, line {line_number:,}"):
                    fields = split_fields(line)
                    if len(fields) != self._width:
                        raise ValueError(f"has {len(fields)} columns, not {self._width}")
                    rows.append([number(fields[place]) for place in self._wanted])
        return np.array(rows).reshape(-1, len(self._wanted))

    def _blocks(self) -> Iterator[np.ndarray]:
        for table in self._tables():
            with blame(self.path):
                events = self._layout.events(list(table.T))
            yield events


def _plain_booleans(text: str) -> str:
    text = text.lower()
    for word, digit in _BOOLEANS.items():
        text = text.replace(word, digit)
    return text


def _column_names(line: str) -> list[str] | None:
    """The names in a row of titles or a comment, if t, x, y and p are among them."""
    line = re.sub(r"^[#%/\s]*(?:[\w ]+:|.*\bformat is\b)?", "", line, flags=re.IGNORECASE)
    line = re.sub(r"\s*[(\[]([^)\]]*)[)\]]", lambda unit: "_" + re.sub(r"\W", "_", unit[1]), line)
    separator = next((mark for mark in ";,\t" if mark in line), None)
    names = [name.strip(" \t\"'") for name in line.strip(",; \t").split(separator)]
    names = [name for name in names if name]
    return names if find_columns(names) else None
