"""GRU, LSTM and RNN. Rows do not meet, so a work item takes a few of them through the whole sequence."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from ..board import Board
from ..expr import Dim, Expr, Ranges, as_dim, ceil_div, float32, new_var
from ..functions import expand_functions
from ..kernel import Buffer, Call, KernelBuilder
from ..operators import Gates, Recurrence
from ..tensor import capacity
from .register_tile import RegisterTile, panels, register_tiles, step_cycles

MOST_ROWS, MOST_VECTORS = 8, 12
GATES_TOGETHER = 4  # vectors. The activations of one are a long chain, which would leave the core waiting

Place = tuple[Buffer, Expr]


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int  # of each gate


def _choose_tile(board: Board, op: Recurrence, rows: int) -> Tile:
    """The fastest for that many rows."""
    units, gates = op.cell[0].weights.shape[0], max(part.weights.shape[1] for part in op.cell)

    def cycles(tile: Tile) -> float:
        tiles = ceil_div(rows, tile.rows) * ceil_div(units, tile.vectors * board.vector_lanes)
        return float(tiles * step_cycles(board, tile.rows, tile.vectors * gates, op.cell[0].weights.nbytes))

    fitting = register_tiles(board, min(rows, MOST_ROWS), MOST_VECTORS)
    return min((Tile(height, width // gates) for height, width in fitting if width % gates == 0), key=cycles)


def _part(size: int, most: int) -> int:
    """A power of two, because LLVM takes an odd vector apart element by element."""
    return min(1 << (size - 1).bit_length(), most)


class RecurrenceSchedule:
    def __init__(self, op: Recurrence, board: Board) -> None:
        self.op, self.b = op, KernelBuilder(board)
        self.units, self.padded = op.cell[0].weights.shape[0], op.output.extents[2]
        self.states, self.inputs = self.b.memory(op.output), self.b.memory(op.inputs)
        self.constants = self.b.constant(op.constants)
        self.sums = self.b.scratch(board.vector_registers * board.vector_lanes)

    def build(self) -> Call:
        """The rows that are left over get a smaller tile. Every tile sums in the same order."""
        op, b, (rows, steps, _) = self.op, self.b, self.op.inputs.shape
        tile = _choose_tile(b.board, op, rows if isinstance(rows, int) else min(capacity(rows), 3 * MOST_ROWS))
        first, end = b.let(b.integer("begin") * tile.rows), b.let(tirx.min(b.integer("end") * tile.rows, rows))
        self.start(first, end)
        fewer = {rows % tile.rows} if isinstance(rows, int) else {1, tile.rows // 2}
        for most in sorted(n for n in fewer if 0 < n < tile.rows):
            left = b.let(tirx.truncmod(end - first, tile.rows))
            with b.when(tirx.all(left > 0, left <= most)):
                self.run(_choose_tile(b.board, op, most), b.let(end - left), end)
            end = b.let(tirx.Select(left <= most, end - left, end))
        with b.when(first < end):
            self.run(tile, first, end)
        multiplies = as_dim(rows * steps), sum(part.weights.size for part in op.cell)
        return b.finish(f"{op.name} {self.units}", ceil_div(rows, tile.rows), multiplies)

    def place(self, state: int, row: Expr, boundary: Dim) -> Expr:
        """Only the hidden state has a place at each boundary between steps."""
        slot = state - 1 if state else len(self.op.initial) - 1 + boundary
        return self.op.output.offset_of([row, slot, 0])

    def start(self, first: Expr, end: Expr) -> None:
        op, b, at = self.op, self.b, (new_var(), new_var())
        for state, initial in enumerate(op.initial):
            load = b.physical(initial[at], Ranges(dict(zip(at, initial.extents, strict=True))))
            with b.loop(end - first, first) as row, b.loop(self.padded) as unit:
                value = tirx.if_then_else(unit < self.units, b.value(load, {at[0]: row, at[1]: unit}), float32(0))
                b.store(self.states, self.place(state, row, op.inputs.shape[1] if op.reverse else 0) + unit, value)

    def run(self, tile: Tile, first: Expr, end: Expr) -> None:
        op, b, steps = self.op, self.b, self.op.inputs.shape[1]
        with b.loop(steps) as turn:
            step = b.let(steps - 1 - turn if op.reverse else turn)
            for gates in op.cell:
                packed = panels(gates.weights, tile.vectors * b.lanes).transpose(2, 0, 1, 3)
                weights, blocks = b.constant(packed), len(packed)
                with b.loop(blocks) as number:
                    # There and back again, so that each step starts on the weights that are still in cache.
                    block = b.let(tirx.Select(tirx.truncmod(turn, 2) == 0, number, blocks - 1 - number))
                    with b.loop(tirx.truncdiv(end - first + (tile.rows - 1), tile.rows)) as group:
                        top = b.let(first + group * tile.rows)
                        self.multiply(gates, tile, weights, b.let(block * packed[0].size), top, end, step)
                        self.update(gates, tile, block, top, end, step)

    def multiply(self, gates: Gates, tile: Tile, weights: Expr, panel: Expr, top: Expr, end: Expr, step: Expr) -> None:
        """Rows past the end repeat the last one."""
        b, before = self.b, step + int(self.op.reverse)
        with b.subroutine():
            starts = [b.let(self.place(gates.source, tirx.min(top + row, end - 1), before)) for row in range(tile.rows)]
            sums = RegisterTile(b, tile.rows, tile.vectors * gates.weights.shape[1])
            sums.multiply(self.states, starts, weights, panel, self.units, None, 0)
            for row, vector in np.ndindex(tile.rows, sums.vectors):
                at = row * sums.width + vector * b.lanes
                b.store(self.sums, at, b.load(sums.sums, at, b.lanes))

    def update(self, gates: Gates, tile: Tile, block: Expr, top: Expr, end: Expr, step: Expr) -> None:
        """A few rows or vectors at a time. Those past the end repeat the last one."""
        b, rows = self.b, self.b.let(tirx.min(end - top, tile.rows))
        vectors = b.let(tirx.min(ceil_div(self.units, b.lanes) - block * tile.vectors, tile.vectors))
        high = _part(tile.rows, GATES_TOGETHER)
        wide = _part(tile.vectors, GATES_TOGETHER // high)
        with b.loop(ceil_div(rows, high)) as down, b.loop(ceil_div(vectors, wide)) as along:
            reads, writes = [], []
            for i, j in np.ndindex(high, wide):
                row, vector = b.let(tirx.min(down * high + i, rows - 1)), b.let(tirx.min(along * wide + j, vectors - 1))
                count, unit = gates.weights.shape[1], b.let((block * tile.vectors + vector) * b.lanes)
                sums = [((row * count + gate) * tile.vectors + vector) * b.lanes for gate in range(count)]
                reads.append([[(self.sums, at) for at in sums], *self.operands(top + row, step, unit)])
                after = step + int(not self.op.reverse)
                writes.append([self.place(state, top + row, after) + unit for state in range(len(self.op.initial))])
            self.apply(gates, reads, writes)

    def operands(self, row: Expr, step: Expr, unit: Expr) -> list[list[Place]]:
        """The inputs, the states and the constants. The next step's inputs are fetched meanwhile."""
        op, before = self.op, step + int(self.op.reverse)
        inputs = [op.inputs.offset_of([row, step, at + unit]) for at in range(0, op.inputs.shape[2], self.padded)]
        for at in inputs:
            self.b.prefetch(self.inputs, at + op.inputs.layout.strides[1] * (-1 if op.reverse else 1))
        return [
            [(self.inputs, at) for at in inputs],
            [(self.states, self.place(state, row, before) + unit) for state in range(len(op.initial))],
            [(self.constants, at + unit) for at in range(0, op.constants.size, self.padded)],
        ]

    def apply(self, gates: Gates, reads: list[list[list[Place]]], writes: list[list[Expr]]) -> None:
        """Joins the vectors into long ones, whose parts LLVM interleaves."""
        b, width = self.b, len(reads) * self.b.lanes

        def joined(places: Sequence[Place]) -> Buffer:
            whole = b.local(width)
            for part, place in enumerate(places):
                b.store(whole, part * b.lanes, b.load(*place, b.lanes))
            return whole

        operands = [list(map(joined, zip(*kind, strict=True))) for kind in zip(*reads, strict=True)]
        results = [b.local(width) for _ in self.op.initial]
        with b.vector(width) as lane:
            values = gates.update(*([b.load(whole, lane) for whole in kind] for kind in operands))
            for state, value in values.items():
                b.store(results[state], lane, expand_functions(value))
        for (part, places), state in itertools.product(enumerate(writes), values):
            b.store(self.states, places[state], b.load(results[state], part * b.lanes, b.lanes))


def recurrence_kernel(op: Recurrence, board: Board) -> Call:
    return RecurrenceSchedule(op, board).build()
