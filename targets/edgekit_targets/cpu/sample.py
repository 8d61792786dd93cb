"""Linear sampling of a channel-last grid, and weighted sums of such samples, as in deformable attention.

A batch first locates all its corners, many samples to a vector, and then sums whole vectors of channels.
"""

import itertools
import math
from collections.abc import Mapping

from tvm import tirx

from ..board import Board
from ..expr import Expr, Var, cast, ceil_div, float32, index, new_var, substitute
from ..kernel import Call, KernelBuilder, unravel
from ..operators import MAX_SUMMED_SAMPLES, Sample
from ..tensor import ranges_of
from .conv import LINE_FLOATS, int32
from .generic import Loop, item_count, vector_loop, with_tail

BATCH_SLOTS, ITEM_SLOTS = 256, 32  # items are smaller, so that threads can share a short tile of rows
BLOCK_VECTORS = 8
UNROLLED_LOADS = 64
PREFETCH_LINES = 96  # how far ahead; rows longer than this are left to the hardware


def neighbours(b: KernelBuilder, x: Expr, size: int, zeros_outside: bool) -> list[tuple[Expr, Expr]]:
    """The cells below and above a position, always in the grid, with their shares. NaN gets a NaN share."""
    low, high = (-1.0, float(size)) if zeros_outside else (0.0, size - 1.0)
    x = b.let(tirx.Select(x < low, float32(low), tirx.Select(x > high, float32(high), x)))
    below = b.let(cast("int32", tirx.Select(x >= 0, x, float32(low))))  # rounds down, as nothing is between -1 and 0
    upper_share = b.let(x - cast("float32", below))
    sides = []
    for cell, share in ((below, 1.0 - upper_share), (below + 1, upper_share)):
        inside = tirx.all(cell >= 0, cell < size)
        share = share * tirx.Select(inside, float32(1), float32(0)) if zeros_outside else share
        sides.append((b.let(tirx.max(tirx.min(cell, size - 1), 0)), b.let(share)))
    return sides


class SampleSchedule:
    """A unit is one output position. A group is the units whose samples are located together."""

    def __init__(self, op: Sample, board: Board) -> None:
        self.op, self.b = op, KernelBuilder(board)
        self.channel, self.channels = op.axes[op.channel_axis], op.output.extents[op.channel_axis]
        self.samples = math.prod(op.over.values())
        order = sorted(range(len(op.axes)), key=lambda axis: -op.output.layout.strides[axis])
        loops = [Loop(op.axes[axis], op.output.shape[axis]) for axis in order if axis != op.channel_axis]
        self.fixed = {loop.axis: index(0) for loop in loops if isinstance(loop.extent, int) and loop.extent == 1}
        self.outer = [loop for loop in loops if loop.axis not in self.fixed] or [Loop(new_var(), 1)]
        self.inner: list[Loop] = []
        while len(self.outer) > 1 and isinstance(self.outer[-1].extent, int):
            if self.units * self.outer[-1].extent * self.samples > MAX_SUMMED_SAMPLES:
                break
            self.inner.insert(0, self.outer.pop())
        if self.units * self.samples < 4:
            self.outer[-1] = vector_loop(self.outer[-1].axis, self.outer[-1].extent, board.vector_lanes)
        self.slots = self.units * self.samples
        self.groups = ceil_div(BATCH_SLOTS, self.slots)
        self.sizes, self.strides = op.table.extents[:1:-1], op.table.layout.strides[:1:-1]  # x first, as in positions
        self.corners = list(itertools.product(*((0, 1) if n > 1 or op.zeros_outside else (0,) for n in self.sizes)))
        lines = ceil_div(self.channels, LINE_FLOATS)
        is_far = 4 * op.table.size > board.l2_kib * 4096 and lines <= PREFETCH_LINES
        self.ahead = self.samples * ceil_div(PREFETCH_LINES, lines * len(self.corners) * self.samples) * is_far
        self.pitch = self.groups * self.slots
        self.offsets = self.b.scratch(len(self.corners) * self.pitch + self.ahead, "int32")
        self.weights = self.b.scratch(len(self.corners) * self.pitch)

    @property
    def units(self) -> int:
        return self.outer[-1].step * math.prod(int(loop.extent) for loop in self.inner)

    def build(self) -> Call:
        b, total, item_groups = self.b, item_count(self.outer), ceil_div(ITEM_SLOTS, self.slots)
        begin, end = b.let(b.integer("begin") * item_groups), b.let(tirx.min(b.integer("end") * item_groups, total))
        with b.loop(tirx.truncdiv(end - begin + (self.groups - 1), self.groups)) as batch:
            first = b.let(begin + batch * self.groups)
            count = b.let(tirx.min(end - first, self.groups))
            with b.loop(count) as group:
                self.locate(self.group_at(first + group), group * self.slots)
            with b.loop(count) as group:
                start = self.group_at(first + group)
                with b.loop(self.units) as unit:
                    at = {axis: b.let(value) for axis, value in self.unit_at(start, unit).items()}
                    self.sum_unit(at, b.let(group * self.slots + unit * self.samples))
        return b.finish(f"{self.op.name} {self.channels}x{self.samples}", ceil_div(total, item_groups))

    def group_at(self, group: Expr) -> dict[Var, Expr]:
        trips = unravel(group, [loop.trips for loop in self.outer])
        return {loop.axis: self.b.let(trip * loop.step) for loop, trip in zip(self.outer, trips, strict=True)}

    def unit_at(self, start: Mapping[Var, Expr], unit: Expr) -> dict[Var, Expr]:
        """Units past the end repeat the last one."""
        last = self.outer[-1]
        step, *within = unravel(index(unit), [last.step, *(loop.extent for loop in self.inner)])
        at = {**self.fixed, **start, **{loop.axis: i for loop, i in zip(self.inner, within, strict=True)}}
        return at | {last.axis: tirx.min(at[last.axis] + step, last.extent - 1)} if last.step > 1 else at

    def locate(self, start: Mapping[Var, Expr], first_slot: Expr) -> None:
        """Fills in the offset and the weight of each corner of a group's samples."""
        b, op = self.b, self.op
        with b.vector(self.slots) as lane:
            unit, *over = unravel(lane, [self.units, *op.over.values()])
            at = self.unit_at(start, unit) | dict(zip(op.over, over, strict=True))
            ranges = ranges_of([lane], [self.slots]) if self.slots > 1 else ranges_of([], [])
            batch, weight, *position = (
                b.value(b.physical(substitute(expr, at), ranges), {}) for expr in (op.batch, op.weight, *op.position)
            )
            origin, weight = b.let(int32(batch * op.table.layout.strides[0])), b.let(weight)
            sides = [
                neighbours(b, b.let(x), size, op.zeros_outside) for x, size in zip(position, self.sizes, strict=True)
            ]
            for i, corner in enumerate(self.corners):
                cells, shares = zip(*(side[upper] for side, upper in zip(sides, corner, strict=True)), strict=True)
                slot = i * self.pitch + first_slot + lane
                b.store(self.offsets, slot, sum(map(math.prod, zip(cells, self.strides, strict=True)), origin))
                b.store(self.weights, slot, math.prod(shares, start=weight))

    def sum_unit(self, at: Mapping[Var, Expr], first_slot: Expr) -> None:
        b, op, table = self.b, self.op, self.b.memory(self.op.table)
        ranges = ranges_of(op.axes, op.output.shape)
        epilogue, output = b.physical(op.epilogue, ranges), b.physical(op.output[op.axes], ranges)

        def sum_block(start: Expr, width: int) -> None:
            # Two sums, so that a narrow one does not wait for itself.
            sums = [b.local(width) for _ in range(2 if width <= 2 * b.lanes else 1)]
            for chain in sums:
                with b.vector(width) as lane:
                    b.store(chain, lane, float32(0))
            unrolled = self.samples * len(self.corners) * ceil_div(width, b.lanes) <= UNROLLED_LOADS
            with b.loop(1 if unrolled else self.samples) as looped:
                for sample, corner in itertools.product(
                    range(self.samples if unrolled else 1), range(len(self.corners))
                ):
                    slot, chain = corner * self.pitch + first_slot + looped + sample, sums[corner % len(sums)]
                    for line in range(0, width * bool(self.ahead), LINE_FLOATS):
                        b.prefetch(table, index(b.load(self.offsets, slot + self.ahead)) + start + line)
                    row, weight = b.let(index(b.load(self.offsets, slot)) + start), b.let(b.load(self.weights, slot))
                    with b.vector(width) as lane:
                        b.store(chain, lane, weight * b.load(table, row + lane) + b.load(chain, lane))
            with b.vector(width) as lane:
                here, total = {**at, self.channel: start + lane}, [b.load(chain, lane) for chain in sums]
                b.assign(output, here, b.value(epilogue, {**here, op.result: sum(total[1:], total[0])}))

        blocks = vector_loop(self.channel, self.channels, BLOCK_VECTORS * b.lanes)
        with b.loop(blocks.trips) as block:
            with_tail(b, blocks, block * blocks.step, sum_block)


def sample_kernel(op: Sample, board: Board) -> Call:
    return SampleSchedule(op, board).build()
