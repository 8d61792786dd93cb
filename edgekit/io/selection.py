"""FOLDER@NAMES: a part of a data set, named by its scenes or scans."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgekit_runtime import EdgekitError

from .files import read_lines

_NAME = re.compile(r"""[^\s,;"'\[\]]+""")


@dataclass(frozen=True)
class Selection:
    folder: Path
    names: str | None = None  # separated by commas, or the path of a file of them; None selects everything

    @property
    def file(self) -> Path | None:
        path = Path(self.names or "").expanduser()
        return path if "," not in str(path) and (path.suffix or path.is_file()) else None

    def choose(self, kind: str, known: Sequence[str]) -> list[int]:
        """The places of the selected names in `known`, in its order."""
        if self.names is None:
            return list(range(len(known)))
        places = {name_key(name): place for place, name in enumerate(known)}
        wanted = _read_names(self.file) if self.file else _NAME.findall(self.names)
        if not wanted:
            raise EdgekitError(f"{self.file or self.folder}: no {kind} is named after the @")
        if missing := [name for name in wanted if name_key(name) not in places]:
            more = f", nor {len(missing) - 1:,} more of those named" if missing[1:] else ""
            raise EdgekitError(f"{self.folder}: has no {kind} '{missing[0]}'{more}; its first is '{known[0]}'")
        return sorted({places[name_key(name)] for name in wanted})


def split_selection(path: Path) -> Selection:
    """A path that exists is taken as it is, whatever it holds."""
    text = str(path)
    if "@" in text and not os.path.exists(path):  # noqa: PTH110 (Path.exists fails on a long list of names)
        for at in re.finditer("@", text):
            if (folder := Path(text[: at.start()])).is_dir():
                return Selection(folder, text[at.end() :])
    return Selection(path)


def name_key(name: str) -> str:
    """Equal for names that mean the same: a spreadsheet drops the zeros of 000123."""
    return name.lower().lstrip("0")


def _read_names(path: Path) -> list[str]:
    lines = [line for _, line in read_lines(path)]
    has_title = len(lines) > 1 and not re.search("[0-9]", lines[0]) and re.search("[0-9]", lines[1])
    return _NAME.findall(" ".join(lines[1:] if has_title else lines))
