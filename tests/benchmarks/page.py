"""The tables of a Markdown page, each between `<!-- table NAME -->` and `<!-- end -->`.

The page is the only store, so writing one row leaves all others, and the prose, as they are.
"""

import re

_TABLE = re.compile(r"(<!-- table (\w+) -->\n)(.*?)(<!-- end -->)", re.DOTALL)


def _find(text, table):
    for match in _TABLE.finditer(text):
        if match[2] == table:
            return match
    raise LookupError(f"the page has no place for the table '{table}'")


def emptied(text):
    return _TABLE.sub(r"\1\4", text)


def read_rows(text, table):
    lines = [line.strip()[1:-1] for line in _find(text, table)[3].splitlines() if line.startswith("|")]
    rows = [[cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", line)] for line in lines]
    return [dict(zip(rows[0], row, strict=True)) for row in rows[2:]]


def with_row(text, table, key, cells, order=None):
    """The row takes the place of the one whose cells are those of `key`, or else comes last. `order` sorts the rows."""
    rows = read_rows(text, table)
    key, cells = ({column: " ".join(str(cell).split()) for column, cell in part.items()} for part in (key, cells))
    at = next((index for index, row in enumerate(rows) if key.items() <= row.items()), len(rows))
    rows[at : at + 1] = [key | cells]
    columns = list(dict.fromkeys([*key, *cells, *(column for row in rows for column, cell in row.items() if cell)]))
    lines = [[row.get(column, "") for column in columns] for row in (sorted(rows, key=order) if order else rows)]
    table_text = "".join(map(_line, [columns, ["---"] * len(columns), *lines]))
    place = _find(text, table)
    return f"{text[: place.start(3)]}\n{table_text}\n{text[place.end(3) :]}"


def _line(cells):
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"
