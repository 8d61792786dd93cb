"""From PyTorch to ONNX, checked against PyTorch."""

import logging
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import torch

from edgekit_runtime import EdgekitError
from edgekit_targets.tensor import Array

from .accurate_norms import with_accurate_norms
from .reference import relative_error, run_reference

OPSET = 20
TOLERANCE = 1e-4


def export_onnx(
    module: torch.nn.Module,
    examples: Sequence[Mapping[str, Array]],
    outputs: Sequence[str],
    counts: Mapping[str, str],
    expected: list[Array] | None = None,
) -> tuple[onnx.ModelProto, list[Array]]:
    """Traces the first example and checks the last, whose outputs it returns. `counts` names the leading dimension
    of the inputs that vary; give the examples different counts. `expected` stands in for the module's outputs."""
    traced, checked = examples[0], examples[-1]
    dims = {name: torch.export.Dim(name) for name in counts.values()}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    arguments = tuple(map(torch.from_numpy, traced.values()))
    shapes = torch.export.ShapesCollection()
    for name, argument in zip(traced, arguments, strict=True):
        if name in counts:
            shapes[argument] = {0: dims[counts[name]]}
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            module.eval(),
            arguments,
            input_names=list(traced),
            output_names=list(outputs),
            dynamic_shapes=shapes.dynamic_shapes(module, arguments),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
        expected = expected or [tensor.numpy() for tensor in module(*map(torch.from_numpy, checked.values()))]
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    outputs_by_name = run_reference(with_accurate_norms(model), checked)
    for (name, actual), wanted in zip(outputs_by_name.items(), expected, strict=True):
        error = float(np.max(relative_error(actual, wanted), initial=0))
        if not error <= TOLERANCE:
            raise EdgekitError(f"the ONNX export differs from PyTorch in '{name}', by {error:.2g} of its scale")
    return model, expected
