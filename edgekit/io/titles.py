"""Tables whose title row says which column is which."""

import math
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from .files import blame, has_content, is_title, number, read_lines, read_text, split_cells, split_fields

_MAX_TITLE_ROWS = 100
_UNITS = {"m", "cm", "mm", "ft", "s", "ms", "us", "ns", "rad", "deg"}
_UNIT_WORDS = {"degrees": "deg", "radians": "rad", "seconds": "s"}
_METRES = {"": 1.0, "m": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048}


class Cell(NamedTuple):
    text: str
    unit: str  # from the column's title; may be ""

    def metres(self) -> float:
        return number(self.text) * _METRES[self.unit]

    def radians(self) -> float:
        return math.radians(number(self.text)) if self.unit == "deg" else number(self.text)


class Titles(NamedTuple):
    separator: str  # "" if each row shows its own
    width: int  # in columns
    columns: dict[str, tuple[int, str]]  # by role: the place and the unit

    def rows(self, path: Path) -> Iterator[tuple[str, dict[str, Cell]]]:
        """(place for messages, cells by role) of each row below the titles."""
        in_body = False
        for place, line in read_lines(path):
            with blame(place):
                cells = _cells(line, self.separator)
                found = [cells[column] for column, _ in self.columns.values() if column < len(cells)]
                if not (in_body := in_body or not is_title(found)):
                    continue
                if len(found) < len(self.columns) or any(cells[self.width :]):
                    raise ValueError(f"{len(cells)} values, but the title row has {self.width}")
            yield place, {role: Cell(cells[column], unit) for role, (column, unit) in self.columns.items()}


def find_titles(path: Path, roles: Mapping[str, str], needed: set[str]) -> Titles | None:
    """The row or comment above the numbers that names all `needed` roles.

    A role's pattern is for a whole name in lower case, with _ between its words and without its unit. Of several
    columns, the one that fits the pattern's earliest alternative counts.
    """
    for line in islice(read_text(path).split("\n", _MAX_TITLE_ROWS), _MAX_TITLE_ROWS):
        text = line.lstrip("#%/ \t\ufeff").strip()
        separator = next((sign for sign in ";,\t" if sign in text), "")
        with blame(path):
            if has_content(line) and not is_title(split_fields(line)):
                break
            names = [_name_and_unit(cell) for cell in _cells(re.sub(r" +(?=[\[(])", "", text), separator)]
        columns: dict[str, tuple[int, str]] = {}
        for role, pattern in roles.items():
            for option in pattern.split():
                for column, (name, unit) in enumerate(names):
                    if re.fullmatch(option, name):
                        columns.setdefault(role, (column, unit))
        if columns.keys() >= needed:
            # A comment need not be separated as the rows are.
            return Titles(separator if has_content(line) else "", len(names), columns)
    return None


def _cells(line: str, separator: str) -> list[str]:
    return split_cells(line, separator) if separator else split_fields(line)


def _name_and_unit(title: str) -> tuple[str, str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub("[\u00b5\u03bc]", "u", title).replace("\u00b0", " deg"))
    words = re.findall("[a-z0-9]+", spaced.lower())
    unit = _UNIT_WORDS.get(words[-1], words[-1]) if len(words) > 1 else ""
    return ("_".join(words[:-1]), unit) if unit in _UNITS else ("_".join(words), "")
