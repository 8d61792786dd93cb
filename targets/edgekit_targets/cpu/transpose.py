"""A change of layout, as square tiles transposed in registers."""

from tvm import tirx

from ..board import Board
from ..expr import Expr
from ..kernel import Call, KernelBuilder
from ..operators import Stage
from .generic import Loop, item_count, stride_along, work_nest


def transposed(b: KernelBuilder, rows: list[Expr]) -> list[Expr]:
    """The columns of a square of vectors."""
    rows, side, half = [b.let(row) for row in rows], len(rows), len(rows) // 2
    for _ in range(side.bit_length() - 1):
        rows = [
            b.let(tirx.Shuffle([rows[i], rows[i + half]], [start + j // 2 + j % 2 * side for j in range(side)]))
            for i in range(half)
            for start in (0, half)
        ]
    return rows


def transpose_kernel(stage: Stage, board: Board) -> Call | None:
    """None unless the stage copies between layouts whose contiguous axes differ and fill a tile."""
    if not stage.is_copy or stage.output.itemsize != 4:
        return None
    output, domain = stage.output[stage.axes], stage.domain
    long_axes = [axis for axis, dim in domain.items() if isinstance(dim, int) and dim >= 4]
    reading, writing = ([a for a in long_axes if stride_along(stage, load, a) == 1] for load in (stage.body, output))
    if not reading or not writing or reading[0].same_as(writing[0]):
        return None
    across, along = reading[0], writing[0]
    side = min(board.vector_lanes, 1 << (min(domain[across], domain[along]).bit_length() - 1))

    b, ranges = KernelBuilder(board), stage.ranges()
    source, target = b.physical(stage.body, ranges), b.physical(output, ranges)
    tiled = {across, along}

    loops = [Loop(axis, dim) for axis, dim in domain.items() if axis not in tiled]
    loops += [Loop(axis, domain[axis], side) for axis in sorted((across, along), key=lambda axis: -domain[axis])]
    # A short last tile steps back over the one before it, so the two must be in one work item.
    outer = len(loops) - 2 + (loops[-2].extent % side == 0)
    tile = b.local(side * side, stage.output.dtype)
    with work_nest(b, loops, outer) as at:
        at.update({axis: b.let(tirx.min(at[axis], domain[axis] - side)) for axis in (across, along)})
        for row in range(side):
            with b.vector(side) as lane:
                b.store(
                    tile, row * side + lane, b.value(source, {**at, along: at[along] + row, across: at[across] + lane})
                )
        for row, values in enumerate(transposed(b, [b.load(tile, row * side, side) for row in range(side)])):
            b.store(tile, row * side, values)
            with b.vector(side) as lane:
                here = {**at, across: at[across] + row, along: at[along] + lane}
                b.assign(target, here, b.load(tile, row * side + lane))
    return b.finish(stage.name, item_count(loops[:outer]))
