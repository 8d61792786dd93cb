"""ONNX Runtime, the reference engine."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

Array = NDArray[Any]


def reference_session(model: Path | bytes, threads: int = 0) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run_session(session: onnxruntime.InferenceSession, inputs: Mapping[str, Array]) -> dict[str, Array]:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, dict(inputs)), strict=True))


def run_reference(model: Any, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Runs an onnx.ModelProto once."""
    return run_session(reference_session(model.SerializeToString()), inputs)


def relative_error(actual: Array, expected: Array) -> Array:
    """Each difference as a share of the largest expected magnitude, or of 1. Matching NaNs and infinities are equal."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    if actual.shape != expected.shape:
        return np.array([np.inf])
    scale = np.max(np.abs(expected), where=np.isfinite(expected), initial=1.0)
    with np.errstate(invalid="ignore"):
        error = np.nan_to_num(np.abs(actual - expected) / scale, nan=np.inf)
    return np.where((actual == expected) | (np.isnan(actual) & np.isnan(expected)), 0.0, error)
