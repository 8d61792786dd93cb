"""A product whose inputs are partly the same for every position, such as a cloud's pooled feature joined to each of its
points, multiplies that part once."""

import numpy as np

from edgekit_targets.expr import substitute, used
from edgekit_targets.operators import Conv, SparseConv, Stage, Window
from edgekit_targets.tensor import Tensor, tensors_in

from .graph import Graph


def multiply_broadcasts_once(graph: Graph) -> None:
    """After fusion, which lets a convolution read the parts of a Concat."""
    writers, readers = graph.writers(), graph.readers()
    for conv in list(graph.operators):
        if not isinstance(conv, Conv) or isinstance(conv, SparseConv) or conv.switch or not conv.is_pointwise:
            continue
        for source in conv.sources:
            stage = writers.get(source)
            alone = readers[source] == [conv] and conv.sources.count(source) == 1 < len(conv.sources)
            if alone and isinstance(stage, Stage) and not stage.reduction and source not in tensors_in(conv.epilogue):
                _split(graph, conv, stage)


def _split(graph: Graph, conv: Conv, stage: Stage) -> None:
    body, source = stage.ranges().simplify(stage.body), stage.output
    varying = [axis == conv.channel_axis or bool(used(body, [var])) for axis, var in enumerate(stage.axes)]
    shape = [size if varies else 1 for size, varies in zip(source.shape, varying, strict=True)]
    once = Tensor(source.name, shape)
    if once.size == source.size:
        return
    stage.output, stage.body = once, body

    place, depths = conv.sources.index(source), [part.extents[conv.channel_axis] for part in conv.sources]
    rows = np.s_[sum(depths[:place]) : sum(depths[: place + 1])]
    sides = conv.without_channel(shape)
    partial = Tensor(conv.name, conv.with_channel(sides, conv.weights.shape[3]))
    windows = tuple(Window(side, side) for side in sides)
    graph.insert_before(conv, [Conv(partial, (once,), conv.channel_axis, windows, conv.weights[:, :, rows])])

    conv.sources, conv.weights = conv.sources[:place] + conv.sources[place + 1 :], np.delete(conv.weights, rows, 2)
    term = partial[[axis if varies else 0 for axis, varies in zip(conv.axes, varying, strict=True)]]
    conv.epilogue = substitute(conv.epilogue, {conv.result: conv.result + term})
