"""Where a template's parameters come from: its cost model, unless tuning has found better ones."""

import contextlib
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from .operators import Operator

Parameters = TypeVar("Parameters")  # a frozen dataclass of integers, or tuples of them
KEY_END = "|"


class Space(ABC, Generic[Parameters]):
    """The parameters that a layer's template may take. Layers with one key have the same options."""

    @property
    @abstractmethod
    def key(self) -> str: ...

    @abstractmethod
    def default(self) -> Parameters: ...

    @abstractmethod
    def options(self, threads: int) -> Mapping[Parameters, float]:
        """Those that are worth timing, each with its modelled cost."""

    def valid(self, text: str) -> Iterable[Parameters]:
        """Parameters that compute the layer correctly. It may leave out those that cannot have this text."""
        return self.options(1)

    def find(self, text: str) -> Parameters | None:
        """Text is never parsed, only matched with what is valid, so no file can make a kernel wrong."""
        text = " ".join(text.split())
        return next((parameters for parameters in self.valid(text) if text_of(parameters) == text), None)


def text_of(parameters: Any) -> str:
    """As a tuning file holds them: tile=4x4 rows=6. What has its default is left out."""
    fields = [item for item in dataclasses.fields(parameters) if getattr(parameters, item.name) != item.default]
    values = ((item.name, getattr(parameters, item.name)) for item in fields)
    return " ".join(f"{name}={'x'.join(map(str, v)) if isinstance(v, tuple) else v}" for name, v in values)


@dataclass
class Choices:
    """The parameters that a compile is asked to use, by key, and what became of them."""

    wanted: Mapping[str, str]
    names_kernels: bool = False  # each then starts with its layer's key and KEY_END, so that its time can be found
    spaces: dict[str, Space[Any]] = field(default_factory=dict)  # of every layer that was met
    used: set[str] = field(default_factory=set)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        token = _CHOICES.set(self)
        try:
            yield
        finally:
            _CHOICES.reset(token)


_CHOICES: ContextVar[Choices | None] = ContextVar("choices", default=None)


def choose(op: Operator, space: Space[Parameters]) -> Parameters:
    if (choices := _CHOICES.get()) is None:
        return space.default()
    key = space.key
    choices.spaces.setdefault(key, space)
    if choices.names_kernels:
        op.name = f"{key}{KEY_END}{op.name}"
    if key in choices.wanted and (parameters := space.find(choices.wanted[key])):
        choices.used.add(key)
        return parameters
    return space.default()
