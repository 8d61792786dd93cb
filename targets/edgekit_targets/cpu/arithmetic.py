"""The number formats of a product with constant weights.

Tensors stay float32. A narrow product scales each row of its inputs by that row's own peak as it runs, and each column
of its weights when compiling. So no input is ever clipped, and a row's result does not depend on any other row.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from ..board import Board
from ..expr import Expr, ceil_div
from ..precisions import has_dot_products
from ..tensor import Array
from .pairing import ROW_PEAK, SIGNS

# Instructions that add four products of bytes to each 32-bit lane, by the lanes of a vector.
VNNI = {16: "llvm.x86.avx512.vpdpbusd.512", 8: "llvm.x86.avx512.vpdpbusd.256", 4: "llvm.x86.avx512.vpdpbusd.128"}
SDOT = "llvm.aarch64.neon.sdot"
# The same in two steps. The first saturates at 16 bits, unless the weights have only seven.
PAIRS = {
    16: ("llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"),
    8: ("llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"),
    4: ("llvm.x86.ssse3.pmadd.ub.sw.128", "llvm.x86.sse2.pmadd.wd"),
}
MIN_NARROW_DEPTH = 16  # input channels; fewer do not pay for their scaling
MAX_INT8_DEPTH = 2**31 // (255 * 127)  # a longer sum could overflow

MultiplyAdd = Callable[[Expr, Expr, Expr], Expr]  # of vectors: the sum, the inputs and the weights


def intrinsic(dtype: str, name: str, *arguments: Expr) -> Expr:
    return tirx.call_llvm_pure_intrin(dtype, name, *arguments)


def _fused(total: Expr, inputs: Expr, weights: Expr) -> Expr:
    return inputs * weights + total


def _as_bytes(words: Expr) -> Expr:
    return tirx.reinterpret(f"int8x{4 * words.ty.dtype.lanes}", words)


def _dot(name: str, total: Expr, inputs: Expr, weights: Expr) -> Expr:
    # NEON takes one lane of its last operand; x86 takes its first as unsigned.
    operands = (weights, inputs) if name == SDOT else (inputs, weights)
    return intrinsic(str(total.ty.dtype), name, total, *map(_as_bytes, operands))


def _dot_by_pairs(total: Expr, inputs: Expr, weights: Expr) -> Expr:
    lanes = total.ty.dtype.lanes
    pairs = intrinsic(f"int16x{2 * lanes}", PAIRS[lanes][0], _as_bytes(inputs), _as_bytes(weights))
    return total + intrinsic(
        f"int32x{lanes}", PAIRS[lanes][1], pairs, tirx.Broadcast(tirx.const(1, "int16"), 2 * lanes)
    )


def _dot_by_shifts(total: Expr, inputs: Expr, weights: Expr) -> Expr:
    """Slow. It lets any host try out a board's arithmetic."""
    for shift in range(0, 32, 8):
        total = total + ((inputs << shift) >> 24) * ((weights << shift) >> 24)
    return total


@dataclass(frozen=True)
class Arithmetic:
    word_type: str = "float32"  # of the sums, and of what one lane takes from the inputs
    weight_type: str = "float32"
    multiply_add: MultiplyAdd = _fused
    input_type: str | None = None  # None leaves the inputs as they are
    input_limit: float = 0  # what a row's peak becomes
    weight_limit: float = 0  # and a column's
    input_zero: int = 0  # added to each input
    slots: int = 1  # of the multipliers, for one multiply_add
    temporaries: int = 0  # registers
    paired: bool = False

    @property
    def depth_per_word(self) -> int:
        return 4 if self.input_type == "int8" else 1

    @property
    def span(self) -> int:
        """The vectors of float32 channels whose sums one register holds."""
        return 4 // np.dtype(self.word_type).itemsize

    @property
    def input_bytes(self) -> int:
        return np.dtype(self.input_type or "float32").itemsize

    @property
    def weight_bytes(self) -> float:
        return np.dtype(self.weight_type).itemsize / self.depth_per_word

    def words(self, depth: int) -> int:
        return int(ceil_div(depth, self.depth_per_word))

    def narrow_weights(self, weights: Array) -> tuple[Array, Array, Array]:
        """From (..., depth, channels): the words, and for each column its scale and what its sum starts at."""
        scales = np.maximum(np.abs(weights).max(axis=-2, keepdims=True), 1e-30) / self.weight_limit
        scaled = weights / scales
        if self.input_type != "int8":
            return scaled.astype(self.weight_type), scales / self.input_limit, np.zeros(scales.shape, self.word_type)
        *leading, depth, channels = weights.shape
        whole = np.zeros((*leading, 4 * self.words(depth), channels), np.int8)
        whole[..., :depth, :] = np.rint(np.nan_to_num(scaled))  # NaN lives on in the scale
        words = np.ascontiguousarray(whole.reshape(*leading, -1, 4, channels).swapaxes(-1, -2)).view("<i4")[..., 0]
        return words, scales / self.input_limit, -self.input_zero * whole.sum(axis=-2, keepdims=True, dtype=np.int32)


FLOAT = Arithmetic()
PAIRED = Arithmetic(input_type="float32", input_limit=ROW_PEAK, temporaries=3, paired=True)


def arithmetic_of(precision: str, board: Board, paired: bool = False) -> Arithmetic:
    """fp32; fp16, which only stores the weights so; half; int8; or int7, whose weights have a bit less."""
    if precision == "fp32" and paired:
        return PAIRED
    if precision in ("fp32", "fp16"):
        return Arithmetic(weight_type=precision.replace("fp", "float"))
    if precision == "half":
        return Arithmetic("float16", "float16", _fused, "float16", 1.0, 1.0)
    integers = functools.partial(Arithmetic, "int32", "int32", input_type="int8", input_limit=127)
    limit = {"int8": 127, "int7": 63}[precision]
    if has_dot_products(board):
        name = SDOT if board.arch == "aarch64" else VNNI[board.vector_lanes]
        return integers(functools.partial(_dot, name), weight_limit=limit, input_zero=128 * (name != SDOT))
    if precision == "int7" and board.arch == "x86_64":
        return integers(_dot_by_pairs, weight_limit=limit, input_zero=128, slots=2, temporaries=2)
    return integers(_dot_by_shifts, weight_limit=limit, slots=8, temporaries=4)


def multiplies_with(arithmetic: Arithmetic, terms: int) -> int:
    """The multiply-adds that so many terms take."""
    return terms - terms * SIGNS.count(1) // len(SIGNS) if arithmetic.paired else terms
