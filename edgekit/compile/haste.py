"""What shortens a compile without changing its result."""

import contextlib
import gc
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from edgekit_runtime.zig import host_core
from edgekit_targets import toolchain
from edgekit_targets.board import Board

NICENESS = 3
OBJECTS_PER_COLLECTION = 50_000


@contextlib.contextmanager
def building_cores(board: Board, for_host_too: bool) -> Iterator[None]:
    """Fills the cache of C objects on the processors that the export, which is one thread, leaves idle.

    Whoever needs an object waits for it, and meets again any error that is dropped here.
    """
    background = ThreadPoolExecutor(1)
    try:
        background.submit(os.nice, NICENESS)  # on Linux, of that thread and its compilers alone
        if for_host_too:
            background.submit(host_core)
        background.submit(toolchain.core_objects, board)
        background.submit(toolchain.runner_objects, board)
        yield
    finally:
        background.shutdown(cancel_futures=True)


@contextlib.contextmanager
def collecting_rarely() -> Iterator[None]:
    """PyTorch and TVM make millions of objects that last, which Python would search for cycles again and again."""
    usual = gc.get_threshold()
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
