"""How a benchmark records a row, and how figures are written."""

import math
import re

from edgekit_runtime.atomic import replace_file
from tests.benchmarks import page

MET = "met"
THREADS = {1: "one thread", 2: "two threads"}


def number(value):
    """To three digits, or whole."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0}f}"


def span(seconds):
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{number(scale * seconds)} {unit}"


def size(count_bytes):
    return f"{count_bytes / 1e6:,.0f} MB" if count_bytes >= 1e6 else f"{count_bytes / 1e3:.0f} KB"


def times(ratio):
    return f"{number(ratio)}x"


def percent(share):
    return f"{100 * share:z.2f}".rstrip("0").rstrip(".") + "%"


def value_of(cell):
    """The first number in it."""
    return float(re.search(r"\d[\d,]*\.?\d*", cell)[0].replace(",", ""))


def against(seconds, ours="edgekit"):
    """From each engine's time: the cells of a race, and the ratio to the fastest peer, if there is one."""
    peers = sorted((name for name in seconds if name != ours), key=seconds.get)
    ratio = seconds[peers[0]] / seconds[ours] if peers else None
    listed = "; ".join(f"{name} {span(seconds[name])}" for name in peers)
    return {"edgekit": span(seconds[ours]), "Peers": listed or "none", "Ratio": times(ratio) if peers else ""}, ratio


def _gap(value, target, at_most):
    if target is None:
        return ""
    if value <= target if at_most else value >= target:
        return MET
    factor = value / target if at_most else target / max(value, 1e-9)
    return f"{math.ceil(round(100 * factor, 6)) / 100:,.2f}x"  # rounded up, so that a miss never reads 1.00x


def _worst_first(row):
    return [-value_of(gap) if gap not in ("", MET) else 0 for gap in (row["Gap to must"], row["Gap to goal"])]


class Recorder:
    """Writes each row to the page at once, so that a later failure cannot lose it."""

    def __init__(self, path, board="host"):
        self._path, self._suffix = path, "" if board == "host" else f", on {board}"
        self.recorded = []

    def __call__(self, table, key, cells, order=None):
        first = next(iter(key))
        key = key | {first: key[first] + self._suffix}
        text = page.with_row(self._path.read_text(encoding="utf-8"), table, key, cells, order)
        with replace_file(self._path) as new:
            new.write_text(text, encoding="utf-8")
        self.recorded.append({"table": table, **key, **cells})
        print(f"\n{table}:", *key.values(), *(f"{column}: {cell}" for column, cell in cells.items()), sep=" | ", end="")

    def goal(self, figure, value, must, goal=None, show=times, note=""):
        """A row of the table of gaps. Times and sizes must stay under their targets, and all else over them."""
        self._target(figure, value, must, goal, show, note, at_most=show in (span, size))

    def limit(self, figure, value, must, goal=None, show=times):
        """The same for a ratio or a share that must stay under its targets."""
        self._target(figure, value, must, goal, show, "", at_most=True)

    def _target(self, figure, value, must, goal, show, note, at_most):
        def plainly(target):
            return "" if target is None else re.sub(r"(\.\d*[1-9])0+(?!\d)|\.0+(?!\d)", r"\1", show(target))

        cells = {"Measured": show(value) + f" ({note})" * bool(note), "Must": plainly(must), "Goal": plainly(goal)}
        cells |= {"Gap to must": _gap(value, must, at_most), "Gap to goal": _gap(value, goal, at_most)}
        self("gaps", {"Figure": figure}, cells, _worst_first)

    def earlier(self, table, key):
        """This board's row as the page has it, from whichever run; or None."""
        first = next(iter(key))
        key = {column: str(cell) for column, cell in key.items()} | {first: key[first] + self._suffix}
        rows = page.read_rows(self._path.read_text(encoding="utf-8"), table)
        return next((row for row in rows if key.items() <= row.items()), None)
