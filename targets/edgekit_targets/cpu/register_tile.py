"""The inner loop of every product with constant weights: a few rows by a few vectors, summed in registers."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from tvm import tirx

from ..board import Board
from ..expr import Expr, ceil_div
from ..kernel import CACHE_LINE_BYTES, Buffer, KernelBuilder
from ..tensor import Array

FMA_PER_CYCLE = 2
LOADS_PER_CYCLE = 2
FMAS_IN_FLIGHT = 10
L2_BYTES_PER_CYCLE = 26
SHORT_DEPTH = 8  # unrolled whole


def register_tiles(board: Board, most_rows: int, most_vectors: int = 6) -> Iterator[tuple[int, int]]:
    """The rows and vectors that fit."""
    for vectors in range(1, most_vectors + 1):
        fit = min((board.vector_registers - vectors - 1) // vectors, most_rows)
        yield from ((rows, vectors) for rows in range(1, fit + 1))


def step_cycles(board: Board, rows: int, vectors: int, panel_bytes: int, chains: int = 1) -> float:
    """One input channel of one register tile."""
    cycles = max(max(rows * vectors, FMAS_IN_FLIGHT / chains) / FMA_PER_CYCLE, (rows + vectors + 1) / LOADS_PER_CYCLE)
    cycles += 0.04 * (rows + vectors)
    if panel_bytes <= board.l1_kib * 1024:
        return cycles
    return 1.02 * max(cycles, 4 * vectors * board.vector_lanes / L2_BYTES_PER_CYCLE)


def panels(weights: Array, width: int) -> Array:
    """(..., depth, channels) as (..., depth, blocks, width), padded with zeros."""
    padded = np.pad(weights, [(0, 0)] * (weights.ndim - 1) + [(0, -weights.shape[-1] % width)])
    return padded.reshape(*weights.shape[:-1], ceil_div(weights.shape[-1], width), width)


class RegisterTile:
    """Sums that start at zero. Use it inside a subroutine, or LLVM spills them.

    With `chains`, that many sums take the input channels in turns, so that a narrow tile does not wait for itself.
    """

    def __init__(self, b: KernelBuilder, rows: int, vectors: int, chains: int = 1) -> None:
        self.b, self.rows, self.vectors, self.width, self.chains = b, rows, vectors, vectors * b.lanes, chains
        self.sums = b.local(chains * rows * self.width)
        for at in range(0, chains * rows * self.width, b.lanes):
            b.store(self.sums, at, tirx.Broadcast(tirx.const(0, "float32"), b.lanes))

    def total(self, row: int, channel: Expr) -> Expr:
        parts = [
            self.b.load(self.sums, (chain * self.rows + row) * self.width + channel) for chain in range(self.chains)
        ]
        return sum(parts[1:], parts[0])

    def multiply(
        self,
        inputs: Buffer,
        rows: Sequence[Expr],
        weights: Buffer,
        panel: Expr,
        depth: int,
        ahead: Expr | None,
        share: float,
        pitch: int = 0,
        input_step: int = 1,
    ) -> None:
        """sums[row] += inputs[rows[row] + k * input_step] * weights[panel + k], for k up to `depth`.

        For each k it prefetches `share` of the weights that come next, from `ahead` on. Weights that are not
        packed have a `pitch`.
        """
        b, lanes = self.b, self.b.lanes
        line_size = CACHE_LINE_BYTES // np.dtype(str(weights.dtype)).itemsize

        def step(k: Expr, chain: int) -> None:
            loads = (b.load(weights, panel + k * (pitch or self.width) + v * lanes, lanes) for v in range(self.vectors))
            panel_row = [b.let(load.astype(f"float32x{lanes}")) for load in loads]
            for row, start in enumerate(rows):
                value = b.let(tirx.Broadcast(b.load(inputs, start + k * input_step), lanes))
                for v, weight in enumerate(panel_row):
                    at = ((chain * self.rows + row) * self.vectors + v) * lanes
                    b.store(self.sums, at, value * weight + b.load(self.sums, at, lanes))

        unroll = depth if depth <= SHORT_DEPTH else math.gcd(depth, 4) if self.chains == 1 else 2 * self.chains
        with b.loop(depth // unroll) as outer:
            if ahead is not None:
                for line in range(math.ceil(unroll * share / line_size)):
                    b.prefetch(weights, ahead + outer * math.ceil(unroll * share) + line * line_size)
            for k in range(unroll):
                step(outer * unroll + k, k % self.chains)
