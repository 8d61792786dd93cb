"""Fusion: cheap stages move into their readers, and element-wise ones into the epilogue of what they follow."""

import dataclasses
from collections.abc import Callable, Sequence

from tvm import tirx

from edgekit_targets.expr import Expr, Load, Ranges, Var, call_name, find, rewrite, same, substitute, used
from edgekit_targets.operators import Concat, Conv, CoreCall, Operator, Sample, Scatter, SparseConv, Stage
from edgekit_targets.tensor import Tensor, loads_of, tensor_of, tensors_in

from .graph import Graph
from .sampling import fuse_samples

# Each inlining can multiply the size of an expression.
MAX_FUSED_LOADS = 48
MAX_INDEX_DIVISIONS = 12


def fuse(graph: Graph) -> None:
    _read_through_concats(graph)
    _inline(graph)
    fuse_samples(graph)
    _fuse_epilogues(graph)


def expressions(op: Stage | Scatter) -> list[Expr]:
    return [op.body, *op.index] if isinstance(op, Scatter) else [op.body]


def replace_loads(expr: Expr, tensor: Tensor, value_at: Callable[[Sequence[Expr]], Expr]) -> Expr:
    return rewrite(expr, Load, lambda load: value_at(list(load.indices)) if tensor_of(load) is tensor else load)


def is_at(load: Expr, axes: Sequence[Var], ranges: Ranges) -> bool:
    """Whether the load's indices are exactly the axes."""
    pairs = zip(load.indices, axes, strict=False)
    return len(load.indices) == len(axes) and all(same(ranges.simplify(i), ranges.simplify(axis)) for i, axis in pairs)


def _read_through_concats(graph: Graph) -> None:
    writers = graph.writers()

    def parts(tensor: Tensor, axis: int) -> list[Tensor]:
        op = writers.get(tensor)
        joined = isinstance(op, Concat) and op.axis == axis
        return [leaf for part in op.reads for leaf in parts(part, axis)] if op and joined else [tensor]

    for op in graph.operators:
        if isinstance(op, Conv) and not isinstance(op, SparseConv):
            op.sources = tuple(parts(op.sources[0], op.channel_axis))


def _is_free(expr: Expr) -> bool:
    """A load, perhaps padded or cast: repeating it costs no more than reading its result."""
    if call_name(expr) == "if_then_else":
        return not find(expr.args[0], Load) and _is_free(expr.args[1]) and not find(expr.args[2], Load)
    return (
        _is_free(expr.value) if isinstance(expr, tirx.Cast) else isinstance(expr, Load) and len(find(expr, Load)) == 1
    )


def _worth_inlining(op: Operator, reader: Stage | Scatter, only_reader: bool) -> Stage | None:
    loads = loads_of(op.writes[0], *expressions(reader))
    if isinstance(op, Concat):
        gathered = any(tensors_in(*load.indices) for load in loads)
        return op.as_stage() if len(op.parts) == 1 or (only_reader and gathered) else None
    if not loads or not isinstance(op, Stage) or op.reduction:
        return None
    if len(loads) * len(find(op.body, Load)) + len(find(reader.body, Load)) > MAX_FUSED_LOADS:
        return None
    if _is_free(op.body):
        # A reduction that reads each element many times is better served by a copy in a layout that suits it.
        return None if isinstance(reader, Stage) and reader.rereads(op.output) else op
    if isinstance(reader, Stage) and reader.is_copy and reader.work == op.output.size:
        return None  # the copy may become a view, and this an epilogue
    once = all(same(load, loads[0]) for load in loads) and reader.work <= op.output.size
    return op if only_reader and once else None


def _inline_into(reader: Stage | Scatter, stage: Stage) -> bool:
    """False, and no change, if the indices would grow too involved."""
    ranges = reader.ranges()

    def tidy(load: Expr) -> Expr:
        return tensor_of(load)[[ranges.simplify(i) for i in load.indices]]

    def inlined(expr: Expr) -> Expr:
        def value_at(indices: Sequence[Expr]) -> Expr:
            return rewrite(substitute(stage.body, dict(zip(stage.axes, indices, strict=True))), Load, tidy)

        return replace_loads(expr, stage.output, value_at)

    body = inlined(reader.body)
    if any(len(find(load, (tirx.FloorDiv, tirx.FloorMod))) > MAX_INDEX_DIVISIONS for load in find(body, Load)):
        return False
    reader.body = body
    if isinstance(reader, Scatter):
        reader.index = tuple(map(inlined, reader.index))
    elif reader.reduction and reader.reduction.kind in ("max", "min"):
        # Repeats do not change an extreme, so a broadcast axis need not be visited.
        pairs = zip(reader.reduction.axes, reader.reduction.shape, strict=True)
        shape = [
            1 if isinstance(size, int) and size and not used(reader.body, [axis]) else size for axis, size in pairs
        ]
        reader.reduction = dataclasses.replace(reader.reduction, shape=tuple(shape))
    return True


def _inline(graph: Graph) -> None:
    """From last to first, so that branches have merged by the time their common source is looked at."""
    readers: dict[Tensor, list[Operator | None]] = {tensor: [None] for tensor in graph.outputs.values()}
    kept = []
    for op in reversed(graph.operators):
        if not isinstance(op, CoreCall):
            before, remaining = readers.get(op.writes[0], []), []
            for reader in before:
                stage = None
                if isinstance(reader, Stage | Scatter):
                    stage = _worth_inlining(op, reader, len(before) == 1)
                    stage = stage if stage and _inline_into(reader, stage) else None
                for tensor in stage.reads if stage else ():
                    if reader not in readers.setdefault(tensor, []):
                        readers[tensor].append(reader)
                if not stage or (isinstance(reader, Scatter) and reader.base is op.writes[0]):
                    remaining.append(reader)
            if not remaining:
                continue
        kept.append(op)
        for tensor in dict.fromkeys(op.reads):
            readers.setdefault(tensor, []).append(op)
    graph.operators = kept[::-1]


def channel_axis_in(load: Expr, channel: Var) -> int | None:
    """The one axis of the load that the channel indexes plainly; -1 if none uses it, and None in any other case."""
    axes = [axis for axis, i in enumerate(load.indices) if used(i, [channel])]
    if not axes:
        return -1
    return axes[0] if len(axes) == 1 and load.indices[axes[0]].same_as(channel) else None


def can_follow(op: Conv | Sample | Stage, stage: Stage) -> bool:
    if len(stage.axes) != len(op.axes) or not all(map(same, stage.output.shape, op.output.shape)):
        return False
    ranges = stage.ranges()
    if not all(is_at(load, stage.axes, ranges) for load in loads_of(op.output, stage.body)):
        return False
    if isinstance(op, Stage):
        return True
    # The templates compute whole vectors of channels, so they can read only operands that run along them.
    channel = stage.axes[op.channel_axis]
    plain = all(channel_axis_in(load, channel) is not None for load in find(stage.body, Load))
    return plain and stage.output.dtype == "float32"


def _fuse_epilogues(graph: Graph) -> None:
    readers, writers = graph.readers(), graph.writers()
    for stage in list(graph.operators):
        if not isinstance(stage, Stage) or stage.reduction:
            continue
        candidates = [writers[tensor] for tensor in stage.reads if tensor in writers and readers[tensor] == [stage]]
        for op in sorted(candidates, key=graph.operators.index, reverse=True):
            if (isinstance(op, Conv | Sample) or (isinstance(op, Stage) and op.reduction)) and can_follow(op, stage):
                absorb(op, stage)
                graph.operators.remove(op)
                graph.replace(stage, [op])
                writers[op.output] = op
                for tensor in stage.reads:
                    readers[tensor] = list(dict.fromkeys(op if r is stage else r for r in readers[tensor]))
                break


def absorb(op: Conv | Sample | Stage, stage: Stage) -> None:
    body = substitute(stage.body, dict(zip(stage.axes, op.axes, strict=True)))
    op.epilogue = replace_loads(body, op.output, lambda _: op.epilogue)
    op.output = stage.output
