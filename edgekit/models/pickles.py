"""The tensors and settings in a torch.save file, read without importing or calling anything that the file names.

torch.load(weights_only=True) refuses a whole checkpoint if its hyper-parameters hold an object that it does not know.
Here every such name becomes an empty stand-in.
"""

import functools
import os
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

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
STORAGES = FLOATS | {
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}
ReadBytes = Callable[[str, int, int], bytes]  # of a storage: its key, an offset and a length


def is_pickled(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in STARTS


def read_pickled(path: Path) -> tuple[dict[str, Tensor], Any]:
    """The float tensors of the file's nested dictionaries, under their keys joined by dots, and all that it holds."""
    try:
        if not zipfile.is_zipfile(path):  # cut, or the format before PyTorch 1.6
            with path.open("rb") as stream:
                return _read_stream(stream)
        with zipfile.ZipFile(path) as archive:
            folder = archive.namelist()[0].partition("/")[0]
            with archive.open(f"{folder}/data.pkl") as file:
                content = _Unpickler(file).load()
            return _floats(content, functools.partial(_read_member, archive, folder)), content
    except Exception:  # damaged pickles and archives raise nearly any type
        raise EdgekitError(f"{path}: not a whole PyTorch checkpoint of tensors; it may be cut short") from None


def _read_member(archive: zipfile.ZipFile, folder: str, key: str, offset: int, length: int) -> bytes:
    with archive.open(f"{folder}/data/{key}") as file:
        file.seek(offset)
        return file.read(length)


def _read_stream(file: IO[bytes]) -> tuple[dict[str, Tensor], Any]:
    """Three pickles about the format, the content, the storages' keys, and then each storage after its length."""
    for _ in range(3):
        _Unpickler(file).load()
    unpickler = _Unpickler(file)
    content, starts = unpickler.load(), {}
    for key in _Unpickler(file).load():
        count = int.from_bytes(file.read(8), "little")
        starts[key] = file.tell()
        file.seek(count * unpickler.dtypes[key].itemsize, os.SEEK_CUR)
    if file.tell() > file.seek(0, os.SEEK_END):
        raise EOFError

    def read_bytes(key: str, offset: int, length: int) -> bytes:
        file.seek(starts[key] + offset)
        return file.read(length)

    return _floats(content, read_bytes), content


def _floats(content: Any, read_bytes: ReadBytes) -> dict[str, Tensor]:
    return {name: item.read(read_bytes) for name, item in _leaves(content, _Stored) if item.dtype in FLOATS.values()}


def _leaves(value: Any, kind: type, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    if isinstance(value, kind):
        yield ".".join(keys), value
    elif isinstance(value, dict) and len(keys) < MAX_NESTING:
        for key, item in dict.items(value):
            if isinstance(key, str):
                yield from _leaves(item, kind, (*keys, key))


class _Stored(NamedTuple):
    """A tensor that is still in the file."""

    dtype: torch.dtype | None
    key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def read(self, read_bytes: ReadBytes) -> Tensor:
        assert self.dtype
        span = 1 + sum((side - 1) * stride for side, stride in zip(self.shape, self.strides, strict=True))
        count = torch.Size(self.shape).numel()
        if not count or max(span, count) > MAX_TENSOR_VALUES:
            return torch.empty(0)  # no weight of this model, and refused as such if it is named like one
        content = read_bytes(self.key, self.offset * self.dtype.itemsize, span * self.dtype.itemsize)
        return torch.frombuffer(bytearray(content), dtype=self.dtype).as_strided(self.shape, self.strides)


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
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.dtypes: dict[str, torch.dtype] = {}  # of the storages, by key

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch" and name in STORAGES:
            return STORAGES[name]
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, offset, shape, strides, *_: _Stored(storage[0], storage[1], offset, shape, strides)
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if name == "getattr":  # how a pickle reaches a nested class
            return lambda *_: _stand_in()
        return _stand_in(_Settings if name in ("AttributeDict", "Namespace") else _StandIn)

    def persistent_load(self, reference: Any) -> tuple[Any, str]:
        _, dtype, key, *_ = reference
        self.dtypes[key] = dtype
        return dtype, key
