"""Attention, a block of queries at a time, so that their scores never leave the cache."""

import contextlib
import itertools
import math
from collections.abc import Iterator

from tvm import tirx

from ..board import Board
from ..expr import Expr, ceil_div, float32, round_up
from ..functions import exp2_to_zero
from ..kernel import Buffer, Call, KernelBuilder, unravel
from ..operators import Attention
from .register_tile import RegisterTile, register_tiles

GROUPS = 4  # register tiles that share each pass over the keys and the values
ROWS = 6


def _blocks(board: Board, columns: int) -> list[tuple[int, int, int]]:
    """Covers the columns with nearly equal register tiles: for each run of them its first column, the vectors in a
    tile, and how many tiles. The last vector may reach past the columns."""
    total = ceil_div(columns, board.vector_lanes)
    count = ceil_div(total, max(vectors for rows, vectors in register_tiles(board, ROWS) if rows == ROWS))
    vectors, wider = divmod(total, count)
    runs = (0, vectors + 1, wider), (wider * (vectors + 1) * board.vector_lanes, vectors, count - wider)
    return [run for run in runs if run[2]]


def attention_kernel(op: Attention, board: Board) -> Call:
    b, lanes = KernelBuilder(board), board.vector_lanes
    (batch, length, heads, depth), (_, key_count, _, width) = op.queries.shape, op.values.shape
    pitch, block_rows = round_up(key_count, lanes), GROUPS * ROWS
    scores, gains = b.scratch(block_rows * pitch), b.scratch(block_rows)
    blocks = ceil_div(length, block_rows)

    @contextlib.contextmanager
    def tiles(first_column: int, vectors: int, count: int) -> Iterator[tuple[RegisterTile, Expr, Expr]]:
        with b.loop(count) as block, b.loop(groups) as group, b.subroutine():
            yield RegisterTile(b, ROWS, vectors), group * ROWS, b.let(first_column + block * vectors * lanes)

    def query_of(row: Expr) -> Expr:
        """Rows past the end repeat the last one."""
        return tirx.min(first + row, length - 1)

    with b.work() as item:
        n, head, number = (b.let(i) for i in unravel(item, [batch, heads, blocks]))
        first = b.let(number * block_rows)
        groups = b.let(ceil_div(tirx.min(length - first, block_rows), ROWS))
        for run in _blocks(board, key_count):
            with tiles(*run) as (tile, top, column):
                starts = [b.let(op.queries.offset_of([n, query_of(top + row), head, 0])) for row in range(ROWS)]
                origin, step = op.keys.offset_of([n, column, head, 0]), op.keys.layout.strides[3]
                tile.multiply(b.memory(op.queries), starts, b.memory(op.keys), origin, depth, None, 0, step)
                for row, at in itertools.product(range(ROWS), range(0, tile.width, lanes)):
                    with b.vector(lanes) as lane:
                        value = tile.total(row, at + lane) * (op.scale / math.log(2))
                        b.store(scores, (top + row) * pitch + column + at + lane, value)
        _exponentiate(b, scores, gains, groups, key_count)
        for run in _blocks(board, width):
            with tiles(*run) as (tile, top, column):
                starts = [b.let((top + row) * pitch) for row in range(ROWS)]
                origin, step = op.values.offset_of([n, 0, head, column]), op.values.layout.strides[1]
                tile.multiply(scores, starts, b.memory(op.values), origin, key_count, None, 0, step)
                for row in range(ROWS):
                    start, gain = (
                        b.let(op.output.offset_of([n, query_of(top + row), head, column])),
                        b.load(gains, top + row),
                    )
                    _store_row(b, tile, row, b.let(gain), b.memory(op.output), start, width - column, width % lanes)
    return b.finish(f"{op.name} {key_count}x{depth}", batch * heads * blocks, op.multiplies)


def _store_row(
    b: KernelBuilder, tile: RegisterTile, row: int, gain: Expr, target: Buffer, start: Expr, room: Expr, tail: int
) -> None:
    """If there is no room for all of its last vector, `tail` columns of that are stored."""
    last = tile.width - b.lanes
    parts: list[tuple[int, int, Expr]] = [(at, b.lanes, True) for at in range(0, last, b.lanes)]
    parts += [(last, b.lanes, room >= tile.width), (last, tail, room < tile.width)] if tail else [(last, b.lanes, True)]
    for at, size, condition in parts:
        with b.when(condition), b.vector(size) as lane:
            b.store(target, start + at + lane, tile.total(row, at + lane) * gain)


def _exponentiate(b: KernelBuilder, scores: Buffer, gains: Buffer, groups: Expr, count: int) -> None:
    """Replaces each row by 2 ** (row - its maximum), and gives it the gain that brings its sum to 1. A group's rows go
    together, so that none waits for its own maximum or sum."""
    lanes, pitch = b.lanes, round_up(count, b.lanes)
    lowest, kept = (
        tirx.Broadcast(float32(-math.inf), lanes),
        [i if i < count - pitch + lanes else lanes for i in range(lanes)],
    )
    with b.loop(groups) as group:
        starts, held = [b.let((group * ROWS + row) * pitch) for row in range(ROWS)], b.local(ROWS * lanes)
        for row, start in enumerate(starts):
            last = b.let(tirx.Shuffle([b.load(scores, start + pitch - lanes, lanes), lowest], kept))
            b.store(scores, start + pitch - lanes, last)
            b.store(held, row * lanes, last)
        with b.loop(pitch // lanes - 1) as vector:
            for row, start in enumerate(starts):
                values = b.load(scores, start + vector * lanes, lanes)
                b.store(held, row * lanes, tirx.Max(b.load(held, row * lanes, lanes), values))
        peaks = [b.reduce_lanes(b.load(held, row * lanes, lanes), tirx.Max) for row in range(ROWS)]
        for row in range(ROWS):
            b.store(held, row * lanes, tirx.Broadcast(float32(0), lanes))
        with b.loop(pitch // lanes) as vector:
            for row, start in enumerate(starts):
                with b.vector(lanes) as lane:
                    at = start + vector * lanes + lane
                    b.store(scores, at, exp2_to_zero(b.load(scores, at) - peaks[row]))
                    b.store(held, row * lanes + lane, b.load(held, row * lanes + lane) + b.load(scores, at))
        for row in range(ROWS):
            b.store(gains, group * ROWS + row, 1.0 / b.reduce_lanes(b.load(held, row * lanes, lanes)))
