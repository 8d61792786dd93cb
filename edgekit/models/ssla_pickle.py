"""The tensors in a torch.save file, read without importing or calling anything that the file names.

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
MAX_TENSOR_VALUES = 2**24  # the largest tensor of size L has 589,824
FLOATS = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
}


def read_pickled_tensors(path: Path) -> dict[str, Tensor]:
    """The float tensors of the file's nested dictionaries, under their keys joined by dots."""
    try:
        if not zipfile.is_zipfile(path):  # cut, or the format before PyTorch 1.6
            return dict(_leaves(torch.load(path, "cpu", weights_only=True), Tensor))
        with zipfile.ZipFile(path) as archive:
            folder = archive.namelist()[0].partition("/")[0]
            with archive.open(f"{folder}/data.pkl") as file:
                stored = _leaves(_Unpickler(file).load(), _Stored)
            return {name: tensor.read(archive, folder) for name, tensor in stored if tensor.dtype in FLOATS.values()}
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


def _stand_in() -> type:
    """A new class each time, because a pickle can set attributes on it."""
    return type("StandIn", (_StandIn,), {})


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
        return _stand_in()

    def persistent_load(self, reference: Any) -> tuple[Any, str]:
        _, dtype, key, *_ = reference
        return dtype, key
