"""Attention, a block of queries at a time, so that their scores never leave the cache."""

import functools
import math

from tvm import tirx

from ..board import Board
from ..expr import Dim, Expr, ceil_div, round_up
from ..functions import expand_functions
from ..kernel import Buffer, Call, KernelBuilder, unravel
from ..operators import Attention
from .register_tile import RegisterTile, register_tiles, step_cycles

GROUPS = 4  # register tiles that share each pass over the keys and the values
ROWS = 6


def _vectors(board: Board, rows: int, columns: int) -> int:
    fitting = [v for r, v in register_tiles(board, rows) if r == rows and v * board.vector_lanes <= columns]
    return min(fitting, key=lambda v: ceil_div(columns, v * board.vector_lanes) * step_cycles(board, rows, v, 0))


def attention_kernel(op: Attention, board: Board) -> Call:
    b, lanes, rows = KernelBuilder(board), board.vector_lanes, ROWS
    (batch, length, heads, depth), (_, key_count, _, width) = op.queries.shape, op.values.shape
    pitch, block_rows = round_up(key_count, lanes), GROUPS * rows
    scores, gains = b.scratch(block_rows * pitch), b.scratch(block_rows)
    blocks = ceil_div(length, block_rows)

    def product(
        inputs: Buffer, starts: list[Expr], matrix: Buffer, origin: Expr, shape: tuple[int, int], step: int, block: Expr
    ) -> tuple[RegisterTile, Expr]:
        """One register tile of inputs @ matrix, and its first column. The last block steps back to stay inside."""
        tile = RegisterTile(b, rows, _vectors(board, rows, shape[1]))
        column = b.let(tirx.min(block * tile.width, shape[1] - tile.width))
        tile.multiply(inputs, starts, matrix, origin + column, shape[0], None, 0, step)
        return tile, column

    def blocks_of(columns: int) -> Dim:
        return ceil_div(columns, _vectors(board, rows, columns) * lanes)

    with b.work() as item:
        n, head, number = (b.let(i) for i in unravel(item, [batch, heads, blocks]))
        first = b.let(number * block_rows)
        groups = b.let(ceil_div(tirx.min(length - first, block_rows), rows))

        def queries_of(group: Expr) -> list[Expr]:
            """Rows past the end repeat the last one."""
            return [tirx.min(first + group * rows + row, length - 1) for row in range(rows)]

        with b.loop(blocks_of(key_count)) as block, b.loop(groups) as group, b.subroutine():
            starts = [b.let(op.queries.offset_of([n, query, head, 0])) for query in queries_of(group)]
            keys = b.memory(op.keys), op.keys.offset_of([n, 0, head, 0]), (depth, key_count), op.keys.layout.strides[3]
            tile, column = product(b.memory(op.queries), starts, *keys, block)
            for row in range(rows):
                with b.vector(tile.width) as lane:
                    b.store(scores, (group * rows + row) * pitch + column + lane, tile.total(row, lane) * op.scale)
        with b.loop(groups * rows) as row:
            b.store(gains, row, 1.0 / _exponentiate(b, scores, b.let(row * pitch), key_count))
        with b.loop(blocks_of(width)) as block, b.loop(groups) as group, b.subroutine():
            starts = [b.let((group * rows + row) * pitch) for row in range(rows)]
            origin, step = op.values.offset_of([n, 0, head, 0]), op.values.layout.strides[1]
            tile, column = product(scores, starts, b.memory(op.values), origin, (key_count, width), step, block)
            for row, query in enumerate(queries_of(group)):
                start = b.let(op.output.offset_of([n, query, head, column]))
                with b.vector(tile.width) as lane:
                    b.store(
                        b.memory(op.output), start + lane, tile.total(row, lane) * b.load(gains, group * rows + row)
                    )
    return b.finish(f"{op.name} {key_count}x{depth}", batch * heads * blocks, op.multiplies)


def _exponentiate(b: KernelBuilder, scores: Buffer, start: Expr, count: int) -> Expr:
    """Replaces a row by exp(row - its maximum), and returns the sum."""
    lanes, peaks, sums = b.lanes, b.local(b.lanes), b.local(b.lanes)
    with b.loop(-count % lanes, count) as padding:
        b.store(scores, start + padding, tirx.const(-math.inf, "float32"))
    with b.vector(lanes) as lane:
        b.store(peaks, lane, tirx.const(-math.inf, "float32"))
        b.store(sums, lane, tirx.const(0, "float32"))
    with b.loop(ceil_div(count, lanes)) as vector, b.vector(lanes) as lane:
        b.store(peaks, lane, tirx.Max(b.load(peaks, lane), b.load(scores, start + vector * lanes + lane)))
    peak = b.let(functools.reduce(tirx.Max, (b.load(peaks, lane) for lane in range(lanes))))
    with b.loop(ceil_div(count, lanes)) as vector, b.vector(lanes) as lane:
        at = start + vector * lanes + lane
        b.store(scores, at, expand_functions(tirx.exp(b.load(scores, at) - peak)))
        b.store(sums, lane, b.load(sums, lane) + b.load(scores, at))
    return functools.reduce(tirx.Add, (b.load(sums, lane) for lane in range(lanes)))
