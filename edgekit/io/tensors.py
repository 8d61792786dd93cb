"""Named arrays in .npz files, for bundles of one ONNX file."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgekit_runtime import EdgekitError
from edgekit_runtime.tensors import checked_inputs

from .files import check_file


def read_tensors(path: Path, ports: Sequence[Mapping[str, Any]]) -> list[np.ndarray]:
    """The arrays for a manifest's inputs, in their order. Nothing is unpickled.

    A model of one input also takes an array without a name: np.save's, or the only one of np.savez.
    """
    check_file(path)
    kind = ".npy" if path.suffix.lower() == ".npy" else ".npz"
    try:
        if kind == ".npy":
            return checked_inputs(ports, {ports[0]["name"]: np.load(path, allow_pickle=False)})
        with path.open("rb") as data, np.lib.npyio.NpzFile(data, allow_pickle=False) as file:
            unnamed = len(ports) == 1 and list(file) == ["arr_0"]
            return checked_inputs(ports, {ports[0]["name"]: file["arr_0"]} if unnamed else file)
    except EdgekitError as error:
        raise EdgekitError(f"{path}: {error}") from None
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError) as error:
        raise EdgekitError(f"{path}: is cut short or not an {kind} file of numbers ({error})") from None


def write_tensors(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """np.savez would add a suffix to the path, and take an array named "file" for its own argument."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
