"""Replays a bundle's reference inputs, and compares the outputs with those that were stored when it was compiled.

On a board: python3 -m edgekit_runtime.selftest BUNDLE
"""

from __future__ import annotations

import argparse
import math
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Dict, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from .bundle import COMPLETION_SELF_TEST, EVENT_SELF_TEST, SELF_TEST, check_files, checked_file, read_manifest
from .errors import EdgekitError
from .pipeline import load

FRAME_SELF_TESTS = (SELF_TEST, COMPLETION_SELF_TEST)
SELF_TESTS = (*FRAME_SELF_TESTS, EVENT_SELF_TEST)
TOLERANCES = {"fp32": 1e-3, "fp16": 3e-2, "int8": 0.1}  # unless the manifest has a self_test_tolerance
# Rounding can tip a comparison or an ArgMax, so a few elements may be far off. The event step has neither.
MAX_SHARE_OFF = 0.01

Arrays = Dict[str, "NDArray[Any]"]
# Runs the inputs of the self-test file of this name from a fresh state, and gives the outputs by name.
Engine = Callable[[str, Arrays], Mapping[str, "NDArray[Any]"]]


@dataclass(frozen=True)
class Check:
    """One output. `error` is a share of its scale, and infinite if the output is missing, or wrongly not finite."""

    output: str
    reference: str  # the engine that gave the expected values
    error: float
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance

    def __str__(self) -> str:
        if math.isinf(self.error):
            return f"'{self.output}' is missing or not finite, unlike {self.reference}'s"
        difference = f"{self.error:.1e} of its scale ({self.tolerance:.2g} allowed)"
        return f"'{self.output}' differs from {self.reference}'s by {difference}"


def relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> NDArray[Any]:
    """Each difference as a share of the largest expected magnitude, or of 1. Matching NaNs and infinities are equal."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    if actual.shape != expected.shape:
        return np.array([np.inf])
    scale = np.max(np.abs(expected), where=np.isfinite(expected), initial=1.0)
    with np.errstate(invalid="ignore"):
        error = np.nan_to_num(np.abs(actual - expected) / scale, nan=np.inf)
    return np.where((actual == expected) | (np.isnan(actual) & np.isnan(expected)), 0.0, error)


def read_self_test(path: Path) -> tuple[Arrays, Arrays]:
    """The inputs and the expected outputs."""
    with np.load(path) as file:
        inputs, expected = (
            {key[len(prefix) :]: file[key] for key in file if key.startswith(prefix)}
            for prefix in ("input/", "output/")
        )
    return inputs, expected


def compare(
    bundle: str | os.PathLike[str], manifest: dict[str, Any], engine: Engine, files: Iterable[str] = SELF_TESTS
) -> list[Check]:
    """A check for each reference output of those `files` that the bundle has."""
    tolerance = manifest.get("self_test_tolerance") or TOLERANCES[manifest["precision"]]
    reference, checks = "ONNX Runtime" if manifest["kind"] == "onnx" else "PyTorch", []
    for file in (file for file in files if file in manifest["checksums"]):
        inputs, expected = read_self_test(checked_file(bundle, manifest, file))
        actual = engine(file, inputs) if expected else {}
        for name, wanted in expected.items():
            value = actual.get(name, np.zeros(0))
            if file == COMPLETION_SELF_TEST and len(value):
                value = value[inputs["rows"]]
            elif file == EVENT_SELF_TEST and value.size == wanted.size:
                value = value.reshape(wanted.shape)
            error = _error(value, wanted, 0 if file == EVENT_SELF_TEST else MAX_SHARE_OFF)
            checks.append(Check(name, reference, error, tolerance))
    return checks


def _error(actual: NDArray[Any], expected: NDArray[Any], excused_share: float) -> float:
    errors = np.sort(relative_error(actual, expected), axis=None)
    if not errors.size:
        return 0.0
    return math.inf if errors[-1] > sys.float_info.max / 2 else float(errors[-1 - int(excused_share * errors.size)])


def self_test(bundle: str | os.PathLike[str]) -> list[Check]:
    """Checks the bundle's files, and replays it in this process."""
    manifest = read_manifest(bundle)
    check_files(bundle, manifest)

    def engine(file: str, inputs: Arrays) -> Mapping[str, NDArray[Any]]:
        with load(bundle, event_size=inputs["size"].tolist() if file == EVENT_SELF_TEST else None) as pipeline:
            if manifest["kind"] == "onnx":
                return pipeline.run(inputs)
            if file == EVENT_SELF_TEST:
                pipeline.push_events(inputs["events"])
            else:
                pipeline.push_scan(inputs["points"])
            return pipeline.outputs()

    checks = compare(bundle, manifest, engine)
    if not checks:
        load(bundle).close()  # it must at least load
    return checks


def print_verdict(checks: Sequence[Check]) -> int:
    """Returns the exit code."""
    for check in checks:
        print(f"{'pass' if check.passed else 'fail'}  {check}")
    if not checks:
        print("INCONCLUSIVE: the files are whole, but the bundle holds no reference outputs")
        return 3
    passed = all(check.passed for check in checks)
    print("PASS" if passed else "FAIL: the bundle computes wrongly on this machine")
    return int(not passed)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 -m edgekit_runtime.selftest", description=__doc__.splitlines()[0])
    parser.add_argument("bundle", metavar="BUNDLE")
    try:
        return print_verdict(self_test(parser.parse_args().bundle))
    except (EdgekitError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
