"""Winograd convolutions whose products take scaled rows. The transforms are in float32."""

import math
from collections.abc import Callable

from tvm import tirx

from ..board import Board
from ..expr import Expr, float32, round_up
from ..kernel import Call
from ..operators import Conv
from ..tensor import Array
from .matrices import Matrices
from .narrow_rows import Peak, Piece, gain_of, narrow_scratch, row_pitch, write_narrow
from .pairing import own_signs, with_own_pairs
from .winograd import WinogradSchedule, odd_lines
from .winograd_rounding import rounded_together


class NarrowWinogradSchedule(WinogradSchedule):
    """Each product's row is narrowed by its own peak."""

    def pack(self, weights: Array, input_sizes: Array | None = None) -> Matrices:
        if self.arithmetic.input_type == "int8":
            weights = rounded_together(weights[0], self.y, self.x, self.arithmetic.weight_limit)[None]
        return super().pack(weights, input_sizes)

    def allocate_inputs(self) -> None:
        b, batch, itemsize = self.b, self.tiling.batch, self.arithmetic.input_bytes
        self.tile_pitch, self.row_pitch = odd_lines(self.row_pitch), row_pitch(self.depth, self.arithmetic)
        self.tile = b.scratch(self.products * self.tile_pitch)
        self.input_pitch = odd_lines(batch * self.row_pitch * itemsize // 4) * 4 // itemsize
        self.inputs = narrow_scratch(b, self.arithmetic, self.products * self.input_pitch)
        self.peak_pitch = round_up(self.products, b.lanes)
        self.peaks, self.gains = b.scratch(batch * self.peak_pitch), b.scratch(self.peak_pitch)

    def prepare(self, slot: Expr) -> None:
        b, peaks = self.b, self.b.let(slot * self.peak_pitch)

        def row_of(product: Expr) -> Piece:
            return self.weights.packed.piece(b, self.tile, product * self.tile_pitch, self.depth)

        with b.loop(self.planes) as plane:
            self.transform_input(slot, plane, self.tile, 0, self.tile_pitch)
        with b.loop(self.products) as product:
            b.store(self.peaks, peaks + product, Peak(b, row_of(product)).value())
        for first in range(0, self.products, b.lanes):
            with b.vector(min(b.lanes, self.products - first)) as lane:
                b.store(
                    self.gains, first + lane, self.arithmetic.input_limit / b.load(self.peaks, peaks + first + lane)
                )
        with b.loop(self.products) as product:
            start, gain = b.let(product * self.input_pitch + slot * self.row_pitch), b.let(b.load(self.gains, product))
            write_narrow(b, self.arithmetic, row_of(product), gain, self.inputs, start)

    def peak(self, product: Expr, first: Expr) -> Callable[[int], Expr]:
        return lambda row: self.b.load(self.peaks, (first + row) * self.peak_pitch + product)


class PairedWinogradSchedule(WinogradSchedule):
    """A tile's rows share the peak of its patch, whose rounding errors the transform gives to them all anyway."""

    def allocate_inputs(self) -> None:
        self.row_pitch = row_pitch(self.depth, self.arithmetic)
        super().allocate_inputs()
        self.peaks, self.own_pairs = self.b.scratch(self.tiling.batch), self.b.scratch(self.products * self.b.lanes)

    def prepare(self, slot: Expr) -> None:
        b, lanes, area, peak = self.b, self.b.lanes, math.prod(self.patch[-2:]), Peak(self.b)
        with b.loop(self.planes) as plane, b.loop(area, plane * area) as tap:
            for piece in self.pieces(self.weights, tap, slot, plane * self.plane_depth):
                peak.add(piece)
        b.store(self.peaks, slot, peak.value())
        self.gain = tirx.Broadcast(gain_of(b, self.arithmetic, b.load(self.peaks, slot)), lanes)
        with b.loop(self.products) as product:
            b.store(self.own_pairs, product * lanes, tirx.Broadcast(float32(0), lanes))
        super().prepare(slot)
        with b.loop(self.products) as product:
            end = product * self.input_pitch + slot * self.row_pitch + self.depth
            b.store(self.inputs, end, b.reduce_lanes(b.load(self.own_pairs, product * lanes, lanes)))

    def hooks(self, channel: Expr) -> tuple[Callable[[Expr], Expr], Callable[[Expr, Expr], None]]:
        b, lanes, factors = self.b, self.b.lanes, self.weights.packed.factors
        assert factors is not None
        gains = b.let(b.load(b.constant(factors), channel, lanes) * self.gain)
        signs = b.let(b.load(own_signs(b, self.depth), channel, lanes))

        def add_own_pairs(product: Expr, value: Expr) -> None:
            at = product * lanes
            b.store(self.own_pairs, at, with_own_pairs(b.load(self.own_pairs, at, lanes), value, signs))

        return (lambda value: value * gains), add_own_pairs

    def peak(self, product: Expr, first: Expr) -> Callable[[int], Expr]:
        return lambda row: self.b.load(self.peaks, first + row)


def winograd_kernel(conv: Conv, board: Board) -> Call:
    kind = NarrowWinogradSchedule if conv.is_narrow else PairedWinogradSchedule if conv.is_paired else WinogradSchedule
    return kind(conv, board).build()
