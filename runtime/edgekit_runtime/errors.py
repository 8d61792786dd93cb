"""The one exception that bad input raises."""

from __future__ import annotations

import difflib
from typing import Iterable


class EdgekitError(ValueError):
    """Bad input or usage. The message names the cause; the command line prints it and exits with 2."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> str:
    """A message for a name that is not among `known`, with the nearest one."""
    names = sorted(known)
    near = difflib.get_close_matches(name, names, n=1)
    hint = f"did you mean '{near[0]}'? " if near else ""
    return f"unknown {kind} '{name}' ({hint}known: {', '.join(names)})"
