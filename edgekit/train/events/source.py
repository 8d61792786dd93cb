"""What training asks of its data."""

from typing import Protocol

import numpy as np

from .clips import Clip


class EventSource(Protocol):
    """The same arguments give the same clip, so a resumed run sees what an unbroken one would."""

    identity: str  # tells a checkpoint of this data from one of other data
    size: tuple[int, int]  # of the image that the network sees

    def clip(self, rng: np.random.Generator, step: int, duration_us: int) -> Clip:
        """For stream mode."""

    def window(self, rng: np.random.Generator, step: int, index: int) -> Clip:
        """For window mode: the run's window number `index`, which ends at the time of a label."""
