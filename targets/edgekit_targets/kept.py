"""Lets several builds share their slow steps: the traces of networks and the machine code of kernels."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path

KEPT: ContextVar[Path | None] = ContextVar("kept", default=None)


@contextlib.contextmanager
def keeping(folder: Path) -> Iterator[None]:
    """The builds in the block keep their results in the folder. Other processes of this edgekit may use it too."""
    token = KEPT.set(folder)
    try:
        yield
    finally:
        KEPT.reset(token)


def made_once(folder: Path, key: bytes, make: Callable[[], bytes]) -> Path:
    """A file of what `make` gives, which must follow from the key alone."""
    path = folder / hashlib.sha256(key).hexdigest()[:32]
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}")  # another build may want the same
        partial.write_bytes(make())
        partial.replace(path)
    return path
