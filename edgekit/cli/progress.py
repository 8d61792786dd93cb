"""Progress on stderr."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

import typer

LOG_INTERVAL_S = 15

Item = TypeVar("Item")


def show_progress(items: Iterable[Item], count: int | None, label: str) -> Iterator[Item]:
    """A bar on a terminal. A log gets the label, and then a line now and then."""
    with typer.progressbar(items, length=count, label=label, file=sys.stderr, show_pos=True) as bar:
        logged_s = time.monotonic()
        for done, item in enumerate(bar, 1):
            yield item
            if not sys.stderr.isatty() and time.monotonic() > logged_s + LOG_INTERVAL_S:
                print(f"  {done:,}" + (f" of {count:,}" if count else ""), file=sys.stderr)
                logged_s = time.monotonic()
