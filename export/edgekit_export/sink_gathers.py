"""A gather after a single-use chain of convolutions sinks into it: only the cells that it needs are computed."""

import math

import numpy as np

from edgekit_targets.expr import clamp, same, used
from edgekit_targets.operators import Conv, Operator, Stage
from edgekit_targets.tensor import Tensor, capacity, loads_of, tensors_in

from .sparse import Background, Planner, is_image_conv, reach_of

EXPECTED_FILL = 0.1  # of a gather's capacity


def sink_gathers(planner: Planner) -> None:
    readers = planner.graph.readers()
    # For each convolution made sparse: its mask, and the most cells that this can hold.
    needs: dict[Operator | None, tuple[Tensor, int]] = {}
    gathered: list[tuple[Stage, object, Tensor]] = []
    for conv in reversed(list(planner.graph.operators)):
        if not isinstance(conv, Conv) or not is_image_conv(conv) or any(w.upscale > 1 for w in conv.windows):
            continue
        if len(readers[conv.output]) != 1:
            continue
        (reader,), (_, channels, rows, columns) = readers[conv.output], conv.output.shape
        if isinstance(reader, Stage):
            need, largest_tile = _gathered(planner, conv, reader, gathered), 1
        elif reader in needs and isinstance(reader, Conv) and conv.output not in tensors_in(reader.epilogue):
            mask, most = needs[reader]
            most *= math.prod(window.kernel for window in reader.windows)
            need = (planner.demand(conv, reach_of(reader), mask), most) if most < rows * columns else None
            largest_tile = 2 if reader.tiling and max(reader.tiling.tile) == 1 else 4
        else:
            continue
        if need:
            needs[conv] = need
            unread = Background.uniform(rows, columns, np.zeros(channels))
            planner.make_sparse(conv, need[0], unread, largest_tile, EXPECTED_FILL * need[1] / (rows * columns))


def _gathered(
    planner: Planner, conv: Conv, stage: Stage, known: list[tuple[Stage, object, Tensor]]
) -> tuple[Tensor, int] | None:
    """The mask of the cells at which the stage reads the convolution, if data picks a few of them."""
    rows, columns = conv.output.shape[2:]
    places = [load.indices[2:] for load in loads_of(conv.output, stage.body, stage.epilogue)]
    y, x = places[0]
    if not tensors_in(y, x) or not all(same(y, other[0]) and same(x, other[1]) for other in places):
        return None
    cell = clamp(y, rows) * columns + clamp(x, columns)
    domain = {axis: stage.domain[axis] for axis in used(cell, stage.domain)}
    sizes = list(domain.values())
    most = math.prod(map(capacity, sizes))
    if most >= rows * columns or conv.output in tensors_in(cell) or not all(isinstance(n, int) for n in sizes[1:]):
        return None
    for other, other_cell, mask in known:
        if other is stage and same(cell, other_cell) and mask.shape == (rows, columns):
            return mask, most
    _, mask = planner.mark(conv, domain, cell, rows, columns)
    known.append((stage, cell, mask))
    return mask, most
