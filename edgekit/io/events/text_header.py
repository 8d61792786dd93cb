"""What stands above the rows of a text file of events: titles, comments, the sensor's size and the columns' names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..files import has_content, is_title, split_cells, split_fields
from .columns import find_columns, require_columns, role_of

_MAX_LINES = 1000
_SEPARATORS = ";\t,"
_SIZE_ROW = re.compile(r'["\s]*(\d+)[\s,;x"]+(\d+)[\s,;"]*')
_GEOMETRY = re.compile(r"geometry\W*(\d+)\s*[,;x ]\s*(\d+)", re.IGNORECASE)
_SIDES = re.compile(r"\b(width|height)\W{1,3}(\d+)|\b([xy])@(\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class TextHeader:
    lines: list[str]
    size: tuple[int, ...] | None
    first_row: list[str]
    width: int  # in columns
    separator: str | None  # at which the first row has `width` cells
    commas_separate: bool  # otherwise they are decimal commas
    wanted: tuple[int, ...]  # the columns to read: t, x, y and p if they have names, otherwise all four
    names: list[str] | None  # of those


def plain_booleans(text: str) -> str:
    if "e" in text or "E" in text:
        for word, digit in (("true", "1"), ("false", "0")):
            text = text.replace(word, digit).replace(word.title(), digit).replace(word.upper(), digit)
    return text


def read_header(lines: Iterator[str]) -> TextHeader:
    """Reads up to the first row of events. It raises ValueError."""
    titles: list[str] = []
    size, row, above = None, "", ""
    for line in lines:
        if "\0" in line:
            raise ValueError("is not UTF-8 text")
        if size is None and line.endswith("\n") and (found := _SIZE_ROW.fullmatch(line)):
            size = tuple(map(int, found.groups()))
        elif has_content(line.strip()):
            if header := _named_cells(titles, size, above, line):
                return header
            if not is_title(split_fields(plain_booleans(line.strip()))):
                row = line
                break
            if set(map(role_of, _split_names(line))) >= set("txyp"):
                above = line
        titles.append(line.strip())
        if len(titles) > _MAX_LINES:
            raise ValueError(f"has no row of numbers in its first {_MAX_LINES:,} lines")

    fields = split_fields(row.strip())
    commas_separate = len(split_fields(row.strip().replace(",", "."))) < len(fields)
    if len(fields) != 4 and len(cells := split_cells(row, "\t")) == 4:
        fields = cells
    width = len(fields)
    separator = next((mark for mark in _SEPARATORS if split_cells(row, mark) == fields), None)
    size, names = size or _stated_size(" ".join(titles)), _column_names(titles, width)
    if names:
        # pandas and R leave the column of row numbers without a name.
        unnamed, places = int(width == len(names) + 1), require_columns(names)
        wanted = tuple(place + unnamed for place in places)
        return TextHeader(
            titles, size, fields, len(names) + unnamed, separator, commas_separate, wanted, [names[i] for i in places]
        )
    if not row and not size and any(map(has_content, titles)):
        raise ValueError("unknown format: --events needs rows of the numbers t, x, y, p")
    if row and width != 4:
        raise ValueError(f"line {len(titles) + 1} has {width} columns; name t, x, y and p in a row above it")
    return TextHeader(titles, size, fields, 4, separator, commas_separate, (0, 1, 2, 3), None)


def _named_cells(titles: list[str], size: tuple[int, ...] | None, above: str, line: str) -> TextHeader | None:
    """For a first row that has a cell under each name, of which one is empty or holds a space."""
    separator = next((mark for mark in _SEPARATORS if mark in above), None)
    if separator is None:
        return None
    names = split_cells(_micro_as_u(above), separator)
    cells = split_cells(plain_booleans(line), separator)
    if len(cells) != len(names) or all(len(cell.split()) == 1 for name, cell in zip(names, cells, strict=True) if name):
        return None
    places = find_columns(names)
    if places is None or is_title([cells[place] for place in places]):
        return None
    size, wanted_names = size or _stated_size(" ".join(titles)), [names[place] for place in places]
    return TextHeader(titles, size, cells, len(cells), separator, separator == ",", places, wanted_names)


def _micro_as_u(title: str) -> str:
    """A micro sign that was not saved as UTF-8 must not leave "s"."""
    return title.replace("\ufffds", "us")


def _stated_size(header: str) -> tuple[int, ...] | None:
    if found := _GEOMETRY.search(header):
        return tuple(map(int, found.groups()))
    sides = {(word or axis)[0].lower(): int(a or b) for word, a, axis, b in _SIDES.findall(header)}
    return next(((sides[a], sides[b]) for a, b in ("wh", "xy") if a in sides and b in sides), None)


def _column_names(titles: list[str], width: int) -> list[str] | None:
    """The lowest title that names all four columns; failing that, one that seems to try, so that it is not ignored."""
    # A comment of another length is a sentence that mentions the columns.
    split = [(_split_names(title), has_content(title)) for title in reversed(titles)]
    rows = [(names, set(map(role_of, names))) for names, is_row in split if is_row or len(names) == width]
    complete = (names for names, roles in rows if roles >= set("txyp"))
    partial = (names for names, roles in rows if len(roles - {None}) >= 2 and len(names) == width)
    return next(complete, None) or next(partial, None)


def _split_names(title: str) -> list[str]:
    title = re.sub(r"^[#%/\s]*(?:[\w ]+:|.*\bformat is\b)?", "", _micro_as_u(title), flags=re.IGNORECASE)
    title = re.sub(r"\s*[(\[]([^()\[\]]*)[)\]]", lambda unit: "_" + re.sub(r"\W", "_", unit[1]), title)
    separator = next((mark for mark in ";,\t" if mark in title), None)
    return [name.strip(" \t\"'") for name in title.strip(",; \t").split(separator)]
