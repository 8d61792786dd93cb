"""Text with a row for each event. NumPy parses whole blocks; one that it refuses is read line by line."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from edgekit_runtime import EdgekitError

from ..files import blame, has_content, number, split_cells, split_fields
from .columns import Layout
from .recording import EventRecording
from .text_header import plain_booleans, read_header
from .time_units import is_whole

_BLOCK_CHARACTERS = 2**18
_MAX_LINE_CHARACTERS = 2**16
_NO_ROWS = np.empty((0, 4))
_TAIL_BYTES = 2**14
_USUAL_COMMENT = re.compile("# .*")
_GROUPED, _TELLING_ROWS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}"), 10


class TextEvents(EventRecording):
    format = "text"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with blame(path), self._open() as file:
            self._header = read_header(iter(lambda: self._line(file), ""))
            head = next(self._tables(), _NO_ROWS)
            probe, blocks = np.concatenate([head, self._tail()]), max(path.stat().st_size / _BLOCK_CHARACTERS, 1)
            self._layout = Layout.of(list(probe.T), self._header.names, round(len(head) * blocks))
            self._refuse_grouped_digits(probe)
        if self._header.size:
            self._state_size(*self._header.size)
        self.notes += self._layout.notes

    def _open(self) -> io.TextIOWrapper:
        return self.path.open(encoding="utf-8-sig", errors="replace")

    def _line(self, file: io.TextIOWrapper) -> str:
        line = file.readline(_MAX_LINE_CHARACTERS)
        if len(line) == _MAX_LINE_CHARACTERS:
            raise EdgekitError(f"{self.path}: has a line of over {_MAX_LINE_CHARACTERS:,} characters")
        return line

    def _refuse_grouped_digits(self, probe: np.ndarray) -> None:
        """Times such as 123.811 may be seconds, milliseconds, or microseconds with their thousands marked."""
        column = self._layout.places[0]
        if len(probe) < _TELLING_ROWS or self._layout.stated_unit in ("s", "ms"):
            return
        first, thousandths = self._header.first_row[self._header.wanted[column]], probe[:, column] * 1000
        if _GROUPED.fullmatch(first) and not is_whole(probe[:, column]) and is_whole(thousandths.round(3)):
            raise ValueError(
                f"line {len(self._header.lines) + 1}: the unit of the time '{first}' is unclear; name the column t_s "
                f"or t_ms, or write microseconds without separators"
            )

    def _tail(self) -> np.ndarray:
        """Some last rows: the first ones may all have the time 0, which says nothing of its unit."""
        with self.path.open("rb") as file:
            if file.seek(0, io.SEEK_END) > _BLOCK_CHARACTERS:
                file.seek(-_TAIL_BYTES, io.SEEK_END)
            lines = file.read().decode(errors="replace").splitlines()[1:-1]
        try:
            return self._parse("\n".join(lines), 0)
        except EdgekitError:  # reading gets there too, and knows the line's number
            return _NO_ROWS

    def _tables(self) -> Iterator[np.ndarray]:
        """The wanted columns, a block of rows at a time."""
        with self._open() as file:
            for _ in range(len(self._header.lines)):
                self._line(file)
            lines_before = len(self._header.lines)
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
        if row is not None and len(row) and len(before) and self._header.width - 1 in self._header.wanted:
            column = self._header.wanted.index(self._header.width - 1)
            clock = before[:, column]
            if clock[-1] > max(clock[0], 1) and (np.diff(clock) >= 0).all() and row[0, column] < clock[-1]:
                row = None
        if row is None:
            self._note_cut(f"in line {lines_before + 1:,}")
        return before[:0] if row is None else row

    def _parse(self, text: str, lines_before: int) -> np.ndarray:
        plain = plain_booleans(_USUAL_COMMENT.sub("", text))
        plain = plain.replace(",", " " if self._header.commas_separate else ".")
        plain = plain.replace(";", " ").replace('"', " ")
        if not plain or plain.isspace():
            return _NO_ROWS
        try:
            table = np.loadtxt(plain.split("\n"), comments=None, ndmin=2)
            # NumPy passes over an empty cell, which a number with a space in it would make up for.
            if all(self._header.first_row) and table.shape[1] == self._header.width and np.isfinite(table).all():
                return table[:, self._header.wanted]
        except ValueError:
            pass
        return self._parse_lines(text, lines_before)

    def _parse_lines(self, text: str, lines_before: int) -> np.ndarray:
        rows = []
        titles = {line for line in self._header.lines if not line[:1].isdigit()}  # joined files repeat them
        for line_number, line in enumerate(text.replace("\ufeff", "").split("\n"), lines_before + 1):
            if has_content(line.strip()) and line.strip() not in titles:
                with blame(f"{self.path}, line {line_number:,}"):
                    rows.append(self._row(plain_booleans(line)))
        return np.array(rows).reshape(-1, 4)

    def _row(self, line: str) -> list[float]:
        header = self._header
        fields = split_cells(line, header.separator) if header.separator else []
        if len(fields) != header.width:
            line = line.strip()
            fields = split_fields(line)
            if line[0] not in ",;":  # empty cells at either end have been stripped, so only these are certain
                fields += [""] * min(header.width - len(fields), len(line) - len(line.rstrip(",;")))
        if len(fields) != header.width:
            raise ValueError(f"has {len(fields)} columns, not {header.width}")
        for place in header.wanted:
            if not fields[place]:
                raise ValueError(f"the cell in column {place + 1} is empty; fill it or remove the row")
        return [number(fields[place]) for place in header.wanted]

    def _blocks(self) -> Iterator[np.ndarray]:
        for table in self._tables():
            with blame(self.path):
                events = self._layout.events(list(table.T))
            yield events
