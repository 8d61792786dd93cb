"""The tensors and settings in a torch.save file, read without importing or calling anything that the file names.

torch.load(weights_only=True) refuses a whole checkpoint if its hyper-parameters hold an object that it does not know.
Here every such name becomes an empty stand-in.
"""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from edgekit_runtime import EdgekitError

MAX_NESTING = 3
STARTS = (b"PK\x03\x04", b"\x80\x02\x8a\x0a")  # of torch.save, now and before PyTorch 1.6
MAX_TENSOR_VALUES = 2**24  # the largest tensor of a published model has 2,359,296
FLOATS = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
}


def is_pickled(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in STARTS


def read_pickled(path: Path) -> tuple[dict[str, Tensor], Any]:
    """The float tensors of the file's nested dictionaries, under their keys joined by dots, and all that it holds."""
    try:
        if not zipfile.is_zipfile(path):  # cut, or the format before PyTorch 1.6
            content = torch.load(path, "cpu", weights_only=True)
            return dict(_leaves(content, Tensor)), content
        with zipfile.ZipFile(path) as archive:
            folder = archive.namelist()[0].partition("/")[0]
            with archive.open(f"{folder}/data.pkl") as file:
                content = _Unpickler(file).load()
            floats = ((name, tensor) for name, tensor in _leaves(content, _Stored) if tensor.dtype in FLOATS.values())
            return {name: tensor.read(archive, folder) for name, tensor in floats}, content
    except Exception:  # damaged pickles and archives raise nearly any type
        raise EdgekitError(f"{path}: not a whole PyTorch checkpoint of tensors; it may be cut short") from None


def _leaves(value: Any, kind: type, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    if isinstance(value, kind):
        yield ".".join(keys), value
    elif isinstance(value, dict) and len(keys) < MAX_NESTING:
        for key, item in dict.items(value):
            if isinstance(key, str):
                yield from _leaves(item, kind, (*keys, key))


class _Stored(NamedTuple):
    """A tensor that is still in the archive."""

    dtype: torch.dtype | None
    key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def read(self, archive: zipfile.ZipFile, folder: str) -> Tensor:
        assert self.dtype
        span = 1 + sum((side - 1) * stride for side, stride in zip(self.shape, self.strides, strict=True))
        count = torch.Size(self.shape).numel()
        if not count or max(span, count) > MAX_TENSOR_VALUES:
            return torch.empty(0)  # no weight of this model, and refused as such if it is named like one
        with archive.open(f"{folder}/data/{self.key}") as file:
            file.seek(self.offset * self.dtype.itemsize)
            values = torch.frombuffer(bytearray(file.read(span * self.dtype.itemsize)), dtype=self.dtype)
        return values.as_strided(self.shape, self.strides)


class _StandIn:
    """Accepts whatever a pickle does to build an object, and keeps nothing."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    def __call__(self, *arguments: Any) -> "_StandIn":
        return self

    __setstate__ = __setitem__ = append = extend = add = __call__


class _Settings(dict):
    """Takes the place of the classes in which Lightning and argparse keep settings."""

    def __setstate__(self, attributes: dict) -> None:
        self.update(attributes)


def _stand_in(base: type = _StandIn) -> type:
    """A new class each time, because a pickle can set attributes on it."""
    return type("StandIn", (base,), {})


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch" and name in FLOATS:
            return FLOATS[name]
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, offset, shape, strides, *_: _Stored(storage[0], storage[1], offset, shape, strides)
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if name == "getattr":  # how a pickle reaches a nested class
            return lambda *_: _stand_in()
        return _stand_in(_Settings if name in ("AttributeDict", "Namespace") else _StandIn)

    def persistent_load(self, reference: Any) -> tuple[Any, str]:
        _, dtype, key, *_ = reference
        return dtype, key
