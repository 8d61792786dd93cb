"""Saves a simulated scene in the formats that `run`, `accept` and `train` read."""

import json
import os
from collections.abc import Iterator
from typing import TextIO

import numpy as np

from edgekit.io import event_box_to_dict, write_events
from edgekit_runtime import EdgekitError
from edgekit_runtime.atomic import replace_folder

from ..writer import is_simulation
from .clip import EventClip
from .scene import DEFAULT_SIZE, simulate_pieces

MAX_SIDE = 2048
LABEL_PERIOD_US = 50_000


def write_scene(
    folder: str | os.PathLike[str], duration_us: int, seed: int, size: tuple[int, int] = DEFAULT_SIZE
) -> None:
    """Writes events.dat and labels.jsonl, which has a line every LABEL_PERIOD_US and one at the end."""
    if max(size) > MAX_SIDE:
        raise EdgekitError(f"a simulated camera has sides up to {MAX_SIDE}, not {size[0]}x{size[1]}")
    if seed < 0:
        raise EdgekitError(f"the seed of an event scene cannot be negative: {seed}")
    with replace_folder(folder, is_simulation) as new, (new / "labels.jsonl").open("w") as labels:

        def chunks() -> Iterator[np.ndarray]:
            for piece in simulate_pieces(seed, duration_us, size):
                _write_labels(labels, piece, duration_us)
                yield piece.events

        write_events(new / "events.dat", chunks(), size)


def _write_labels(file: TextIO, piece: EventClip, duration_us: int) -> None:
    times_us = piece.label_times_us
    for index in np.flatnonzero((times_us % LABEL_PERIOD_US == 0) | (times_us >= duration_us)):
        boxes, ignored = ([event_box_to_dict(box) for box in listed] for listed in piece.labels(int(index)))
        line = {"kind": "events", "t_us": int(times_us[index]), "boxes": boxes, "ignored": ignored}
        print(json.dumps(line), file=file)
