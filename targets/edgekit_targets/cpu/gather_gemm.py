"""The gather-GEMM of a sparse convolution. It multiplies only the neighbours that exist.

A tile of output rows keeps its sums in scratch. Tap by tap, the tile's pairs go through the register tile, so each
panel of weights is read once a tile, and a row sums its taps in one order whatever its tile.
"""

from tvm import tirx

from ..board import Board
from ..expr import Expr, as_dim, ceil_div, index, round_up
from ..kernel import Call, KernelBuilder, unravel
from ..operators import PAIR_TILE, SparseConv, Tiling
from ..tensor import ranges_of
from .conv import LINE_FLOATS
from .register_tile import RegisterTile, panels, register_tiles, step_cycles
from .tiling import MAX_POINTER_ROWS

GROUPS_AHEAD, PREFETCHED_FLOATS = 2, 32  # the processor fetches the rest of a longer row by itself
PAIR_CYCLES = 1.5  # to unpack one, apart from adding its sums to the tile's


def choose_pair_tiling(depth: int, channels: int, board: Board) -> Tiling:
    def cycles(tile: tuple[int, int]) -> float:
        rows, vectors = tile
        step = step_cycles(board, rows, vectors, 4 * depth * vectors * board.vector_lanes)
        return ceil_div(channels, vectors * board.vector_lanes) * (depth * step / rows + PAIR_CYCLES)

    return Tiling((1,), *min(register_tiles(board, MAX_POINTER_ROWS), key=cycles), batch=PAIR_TILE, splits=1)


def gather_gemm_kernel(conv: SparseConv, board: Board) -> Call:
    assert conv.tiling
    b, (source,), (_, taps, depth, channels) = KernelBuilder(board), conv.sources, conv.weights.shape
    rows, vectors, width = conv.tiling.rows, conv.tiling.vectors, conv.tiling.vectors * b.lanes
    packed = panels(conv.weights[0].astype("float32"), width).transpose(2, 0, 1, 3)
    weights, inputs, pairs, starts = b.constant(packed), b.memory(source), b.memory(conv.pairs), b.memory(conv.starts)
    sums = b.scratch((PAIR_TILE + 1) * width)  # the last row takes what a short group has to spare
    count, ranges = conv.output.shape[0], ranges_of(conv.axes, [conv.output.shape[0], round_up(channels, b.lanes)])
    epilogue, target = b.physical(conv.epilogue, ranges), b.physical(conv.output[conv.axes], ranges)

    def start_of(pair: Expr) -> Expr:
        return b.let(source.offset_of([tirx.truncdiv(pair, PAIR_TILE), 0]))

    def pair_at(place: Expr) -> Expr:
        return b.let(index(b.load(pairs, place).astype("uint32")))

    def multiply(first: Expr, end: Expr | None, panel: Expr) -> None:
        """One register tile of pairs. With `end`, those from there on are spare."""
        places = [first + row if end is None else tirx.min(first + row, end - 1) for row in range(rows)]
        for row in range(rows if end is None else 0):  # past the last pair this reads the buffer's slack
            start = start_of(pair_at(first + GROUPS_AHEAD * rows + row))
            for line in range(0, min(depth, PREFETCHED_FLOATS), LINE_FLOATS):
                b.prefetch(inputs, start + line)
        tile = RegisterTile(b, rows, vectors)
        tile.multiply(inputs, [start_of(pair_at(place)) for place in places], weights, panel, depth, None, 0)
        for row, place in enumerate(places):
            slot = tirx.truncmod(pair_at(place), PAIR_TILE)
            at = b.let((slot if end is None else tirx.Select(first + row < end, slot, index(PAIR_TILE))) * width)
            for channel in range(0, width, b.lanes):
                part = b.load(tile.sums, row * width + channel, b.lanes)
                b.store(sums, at + channel, b.load(sums, at + channel, b.lanes) + part)

    with b.work() as item:
        tile, block = (b.let(i) for i in unravel(item, [ceil_div(count, PAIR_TILE), len(packed)]))
        with b.loop((PAIR_TILE + 1) * vectors) as vector:
            b.store(sums, vector * b.lanes, tirx.Broadcast(tirx.const(0, "float32"), b.lanes))
        with b.loop(taps) as tap:
            first, end = (b.let(index(b.load(starts, tile * taps + tap + i))) for i in (0, 1))
            panel, groups = b.let((block * taps + tap) * depth * width), b.let(tirx.truncdiv(end - first, rows))
            with b.subroutine(), b.loop(groups) as group:
                multiply(b.let(first + group * rows), None, panel)
            with b.when(first + groups * rows < end), b.subroutine():
                multiply(b.let(first + groups * rows), end, panel)
        filled = ceil_div(channels, b.lanes)
        used = vectors if filled % vectors == 0 else tirx.min(filled - block * vectors, vectors)
        height = tirx.min(count - tile * PAIR_TILE, PAIR_TILE)
        with b.loop(height) as row, b.loop(used) as vector, b.vector(b.lanes) as lane:
            channel = vector * b.lanes + lane
            here = dict(zip(conv.axes, (tile * PAIR_TILE + row, block * width + channel), strict=True))
            b.assign(target, here, b.value(epilogue, {**here, conv.result: b.load(sums, row * width + channel)}))
    items = as_dim(ceil_div(count, PAIR_TILE) * len(packed))
    return b.finish(f"{conv.name} {taps}x{depth}>{channels}", items, (conv.pair_count.var, depth * channels))
