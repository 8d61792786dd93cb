"""Builds one GPU kernel in TVM's loop-level IR, with the addressing of the CPU's builder.

A kernel's grid is fixed, and its parameters are all pointers: it reads counts from memory, and its blocks share out the
work items that these give. So one recorded graph serves every count.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import tvm
from tvm import tirx

from ..board import Board
from ..expr import (
    Dim,
    Expr,
    Load,
    Ranges,
    Var,
    as_dim,
    call_name,
    cast,
    ceil_div,
    dtype_of,
    find,
    index,
    rewrite,
    substitute,
    used,
)
from ..kernel import Buffer, Call, KernelBuilder, Pointer
from ..tensor import Count, Storage, Tensor, capacity, count_of
from .indices import RING, is_vector, narrowed

VECTOR = 4  # floats in the widest access
THREADS = 256  # in a block, unless a template has its own number
BLOCKS_A_MULTIPROCESSOR = 32  # in the largest grid: enough for an even finish, and few enough to cost little when idle


@dataclass(kw_only=True)
class Launch(Call):
    blocks: int
    threads: int


@dataclass
class Device:
    """What the kernels of one bundle agree on."""

    board: Board
    tensor_cores: bool
    halves: set[Storage] = field(default_factory=set)  # hold float32 tensors as float16
    counts: dict[Count, Storage] = field(default_factory=dict)

    @property
    def multiprocessors(self) -> int:
        assert self.board.gpu
        return self.board.gpu.multiprocessors

    def place_of(self, count: Count) -> Pointer:
        return Pointer(self.counts.setdefault(count, Storage(4)))


def vector_width(extent: Dim) -> int:
    return math.gcd(extent, VECTOR) if isinstance(extent, int) else 1


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def _portable(node: Expr) -> Expr:
    """Where C would not compute what the CPU's kernels do."""
    dtype = dtype_of(node)
    if isinstance(node, RING):  # C widens these before it adds
        return tirx.Cast(dtype, tirx.Cast("int32", node)) if dtype.endswith(("int8", "int16")) else node
    if isinstance(node, tirx.Max | tirx.Min) and "float" in dtype:  # CUDA's own hide NaN
        return tirx.call_pure_extern(dtype, "larger" if isinstance(node, tirx.Max) else "smaller", node.a, node.b)
    if call_name(node) == "pow" and isinstance(node.args[1], tirx.FloatImm) and node.args[1].value in (2, 3, 4):
        return math.prod([node.args[0]] * (int(node.args[1].value) - 1), start=node.args[0])
    return node


class GpuBuilder(KernelBuilder):
    """Loop variables and addresses are int32. A buffer of halves is indexed by the half, but typed as pairs."""

    def __init__(self, device: Device, threads: int = THREADS) -> None:
        super().__init__(device.board)
        self.device, self.threads = device, threads
        self.thread, self.block = tirx.Var("thread", "int32"), tirx.Var("block", "int32")
        self.blocks = 0
        self._starts: dict[Buffer, int] = {}  # of tensors, in elements from an aligned place
        self._halves: set[Buffer] = set()

    def _index(self, value: Dim) -> Expr:
        return narrowed(value)

    def _span(self, at: Dim, lanes: int) -> Expr:
        """TVM emits a vector access only where it sees the alignment."""
        at = narrowed(at)
        return at if lanes == 1 else tirx.Ramp((at >> (lanes.bit_length() - 1)) * lanes, narrowed(1), lanes)

    def memory(self, tensor: Tensor, dtype: str | None = None) -> Buffer:
        layout = tensor.layout
        if layout.storage in self.device.halves:
            buffer = self._buffer(Pointer(layout.storage, 2 * layout.offset), "float32")
            self._halves.add(buffer)
        else:
            buffer = super().memory(tensor)
        self._starts[buffer] = layout.offset
        return buffer

    def count_memory(self, count: Count) -> Buffer:
        return self._buffer(self.device.place_of(count), "int32")

    def shared(self, size: int, dtype: str = "float32") -> Buffer:
        buffer = tirx.decl_buffer([size], dtype, "common", scope="shared")
        self._declarations.append(tirx.AllocBuffer(buffer))
        return buffer

    def barrier(self) -> None:
        self.emit(tirx.Evaluate(tirx.op.tvm_storage_sync("shared")))

    def call(self, function: str, *arguments: Expr | int) -> None:
        """One of those in prelude.cuh."""
        self.emit(tirx.Evaluate(tirx.call_extern("void", function, *arguments)))

    def pointer(self, buffer: Buffer, at: Dim = 0) -> Expr:
        return tirx.address_of(self.load(buffer, at))

    def unrolled(self, extent: int) -> contextlib.AbstractContextManager[Expr]:
        """A loop whose variable may index registers."""
        return self.loop(extent, kind=tirx.ForKind.UNROLLED)

    @contextlib.contextmanager
    def strided(self, total: Dim, first: Expr, step: int) -> Iterator[Expr]:
        """From `first`, which is under `step`, up to the total."""
        even = isinstance(total, int) and total % step == 0
        with self.loop(total // step if even else tirx.truncdiv(narrowed(total) - first + (step - 1), step)) as turn:
            yield self.let(turn * step + first)

    @contextlib.contextmanager
    def items(self, total: Dim) -> Iterator[Expr]:
        """The loop over this block's work items. A kernel has one."""
        total = as_dim(total) if not isinstance(total, int) else total
        self.blocks = min(capacity(total), BLOCKS_A_MULTIPROCESSOR * self.device.multiprocessors)
        with self.strided(total, self.block, max(self.blocks, 1)) as item:
            yield item

    @contextlib.contextmanager
    def elements(self, total: Dim) -> Iterator[Expr]:
        """The loop over this thread's elements, for a kernel without barriers."""
        with self.items(ceil_div(total, self.threads)) as item:
            element = self.let(item * self.threads + self.thread)
            with self.when(element < narrowed(total)):
                yield element

    def registers(self, size: int, value: Expr) -> Buffer:
        buffer = self.local(size, dtype_of(value))
        self.fill(buffer, 0, size, value)
        return buffer

    def fill(self, buffer: Buffer, start: Dim, size: int, value: Expr) -> None:
        with self.unrolled(size) as i:
            self.store(buffer, start + i, value)

    def unpacked(self, buffer: Buffer, at: Dim, width: int) -> list[Expr]:
        """Neighbours, in one access."""
        held = self.local(width, str(buffer.dtype))
        self.store(held, 0, self.load(buffer, at, width))
        return [self.load(held, lane) for lane in range(width)]

    def store_all(self, buffer: Buffer, at: Dim, values: Sequence[Expr]) -> None:
        """Neighbours, in one access."""
        held = self.local(len(values), str(buffer.dtype))
        for lane, value in enumerate(values):
            self.store(held, lane, value)
        self.store(buffer, at, self.load(held, 0, len(values)))

    def _address(self, tensor: Tensor, indices: Sequence[Expr], ranges: Ranges) -> Expr:
        return narrowed(super()._address(tensor, indices, ranges), ranges)

    def address(self, tensor: Tensor, indices: Sequence[Dim]) -> Expr:
        return self._address(tensor, [index(i) for i in indices], Ranges({}))

    def value(self, physical: Expr, at: Mapping[Var, Expr]) -> Expr:
        at = {var: value if isinstance(value, int) else cast(dtype_of(var), value) for var, value in at.items()}
        return rewrite(substitute(physical, at), (*RING, tirx.Max, tirx.Min, tvm.ir.Call), _portable)

    def is_vector(self, load: Expr, axis: Var, width: int) -> bool:
        if width == 1 or not isinstance(load, Load) or dtype_of(load) != "float32":
            return False
        return self._starts[load.source] % width == 0 and is_vector(load.indices[0], axis, width)

    def read(
        self, physical: Expr, at: Mapping[Var, Expr], axis: Var, width: int, lanes: Mapping[Var, Sequence[Expr]] = {}
    ) -> list[Expr]:
        """A physical expression at `width` steps along an axis, from a multiple of that on. Loads of neighbours become
        vectors. `lanes` gives each step's value of other variables."""
        lanes = dict(lanes)

        def held(values: Sequence[Expr]) -> Var:
            var = tirx.Var("lanes", dtype_of(values[0]))
            lanes[var] = values
            return var

        def steps(expr: Expr) -> list[Expr]:
            points = ({**at, axis: at[axis] + i} | {var: own[i] for var, own in lanes.items()} for i in range(width))
            return [self.value(expr, point) for point in points]

        def fits(load: Expr) -> bool:
            return not used(load, lanes) and self.is_vector(load, axis, width)

        def vector(load: Expr) -> Expr:
            return held(self.unpacked(load.source, self.value(load.indices[0], at), width)) if fits(load) else load

        def guarded(call: Expr) -> Expr:
            if call_name(call) != "if_then_else":
                return call
            condition, load, otherwise = call.args
            if used(condition, [axis, *lanes]) or not isinstance(otherwise, tirx.FloatImm) or not fits(load):
                return held(steps(call))
            values = self.registers(width, otherwise)
            with self.when(self.value(condition, at)):
                self.store(values, 0, self.load(load.source, self.value(load.indices[0], at), width))
            return held([self.load(values, lane) for lane in range(width)])

        # A load may be made only where its guard holds, so one under two guards is left where it is.
        if width > 1 and all(len(_choices(choice)) == 1 for choice in _choices(physical)):
            physical = rewrite(rewrite(physical, tvm.ir.Call, guarded), Load, vector)
        return [self.let(value) for value in steps(physical)]

    def write(self, physical: Expr, at: Mapping[Var, Expr], axis: Var, values: Sequence[Expr]) -> None:
        """Stores where `read` would load."""
        load = physical.value if isinstance(physical, tirx.Cast) else physical
        buffer, whole = load.source, self.is_vector(load, axis, len(values))
        places = [self.value(load.indices[0], {**at, axis: at[axis] + lane}) for lane in range(len(values))]
        if whole and buffer in self._halves:
            self.store_all(buffer, places[0] >> 1, packed(values))
        elif whole:
            self.store_all(buffer, places[0], values)
        else:
            for place, value in zip(places, values, strict=True):
                if buffer in self._halves:
                    self.call("store_half", self.pointer(buffer), place, value)
                else:
                    self.store(buffer, place, cast(dtype_of(load), value))

    def count_before(self, own: Expr) -> tuple[Expr, Expr]:
        """The sum of an int32 over the block's earlier threads, and over all. Every thread must come here."""
        side = math.isqrt(self.threads)
        values, groups = self.shared(self.threads, "int32"), self.shared(side, "int32")
        own, group, place = self.let(own), self.let(self.thread // side), self.let(self.thread % side)
        sums = self.registers(2, narrowed(0))

        def add(slot: int, value: Expr) -> None:
            self.store(sums, slot, self.load(sums, slot) + value)

        self.store(values, self.thread, own)
        self.barrier()
        with self.loop(side) as i:
            add(0, tirx.Select(i < place, self.load(values, group * side + i), 0))
        with self.when(place >= side - 1):
            self.store(groups, group, self.load(sums, 0) + own)
        self.barrier()
        with self.loop(side) as i:
            add(0, tirx.Select(i < group, self.load(groups, i), 0))
            add(1, self.load(groups, i))
        return self.load(sums, 0), self.load(sums, 1)

    def launches(self, name: str, multiplies: tuple[Dim, int] | None = None) -> list[Launch]:
        """The kernel, or none if it can never have work."""
        if not self.blocks:
            return []
        body = tirx.stmt_seq(*self._blocks[0])
        counts = dict.fromkeys(filter(None, map(count_of, find(body, tirx.Var))))
        reads = [tirx.Bind(count.var, index(self.load(self.count_memory(count), 0))) for count in counts]
        body = tirx.stmt_seq(*self._declarations, *reads, body)
        axes = (self.thread, "threadIdx.x", self.threads), (self.block, "blockIdx.x", self.blocks)
        for var, tag, extent in axes:
            axis = tirx.IterVar(tvm.ir.Range(0, extent), var, tirx.IterVar.ThreadIndex, tag)
            body = tirx.AttrStmt(axis, "thread_extent", narrowed(extent), body)
        function = tirx.PrimFunc(list(self._parameters.values()), body)
        return [
            Launch(
                name, function, list(self._parameters), multiplies=multiplies, blocks=self.blocks, threads=self.threads
            )
        ]


def packed(values: Sequence[Expr]) -> list[Expr]:
    """Each two floats as the halves in the bits of one."""
    pairs = zip(values[::2], values[1::2], strict=True)
    return [tirx.call_pure_extern("float32", "pack_halves", *pair) for pair in pairs]


def _choices(expr: Expr) -> list[Expr]:
    return [call for call in find(expr, tvm.ir.Call) if call_name(call) == "if_then_else"]
