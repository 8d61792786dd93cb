"""Constant weights (phases, products, depth, channels), in the order in which register tiles stream them.

Panel number (phase * blocks + block) * products + product is one product for one block of `width` channels.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from ..expr import Dim, Expr
from ..kernel import Buffer, KernelBuilder
from ..tensor import Array
from .arithmetic import Arithmetic
from .narrow_rows import Piece
from .pairing import paired_weights
from .register_tile import RegisterTile, panels


@dataclass(frozen=True)
class Packed:
    arithmetic: Arithmetic
    panels: Array  # (phases, blocks, products, words, width)
    scales: Array | None = None  # of each column of a panel, as is what its sum starts at
    starts: Array | None = None
    factors: Array | None = None  # of each input

    def piece(self, b: KernelBuilder, buffer: Buffer, start: Expr, size: int, first: Dim = 0) -> Piece:
        """Inputs that are to meet the weights from depth `first` on."""
        return Piece(buffer, start, size, None if self.factors is None else (b.constant(self.factors), first))


def pack_weights(weights: Array, width: int, arithmetic: Arithmetic) -> Packed:
    def pack(array: Array) -> Array:
        return panels(array, width).transpose(0, 3, 1, 2, 4)

    if not arithmetic.input_type:
        with np.errstate(over="ignore"):  # what overflows fails the accuracy check, and then stays float32
            return Packed(arithmetic, pack(weights.astype(arithmetic.weight_type, copy=False)))
    if arithmetic.paired:
        words, scales, starts, factors = paired_weights(weights)
        return Packed(arithmetic, pack(words), pack(scales), pack(starts), factors)
    words, scales, starts = arithmetic.narrow_weights(weights)
    return Packed(
        arithmetic, pack(words), pack(scales.astype(np.float32)), pack(starts) if arithmetic.input_zero else None
    )


class Matrices:
    """Packed weights as one kernel reads them."""

    def __init__(self, b: KernelBuilder, packed: Packed) -> None:
        self.b, self.packed, self.arithmetic, (self.words, self.width) = (
            b,
            packed,
            packed.arithmetic,
            packed.panels.shape[-2:],
        )
        self.panel_size, self.size_bytes, self.buffer = (
            self.words * self.width,
            packed.panels.nbytes,
            b.constant(packed.panels),
        )
        self._scales, self._starts = (None if a is None else b.constant(a) for a in (packed.scales, packed.starts))

    def tile(self, rows: int, panel: Expr) -> RegisterTile:
        starts = None if self._starts is None else (self._starts, panel * self.width)
        return RegisterTile(self.b, rows, self.width // self.b.lanes, arithmetic=self.arithmetic, starts=starts)

    def results(self, tile: RegisterTile, row: int, panel: Expr, peak: Expr = None) -> Iterator[tuple[int, Expr]]:
        """Each channel at which a vector begins, and the row's float32 sums there. A narrow row has a peak."""
        b, lanes = self.b, tile.lanes
        for channel in range(0, self.width, lanes):
            value = b.load(tile.sums, row * self.width + channel, lanes).astype(f"float32x{lanes}")
            if self._scales is not None:
                value = value * b.load(self._scales, panel * self.width + channel, lanes) * tirx.Broadcast(peak, lanes)
            yield channel, value
