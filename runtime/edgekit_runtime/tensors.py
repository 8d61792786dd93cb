"""A bundle's input and output tensors as arrays."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import EdgekitError, unknown_name
from .native import constants

ALIGNMENT = constants.EDGEKIT_ALIGNMENT


def aligned_like(array: NDArray[Any]) -> NDArray[Any]:
    """An empty array that starts on a cache line, so that no vector store straddles two."""
    block = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    return np.ndarray(array.shape, array.dtype, block, -block.ctypes.data % ALIGNMENT)


def port_array(port: Mapping[str, Any], data: Any, rows: int) -> NDArray[Any]:
    """A view of the bytes of one of the manifest's inputs or outputs."""
    return np.frombuffer(data, port["dtype"]).reshape([rows, *port["shape"][1:]] if port["shape"] else [])


def checked_inputs(ports: Sequence[Mapping[str, Any]], inputs: Mapping[str, ArrayLike]) -> list[NDArray[Any]]:
    """The arrays in the order and the types of the manifest's inputs."""
    names = [port["name"] for port in ports]
    for name in inputs:
        if name not in names:
            raise EdgekitError(unknown_name("input", name, names))
    arrays, counts = [], {}  # type: list[NDArray[Any]], dict[str, int]
    for port in ports:
        name, shape, count = port["name"], tuple(port["shape"]), port["count"]
        if name not in inputs:
            raise EdgekitError(f"input '{name}' is missing")
        array = np.asarray(inputs[name])
        if count and array.ndim == len(shape):
            if len(array) > shape[0]:
                raise EdgekitError(
                    f"input '{name}' has {len(array):,} rows, and the capacity is {shape[0]:,}; "
                    f"compile with --set capacity.{count}={len(array)}"
                )
            shape = (counts.setdefault(count, len(array)), *shape[1:])
        if array.shape != shape:
            raise EdgekitError(f"input '{name}' must have shape {shape}, not {array.shape}")
        castable = array.dtype == port["dtype"] or np.can_cast(array.dtype, port["dtype"], "same_kind")
        typed = array.astype(port["dtype"], copy=False) if castable else array
        if not castable or (typed is not array and typed.dtype.kind != "f" and (typed != array).any()):
            raise EdgekitError(f"input '{name}' must be {port['dtype']}, which cannot hold these {array.dtype} values")
        arrays.append(typed)
    return arrays
