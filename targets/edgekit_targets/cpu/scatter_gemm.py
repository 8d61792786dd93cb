"""A GEMM whose rows update the rows of a scatter's output, such as a point encoder with its maximum over each pillar.

Two updates may meet, so a work item is a share of the target rows. It looks at all rows, and multiplies its own.
"""

import math

from tvm import tirx

from ..board import Board
from ..expr import Expr, as_dim, cast, ceil_div, index, round_up, substitute
from ..kernel import CACHE_LINE_BYTES, Call, KernelBuilder, unravel
from ..operators import COMBINERS, Conv
from ..tensor import Tensor, ranges_of
from .arithmetic import arithmetic_of
from .conv import filled_vectors
from .matrices import Matrices, pack_weights

BATCHES_A_LIST = 16
GROUPS_AHEAD = 4
NEIGHBOUR_BITS = 4  # so many neighbouring targets have one owner, which keeps runs of rows together
HASH_FACTOR, HASH_BITS = 40503, 16  # the golden ratio, which spreads any run of targets evenly


class ScatterSchedule:
    def __init__(self, conv: Conv, board: Board) -> None:
        assert conv.tiling and conv.scatter
        self.conv, self.scatter, self.tiling, self.b = conv, conv.scatter, conv.tiling, KernelBuilder(board)
        self.width, self.channels = conv.tiling.vectors * board.vector_lanes, conv.weights.shape[3]
        self.weights = Matrices(self.b, pack_weights(conv.weights, self.width, arithmetic_of(conv.precision, board)))
        self.sides = [window.positions for window in conv.windows]
        self.row_count, self.list_rows = as_dim(math.prod(self.sides)), BATCHES_A_LIST * conv.tiling.batch
        room = self.list_rows + (1 + GROUPS_AHEAD) * conv.tiling.rows
        self.numbers, self.targets = self.b.scratch(room, "int32"), self.b.scratch(room, "int32")
        self.ranges = ranges_of(conv.axes, conv.with_channel(self.sides, round_up(self.channels, board.vector_lanes)))

    def at(self, number: Expr, channel: Expr, expr: Expr) -> Expr:
        here = self.conv.with_channel(unravel(number, self.sides), channel)
        return self.b.value(self.b.physical(expr, self.ranges), dict(zip(self.conv.axes, here, strict=True)))

    def number(self, slot: Expr) -> Expr:
        return self.b.let(index(self.b.load(self.numbers, slot)))

    def source_start(self, source: Tensor, slot: Expr) -> Expr:
        return self.b.let(self.at(self.number(slot), index(0), source[self.conv.axes]).indices[0])

    def build(self) -> Call:
        b, rows = self.b, self.tiling.rows
        with b.loop(ceil_div(self.row_count, self.list_rows)) as part:
            count = self.list_own_rows(b.let(part * self.list_rows))
            groups = b.let(tirx.truncdiv(count + rows - 1, rows))
            with b.loop(ceil_div(self.channels, self.width)) as block, b.subroutine(), b.loop(groups) as group:
                self.update(block, group, groups, count)
        name = f"{self.conv.name} scatter {self.conv.weights.shape[2]}>{self.channels}{self.conv.precision_suffix}"
        return b.finish(name, self.tiling.splits, (self.row_count, self.conv.weights.size))

    def list_own_rows(self, first: Expr) -> Expr:
        """Lists each one's number and where its target lies, and returns how many there are."""
        b, kept = self.b, self.b.local(1, "int64")
        low, high = (b.let(tirx.truncdiv(b.integer(end) << HASH_BITS, self.tiling.splits)) for end in ("begin", "end"))
        b.store(kept, 0, index(0))
        with b.loop(tirx.min(self.row_count - first, self.list_rows), first) as number:
            neighbourhood = index(self.at(number, index(0), self.scatter.index[0])) >> NEIGHBOUR_BITS
            hashed = (neighbourhood * HASH_FACTOR) & (2**HASH_BITS - 1)
            b.store(self.numbers, b.load(kept, 0), cast("int32", number))
            b.store(kept, 0, b.load(kept, 0) + index(cast("uint64", hashed - low) < cast("uint64", high - low)))
        count = b.let(b.load(kept, 0))
        with b.loop(count) as slot:
            target = self.at(self.number(slot), index(0), self.scatter.output[self.scatter.index])
            b.store(self.targets, slot, cast("int32", target.indices[0]))
            for source in self.conv.sources:  # the processor cannot foresee which rows are skipped
                b.prefetch(b.memory(source), self.source_start(source, slot))
        return count

    def update(self, block: Expr, group: Expr, groups: Expr, count: Expr) -> None:
        b, conv, rows, output = self.b, self.conv, self.tiling.rows, self.b.memory(self.scatter.output)
        # Neighbouring rows often update one cell and would wait for each other. An extreme takes any order and repeats.
        extreme = self.scatter.kind in ("max", "min")
        places = [group + row * groups if extreme else group * rows + row for row in range(rows)]
        slots = [b.let(tirx.min(place, count - 1)) for place in places]
        for slot in slots:
            later = b.let(index(b.load(self.targets, slot + GROUPS_AHEAD * (1 if extreme else rows))))
            for line in range(0, self.width, CACHE_LINE_BYTES // 4):
                b.prefetch(output, later + block * self.width + line)
        tile, panel = self.weights.tile(rows, block), block * self.weights.panel_size
        for source in conv.sources:
            depth = source.extents[conv.channel_axis]
            starts = [self.source_start(source, slot) for slot in slots]
            tile.multiply(b.memory(source), starts, self.weights.buffer, panel, depth, None, 0)
            panel += depth * self.width
        filled = filled_vectors(self.channels, self.tiling.vectors, b.lanes, block)
        for row, (place, slot) in enumerate(zip(places, slots, strict=True)):
            with b.when(extreme or place < count):
                number, start = self.number(slot), b.let(index(b.load(self.targets, slot)))
                for vector in range(self.tiling.vectors):
                    with b.when(isinstance(filled, int) or vector < filled), b.vector(b.lanes) as lane:
                        channel = block * self.width + vector * b.lanes + lane
                        result = tile.total(row, vector * b.lanes + lane)
                        value = substitute(self.at(number, channel, conv.epilogue), {conv.result: result})
                        b.store(
                            output,
                            start + channel,
                            COMBINERS[self.scatter.kind](b.load(output, start + channel), value),
                        )


def scatter_gemm_kernel(conv: Conv, board: Board) -> Call:
    return ScatterSchedule(conv, board).build()
