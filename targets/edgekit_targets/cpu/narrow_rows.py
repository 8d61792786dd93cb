"""Turns rows of float32 into the inputs of a narrow or a paired product."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from ..expr import Dim, Expr, ceil_div, float32, round_up
from ..functions import ROUNDING_SHIFT
from ..kernel import Buffer, KernelBuilder
from .arithmetic import Arithmetic, intrinsic
from .pairing import own_signs, with_own_pairs

CHUNK = 16  # floats that are narrowed together; up to so many may be read and written past a row's end
LEAST_PEAK = int(np.float32(1e-30).view(np.int32))  # keeps a row of zeros from dividing by zero


@dataclass(frozen=True)
class Piece:
    """Floats that lie together."""

    buffer: Buffer
    start: Expr
    size: int
    factors: tuple[Buffer, Dim] | None = None  # one for each, and where they start

    def chunk(self, b: KernelBuilder, at: Dim) -> Expr:
        values = b.load(self.buffer, self.start + at, CHUNK)
        return values * b.load(self.factors[0], self.factors[1] + at, CHUNK) if self.factors else values


def row_pitch(depth: int, arithmetic: Arithmetic) -> int:
    """Of narrow values. It leaves room for a whole last chunk, and holds whole words."""
    return round_up(depth + arithmetic.paired, CHUNK)


def _each_chunk(b: KernelBuilder, size: int, body: Callable[[Dim, int], None]) -> None:
    """Calls `body` with a start, and how much of the chunk lies inside."""
    if size >= CHUNK:
        with b.loop(size // CHUNK) as number:
            body(number * CHUNK, CHUNK)
    if size % CHUNK:
        body(size - size % CHUNK, size % CHUNK)


class Peak:
    """The largest magnitude of a row. Compared as integers, NaN is the largest of all, and so reaches the result."""

    def __init__(self, b: KernelBuilder, *pieces: Piece) -> None:
        self.b, self.bits = b, b.local(CHUNK, "int32")
        b.store(self.bits, 0, tirx.Broadcast(tirx.const(LEAST_PEAK, "int32"), CHUNK))
        for piece in pieces:
            self.add(piece)

    def add(self, piece: Piece) -> None:
        b = self.b

        def look(at: Dim, inside: int) -> None:
            masks = [tirx.const((2**31 - 1) * (lane < inside), "int32") for lane in range(CHUNK)]
            bits = tirx.reinterpret(f"int32x{CHUNK}", piece.chunk(b, at))
            b.store(self.bits, 0, tirx.Max(b.load(self.bits, 0, CHUNK), bits & tirx.Shuffle(masks, list(range(CHUNK)))))

        _each_chunk(b, piece.size, look)

    def value(self) -> Expr:
        bits = intrinsic("int32", "llvm.vector.reduce.smax", self.b.load(self.bits, 0, CHUNK))
        return self.b.let(tirx.reinterpret("float32", bits))


def gain_of(b: KernelBuilder, arithmetic: Arithmetic, peak: Expr) -> Expr:
    return b.let(float32(arithmetic.input_limit) / peak)


def write_narrow(
    b: KernelBuilder, arithmetic: Arithmetic, piece: Piece, gain: Expr, target: Buffer, start: Expr
) -> None:
    """The last chunk spills over the piece's end, so the pieces of a row must be written in order."""

    def convert(at: Dim, _inside: int) -> None:
        value = piece.chunk(b, at) * tirx.Broadcast(gain, CHUNK)
        if arithmetic.input_type == "int8":
            shift = tirx.Broadcast(float32(ROUNDING_SHIFT + arithmetic.input_zero), CHUNK)
            value = tirx.reinterpret(f"int32x{CHUNK}", value + shift)
        b.store(target, start + at, value.astype(f"{arithmetic.input_type}x{CHUNK}"))

    _each_chunk(b, piece.size, convert)


def close_row(b: KernelBuilder, arithmetic: Arithmetic, target: Buffer, start: Expr, depth: int) -> None:
    """After its last piece. A paired row ends with what its own pairs take from each sum."""
    if not arithmetic.paired:
        return
    signs, total, zeros = own_signs(b, depth), b.local(CHUNK), tirx.Broadcast(float32(0), CHUNK)
    b.store(total, 0, zeros)

    def add(at: Dim, inside: int) -> None:
        kept = [lane if lane < inside else CHUNK for lane in range(CHUNK)]  # what follows may be NaN
        values = b.let(tirx.Shuffle([b.load(target, start + at, CHUNK), zeros], kept))
        b.store(total, 0, with_own_pairs(b.load(total, 0, CHUNK), values, b.load(signs, at, CHUNK)))

    _each_chunk(b, depth, add)
    b.store(target, start + depth, b.reduce_lanes(b.load(total, 0, CHUNK)))


def narrow_scratch(b: KernelBuilder, arithmetic: Arithmetic, size: int) -> Buffer:
    return b.scratch(ceil_div((size + CHUNK) * arithmetic.input_bytes, 4), str(arithmetic.input_type))
