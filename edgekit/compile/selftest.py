"""A bundle's reference inputs and outputs. Each compile for this machine replays them before it succeeds."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from edgekit_export.reference import Array, relative_error
from edgekit_runtime import EdgekitError, load
from edgekit_runtime.bundle import COMPLETION_RAW, COMPLETION_SELF_TEST, EVENT_SELF_TEST, SELF_TEST

TOLERANCES = {"fp32": 1e-3, "fp16": 3e-2}
# Rounding can tip a comparison or an ArgMax, so a few elements may be far off.
MAX_SHARE_OFF = 0.01


def write_self_test(path: Path, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
    arrays = {f"input/{name}": a for name, a in inputs.items()} | {f"output/{name}": a for name, a in outputs.items()}
    np.savez(path, allow_pickle=False, **arrays)


def read_self_test(path: Path) -> tuple[dict[str, Array], dict[str, Array]]:
    """The inputs and the expected outputs."""
    with np.load(path) as file:
        inputs, expected = (
            {key.removeprefix(prefix): file[key] for key in file if key.startswith(prefix)}
            for prefix in ("input/", "output/")
        )
    return inputs, expected


def run_self_test(bundle: Path) -> None:
    for path in (bundle / SELF_TEST, bundle / COMPLETION_SELF_TEST, bundle / EVENT_SELF_TEST):
        if path.exists():
            _replay(bundle, path)


def _replay(bundle: Path, path: Path) -> None:
    inputs, expected = read_self_test(path)
    of_events, of_completion = path.name == EVENT_SELF_TEST, path.name == COMPLETION_SELF_TEST
    with load(bundle, event_size=inputs["size"].tolist() if of_events else None) as pipeline:
        if not expected:
            return
        if of_events:
            pipeline.push_events(inputs["events"])
        elif pipeline.manifest["kind"] == "lidar":
            pipeline.push_scan(inputs["points"])
        actual = pipeline.run(inputs) if pipeline.manifest["kind"] == "onnx" else pipeline.outputs()
    if of_completion and not len(actual[COMPLETION_RAW]):
        raise EdgekitError(
            "the detector's range_m is so far from completion's that they share no point of the self-test"
        )
    for name, wanted in expected.items():
        error = relative_error(actual[name][inputs["rows"]] if of_completion else actual[name], wanted)
        if np.count_nonzero(error > TOLERANCES[pipeline.manifest["precision"]]) > MAX_SHARE_OFF * error.size:
            reference = "PyTorch" if of_events or of_completion else "ONNX Runtime"
            raise EdgekitError(
                f"the compiled '{name}' differs from {reference}'s by "
                f"{error.max():.2g} of its scale, so no bundle was written; "
                "the model uses an operator in a way that edgekit gets wrong"
            )
