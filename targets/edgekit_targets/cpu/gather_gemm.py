"""The gather-GEMM of a sparse convolution. It multiplies only the neighbours that exist.

A tile of output rows keeps its sums in scratch. Tap by tap, the tile's pairs go through the register tile, so each
panel of weights is read once a tile, and a row sums its taps in one order whatever its tile.
"""

from tvm import tirx

from ..board import Board
from ..expr import Expr, as_dim, ceil_div, index, round_up
from ..kernel import CACHE_LINE_BYTES, Call, KernelBuilder, Pointer, unravel
from ..operators import PAIR_TILE, Out, SparseConv, Tiling
from ..tensor import Tensor, ranges_of
from .arithmetic import arithmetic_of, multiplies_with
from .conv import filled_vectors
from .matrices import Matrices, Packed, pack_weights
from .narrow_rows import Peak, close_row, gain_of, row_pitch, write_narrow
from .pairing import may_pair
from .register_tile import register_tiles, step_cycles
from .tiling import MAX_POINTER_ROWS, PAIRED_SCALE_CYCLES

GROUPS_AHEAD, PREFETCHED_BYTES = 2, 128  # the processor fetches the rest of a longer row by itself
NARROWED_ROWS = 64  # in a work item
MIN_PAIRED_DEPTH = 96  # shorter rows wait to be gathered
PAIR_CYCLES = 1.5  # to unpack one, apart from adding its sums to the tile's


def choose_pair_tiling(conv: SparseConv, board: Board) -> Tiling:
    depth, channels = conv.weights.shape[2:]

    def cycles(tiling: Tiling) -> float:
        arithmetic, rows, vectors = arithmetic_of(conv.precision, board, tiling.paired), tiling.rows, tiling.vectors
        panel_bytes = arithmetic.weight_bytes * depth * vectors * board.vector_lanes
        step = step_cycles(board, rows, vectors, panel_bytes, arithmetic=arithmetic)
        ending = PAIR_CYCLES + tiling.paired * vectors * PAIRED_SCALE_CYCLES
        return ceil_div(channels, vectors * board.vector_lanes) * (arithmetic.words(depth) * step / rows + ending)

    options = [
        Tiling((1,), *tile, PAIR_TILE, 1, paired)
        for paired in {False, depth >= MIN_PAIRED_DEPTH and may_pair(board, conv.precision, conv.weights)}
        for tile in register_tiles(board, MAX_POINTER_ROWS, arithmetic=arithmetic_of(conv.precision, board, paired))
    ]
    return min(options, key=cycles)


def gather_gemm_kernels(conv: SparseConv, board: Board) -> list[Call]:
    """Many outputs read each row of the source, so a product that scales its rows first scales them all."""
    assert conv.tiling
    arithmetic = arithmetic_of(conv.precision, board, conv.is_paired)
    packed = pack_weights(conv.weights, conv.tiling.vectors * board.vector_lanes, arithmetic)
    counting = [Pointer.to(conv.starts), conv.output.shape[0], conv.weights.shape[1], Out(conv.pair_count)]
    count_pairs = Call("count pairs", "edgekit_count_pairs", counting, 1)
    if not conv.scales_rows:
        return [count_pairs, _gather_gemm(conv, board, packed, conv.sources[0], None)]
    b, (source,) = KernelBuilder(board), conv.sources
    count, depth = source.shape
    rows = Tensor("rows", (count, row_pitch(depth, arithmetic)), f"int{8 * arithmetic.input_bytes}")
    peaks, target = Tensor("peaks", (count,)), b.memory(rows, arithmetic.input_type)
    with b.work() as item:
        first = b.let(item * NARROWED_ROWS)
        with b.loop(tirx.min(count - first, NARROWED_ROWS), first) as row:
            piece = packed.piece(b, b.memory(source), b.let(source.offset_of([row, 0])), depth)
            peak = Peak(b, piece).value()
            b.store(b.memory(peaks), row, peak)
            write_narrow(b, arithmetic, piece, gain_of(b, arithmetic, peak), target, rows.offset_of([row, 0]))
            close_row(b, arithmetic, target, rows.offset_of([row, 0]), depth)
    narrow = b.finish("narrow", as_dim(ceil_div(count, NARROWED_ROWS)))
    return [count_pairs, narrow, _gather_gemm(conv, board, packed, rows, peaks)]


def _gather_gemm(conv: SparseConv, board: Board, packed: Packed, source: Tensor, peaks: Tensor | None) -> Call:
    assert conv.tiling
    b, (_, taps, depth, channels) = KernelBuilder(board), conv.weights.shape
    rows, vectors, width = conv.tiling.rows, conv.tiling.vectors, conv.tiling.vectors * b.lanes
    weights, blocks = Matrices(b, packed), ceil_div(channels, width)
    inputs, pairs, starts = b.memory(source, weights.arithmetic.input_type), b.memory(conv.pairs), b.memory(conv.starts)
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
            for line in range(0, min(depth, PREFETCHED_BYTES // source.itemsize), CACHE_LINE_BYTES // source.itemsize):
                b.prefetch(inputs, start + line)
        tile, sources = weights.tile(rows, panel), [start_of(pair_at(place)) for place in places]
        tile.multiply(inputs, sources, weights.buffer, panel * weights.panel_size, weights.words, None, 0)
        for row, place in enumerate(places):
            pair = pair_at(place)
            slot = tirx.truncmod(pair, PAIR_TILE)
            at = b.let((slot if end is None else tirx.Select(first + row < end, slot, index(PAIR_TILE))) * width)
            peak = b.let(b.load(b.memory(peaks), tirx.truncdiv(pair, PAIR_TILE))) if peaks else None
            for channel, part in weights.results(tile, row, panel, peak):
                b.store(sums, at + channel, part + b.load(sums, at + channel, tile.lanes))

    with b.work() as item:
        tile, block = (b.let(i) for i in unravel(item, [ceil_div(count, PAIR_TILE), blocks]))
        with b.loop((PAIR_TILE + 1) * vectors) as vector:
            b.store(sums, vector * b.lanes, tirx.Broadcast(tirx.const(0, "float32"), b.lanes))
        with b.loop(taps) as tap:
            first, end = (b.let(index(b.load(starts, tile * (taps + 1) + tap + i))) for i in (0, 1))
            panel, groups = b.let(block * taps + tap), b.let(tirx.truncdiv(end - first, rows))
            with b.subroutine(), b.loop(groups) as group:
                multiply(b.let(first + group * rows), None, panel)
            with b.when(first + groups * rows < end), b.subroutine():
                multiply(b.let(first + groups * rows), end, panel)
        used = filled_vectors(channels, vectors, b.lanes, block)
        height = tirx.min(count - tile * PAIR_TILE, PAIR_TILE)
        with b.loop(height) as row, b.loop(used) as vector, b.vector(b.lanes) as lane:
            channel = vector * b.lanes + lane
            here = dict(zip(conv.axes, (tile * PAIR_TILE + row, block * width + channel), strict=True))
            b.assign(target, here, b.value(epilogue, {**here, conv.result: b.load(sums, row * width + channel)}))
    items = as_dim(ceil_div(count, PAIR_TILE) * blocks)
    name = f"{conv.name} {taps}x{depth}>{channels}{conv.precision_suffix}"
    return b.finish(name, items, (conv.pair_count.var, multiplies_with(packed.arithmetic, depth * channels)))
