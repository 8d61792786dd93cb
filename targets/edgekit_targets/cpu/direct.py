"""Direct convolution, which is also the GEMM."""

import math

from tvm import tirx

from ..board import Board
from ..expr import ceil_div
from ..kernel import Call, unravel
from ..operators import Conv
from .conv import ConvSchedule


def direct_kernel(conv: Conv, board: Board) -> Call:
    s = ConvSchedule(conv, board, [window.kernel for window in conv.windows])
    b, rows, taps = s.b, s.tiling.rows, math.prod(s.patch)
    weights, spilled = s.pack(conv.weights), b.scratch(rows * s.width)
    block_size = taps * s.depth * s.width
    with s.batches() as (first, count, share), s.blocks(share) as block, b.loop(ceil_div(count, rows)) as group:
        with s.register_tile(spilled, 0) as sums, b.loop(taps) as tap:
            panel = b.let(block * block_size + tap * s.depth * s.width)
            for i, source in enumerate(conv.sources):
                depth = source.extents[conv.channel_axis]
                starts = [s.input_offset(i, tap, group * rows + row) for row in range(rows)]
                # A whole block of weights is used between two passes, unless there is only one pass.
                distance = block_size if s.tiling.batch > rows else 1024
                ahead = s.ahead(panel + distance, group, depth, conv.weights.size)
                sums.multiply(b.memory(source), starts, weights, panel, depth, ahead, s.prefetch_share)
                panel += depth * s.width
        phase, channel_block = unravel(block, [s.phases, s.phase_blocks])
        within = unravel(phase, [window.upscale for window in conv.windows])
        with b.loop(tirx.min(count - group * rows, rows)) as row, b.loop(s.vectors_of(block)) as vector:
            slot = b.let(group * rows + row)
            channel = channel_block * s.width + vector * b.lanes
            s.store(first + slot, slot, within, channel, spilled, row * s.width + vector * b.lanes)
    return s.finish("direct")
