"""A Gather of neighbours from a table with a last row of zeros, flattened and multiplied, is a sparse convolution."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from edgekit_runtime.stages import PARTS
from edgekit_targets.board import Board
from edgekit_targets.cpu.arithmetic import MIN_NARROW_DEPTH
from edgekit_targets.cpu.gather_gemm import choose_pair_tiling
from edgekit_targets.expr import Dim, ceil_div
from edgekit_targets.operators import PAIR_TILE, Concat, Conv, CoreCall, Operator, Out, SparseConv, Take
from edgekit_targets.tensor import Count, Tensor, count_of

from .graph import Graph

MAX_SOURCES = 2**31 // PAIR_TILE  # a pair is one int32


def find_gather_gemms(graph: Graph, board: Board) -> None:
    """Before fusion, while each ONNX node is still one operator. Convolutions with one map share its pairs."""
    writers, readers = graph.writers(), graph.readers()
    lists: dict[Hashable, dict[str, Any]] = {}
    for conv in list(graph.operators):
        if not isinstance(conv, Conv) or not (found := _gathered(conv, writers)):
            continue
        source, neighbours = found
        taps, depth = neighbours.shape[1], source.shape[1]
        rows, sources = _size(neighbours.shape[0]), _size(source.shape[0])
        if rows is None or sources is None or source.extents[0] > MAX_SOURCES:
            continue
        if (key := (neighbours, sources)) not in lists:
            groups = ceil_div(neighbours.extents[0], PAIR_TILE) * (taps + 1)
            pairs, starts = Tensor("pairs", (neighbours.size,), "int32"), Tensor("starts", (groups,), "int32")
            lists[key] = {"pairs": pairs, "starts": starts, "pair_count": Count("pairs", neighbours.size)}
            arguments: list[Any] = [neighbours, rows, taps, sources, Out(pairs), Out(starts)]
            listing = CoreCall("edgekit_list_pairs", arguments, PARTS, name="pairs")
            graph.insert_before(conv, [listing])
        weights, output = conv.weights.reshape(1, taps, depth, -1), conv.output
        if (after := _following_product(conv, readers)) and after.weights.shape[3] <= weights.shape[3]:
            weights, output = (weights.astype(np.float64) @ after.weights).astype(np.float32), after.output
            graph.operators.remove(after)
        sparse = SparseConv(output, (source,), 1, conv.windows, weights, **lists[key])
        if depth >= MIN_NARROW_DEPTH or not conv.is_narrow:
            sparse.precision, sparse.switch = conv.precision, conv.switch
        sparse.name, sparse.tiling = "sparse conv", choose_pair_tiling(sparse, board)
        graph.replace(conv, [sparse])
        writers[output] = sparse


def _following_product(conv: Conv, readers: dict[Tensor, list[Operator | None]]) -> Conv | None:
    """A linear layer that alone reads the convolution, and so can be folded into its weights."""
    reader, *others = readers[conv.output] or [None]
    return reader if isinstance(reader, Conv) and not others else None


def _size(rows: Dim) -> Count | int | None:
    return rows if isinstance(rows, int) else count_of(rows)


def _gathered(conv: Conv, writers: dict[Tensor, Operator]) -> tuple[Tensor, Tensor] | None:
    """The rows and the map, if the convolution is such a product."""
    flatten = writers.get(conv.sources[0])
    if len(conv.windows) != 1 or flatten is None or flatten.name != "reshape":
        return None
    take = writers.get(flatten.reads[0])
    if not isinstance(take, Take) or take.axis or len(take.indices.shape) != 2 or take.indices.dtype != "int32":
        return None
    padded = writers.get(take.table)
    if not isinstance(padded, Concat) or padded.axis or len(padded.parts) != 2 or len(take.table.shape) != 2:
        return None
    (source, zeros), (taps, depth) = padded.parts, take.output.shape[1:]
    if zeros.value is None or zeros.extents[0] != 1 or np.any(zeros.value) or source.value is not None:
        return None
    whole_rows = isinstance(taps, int) and isinstance(depth, int) and taps * depth == conv.weights.shape[2]
    return (source, take.indices) if whole_rows else None
