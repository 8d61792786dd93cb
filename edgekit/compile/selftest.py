"""A bundle's reference inputs and outputs. Each compile for this machine replays them before it succeeds."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from edgekit_export.reference import Array, relative_error
from edgekit_runtime import EdgekitError, load
from edgekit_runtime.bundle import SELF_TEST

TOLERANCE = 1e-3
# Rounding can tip a comparison or an ArgMax, so a few elements may be far off.
MAX_SHARE_OFF = 0.01


def write_self_test(folder: Path, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
    arrays = {f"input/{name}": a for name, a in inputs.items()} | {f"output/{name}": a for name, a in outputs.items()}
    np.savez(folder / SELF_TEST, allow_pickle=False, **arrays)


def run_self_test(bundle: Path) -> None:
    with np.load(bundle / SELF_TEST) as file, load(bundle) as pipeline:
        inputs, expected = (
            {key.removeprefix(prefix): file[key] for key in file if key.startswith(prefix)}
            for prefix in ("input/", "output/")
        )
        if not expected:
            return
        if pipeline.manifest["kind"] == "onnx":
            actual = pipeline.run(inputs)
        else:
            pipeline.push_scan(inputs["points"])
            actual = pipeline.outputs()
    for name, wanted in expected.items():
        error = relative_error(actual[name], wanted)
        if np.count_nonzero(error > TOLERANCE) > MAX_SHARE_OFF * error.size:
            raise EdgekitError(
                f"the compiled '{name}' differs from ONNX Runtime's by {error.max():.2g} of its scale, "
                "so no bundle was written; the model uses an operator in a way that edgekit gets wrong"
            )
