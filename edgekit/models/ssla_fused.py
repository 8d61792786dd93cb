"""What ssla_scan.attend computes, fused for a CPU.

Events go through in blocks that stay in the cache: matrix products in PyTorch, then one Numba pass over the state in
event order. Only each window's previous state is kept for the backward pass, which projects the block again.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from .ssla_lanes import LANES, load, sigmoid, spread, store
from .ssla_routing import SAMPLE, X, Y
from .ssla_scan import Folded

BLOCK_VALUES = 2**18  # events times the width of a projection
ROW_MULTIPLE = 64  # PyTorch compiles a bfloat16 kernel for each new shape, so blocks are padded to few shapes


def attend(inputs: Tensor, weights: Folded, side: int, cells: np.ndarray, read: np.ndarray, state: Tensor) -> Tensor:
    """The products are in bfloat16 under autocast. The state and the result are always float32."""
    dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32
    # With the positions reversed, a row of windows is contiguous both in the state and in the projections.
    query, value, gate = (matrix.unflatten(1, (side * side, -1)).flip(1).flatten(1) for matrix in weights[:3])
    out = weights.out.unflatten(0, (side * side, -1)).flip(0).flatten(0, 1)
    learning = torch.is_grad_enabled()
    with torch.autocast("cpu", enabled=False):
        update = torch.cat([value, gate], dim=1)
        return _Attention.apply(inputs, query, update, out, _Blocks(cells, read, side, state, dtype, learning))


class _Blocks:
    """One call's events, cut into blocks, and the memory that the blocks share."""

    def __init__(
        self, cells: np.ndarray, read: np.ndarray, side: int, state: Tensor, dtype: torch.dtype, learning: bool
    ) -> None:
        self.cells, self.read, self.side, self.state, self.dtype = cells, read, side, state.numpy(), dtype
        self.learning, self.wide = learning, side * side * state.shape[3]
        self.rows = _padded(min(BLOCK_VALUES // self.wide, max(len(cells), 1)))
        self.slots = np.full(len(cells), -1)  # an event's place among those that are read
        self.slots[read] = np.arange(len(read))

    def __iter__(self) -> Iterator[tuple[slice, slice]]:
        """Each block's events, and its part of `read`."""
        for start in range(0, len(self.cells), self.rows):
            stop = min(start + self.rows, len(self.cells))
            yield slice(start, stop), slice(*np.searchsorted(self.read, (start, stop)).tolist())

    def buffer(self, columns: int) -> Tensor:
        return torch.empty(self.rows, columns, dtype=self.dtype)


def _padded(rows: int) -> int:
    return -(-rows // ROW_MULTIPLE) * ROW_MULTIPLE


def _filled(buffer: Tensor, rows: Tensor) -> Tensor:
    """The rows in the buffer's type, padded with zeros."""
    block = buffer[: _padded(len(rows))]
    block[: len(rows)], block[len(rows) :] = rows, 0
    return block


def _product(left: Tensor, right: Tensor, buffer: Tensor) -> Tensor:
    return torch.mm(left, right, out=buffer[: len(left)])


def _raw(tensor: Tensor) -> np.ndarray:
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, query: Tensor, update: Tensor, out: Tensor, blocks: _Blocks) -> Tensor:
        query, update, out = (matrix.to(blocks.dtype) for matrix in (query, update, out))
        chosen = inputs if len(blocks.read) == len(inputs) else inputs.index_select(0, torch.from_numpy(blocks.read))
        u, u_read, queries, updates = map(blocks.buffer, (len(query), len(query), blocks.wide, 2 * blocks.wide))
        # NumPy asks for huge pages, which makes a large fresh array far cheaper than PyTorch's.
        history = np.empty((len(inputs) if blocks.learning else blocks.rows, blocks.wide), _raw(u).dtype)
        result = torch.empty(len(chosen), out.shape[1])
        for events, read in blocks:
            _product(_filled(u, inputs[events]), update, updates)
            block = _product(_filled(u_read, chosen[read]), query, queries)
            previous = history[events] if blocks.learning else history
            slots = blocks.slots[events] - read.start
            _forward(blocks.cells[events], slots, blocks.side, blocks.state, _raw(updates), _raw(queries), previous)
            result[read] = (block @ out)[: read.stop - read.start]
        context.blocks = blocks
        context.save_for_backward(inputs, chosen, query, update, out, torch.from_numpy(history))
        return result

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor, Tensor, Tensor, None]:
        inputs, chosen, query, update, out, history = context.saved_tensors
        blocks, wide = context.blocks, context.blocks.wide
        u, u_read, d_result = map(blocks.buffer, (len(query), len(query), out.shape[1]))
        queries, d_readouts, previous, updates = map(blocks.buffer, (wide, wide, wide, 2 * wide))
        d_query, d_update, d_out = torch.zeros(query.shape), torch.zeros(update.shape), torch.zeros(out.shape[::-1])
        d_inputs, d_chosen = torch.empty(inputs.shape), torch.empty(chosen.shape)
        d_state = np.zeros(blocks.state.shape[1:], np.float32)
        query_t, update_t, out_t = (matrix.T.contiguous() for matrix in (query, update, out))
        for events, read in reversed(list(blocks)):
            block, block_read = _filled(u, inputs[events]), _filled(u_read, chosen[read])
            d_block = _filled(d_result, gradients[0][read])
            # Named for what they hold once the kernel has overwritten them.
            d_updates = _product(block, update, updates)
            readouts = _product(block_read, query, queries)
            d_queries = _product(d_block, out_t, d_readouts)
            # The kernel walks backwards, which defeats the prefetcher, so a copy first brings this into the cache.
            _raw(previous)[: events.stop - events.start] = history[events].numpy()
            arrays = map(_raw, (updates, queries, d_readouts, previous))
            _backward(blocks.cells[events.start :], blocks.slots[events] - read.start, blocks.side, d_state, *arrays)
            d_update += block.T @ d_updates
            d_query += block_read.T @ d_queries
            d_out += d_block.T @ readouts
            if context.needs_input_grad[0]:
                d_inputs[events] = (d_updates @ update_t)[: events.stop - events.start]
                d_chosen[read] = (d_queries @ query_t)[: read.stop - read.start]
        if not context.needs_input_grad[0]:
            return None, d_query, d_update, d_out.T, None
        _add_rows(d_inputs.numpy(), blocks.read, d_chosen.numpy())
        return d_inputs, d_query, d_update, d_out.T, None


@njit(cache=True)
def _add_rows(target: np.ndarray, rows: np.ndarray, source: np.ndarray) -> None:
    width = target.shape[1]
    for i, row in enumerate(rows):
        for c in range(0, width, LANES):
            both = load(target, row * width + c, width - c) + load(source, i * width + c, width - c)
            store(target, row * width + c, width - c, both)


@njit(inline="always")
def _inside(y: int, left: int, side: int, rows: int, columns: int, width: int) -> tuple[int, int]:
    """Of a row of `side` windows that starts at (y, left), the range of values that lies in the grid."""
    if y < 0 or y >= rows:
        return 0, 0
    return max(-left, 0) * width, min(columns - left, side) * width


@njit(inline="always")
def _clear_outside(array: np.ndarray, start: int, begin: int, end: int, run: int) -> None:
    for c in range(0, begin, LANES):
        store(array, start + c, begin - c, spread(0))
    for c in range(end, run, LANES):
        store(array, start + c, run - c, spread(0))


@njit(cache=True)
def _forward(
    cells: np.ndarray,
    slots: np.ndarray,
    side: int,
    state: np.ndarray,
    updates: np.ndarray,
    queries: np.ndarray,
    history: np.ndarray,
) -> None:
    """Turns the queries into read-outs. An event with a negative slot has none."""
    _, rows, columns, width = state.shape
    run, wide = side * width, side * side * width
    for i in range(len(slots)):
        for row in range(side):
            y, left = cells[i, Y] + row - side // 2, cells[i, X] - side // 2
            begin, end = _inside(y, left, side, rows, columns, width)
            in_state = ((cells[i, SAMPLE] * rows + y) * columns + left) * width
            in_history, in_updates, in_queries = (
                i * wide + row * run,
                2 * i * wide + row * run,
                slots[i] * wide + row * run,
            )
            for c in range(begin, end, LANES):
                n = end - c
                previous = load(state, in_state + c, n)
                hidden = sigmoid(load(updates, in_updates + wide + c, n)) * previous + load(updates, in_updates + c, n)
                store(history, in_history + c, n, previous)
                store(state, in_state + c, n, hidden)
                if slots[i] >= 0:
                    store(queries, in_queries + c, n, load(queries, in_queries + c, n) * hidden)
            if slots[i] >= 0:
                _clear_outside(queries, in_queries, begin, end, run)


@njit(cache=True)
def _backward(
    cells: np.ndarray,
    slots: np.ndarray,
    side: int,
    d_state: np.ndarray,
    updates: np.ndarray,
    queries: np.ndarray,
    d_readouts: np.ndarray,
    history: np.ndarray,
) -> None:
    """Turns updates into their gradient, queries into read-outs, and the read-outs' gradient into the queries'.

    `d_state` serves one sample at a time, and `cells` runs on past the block to show where a sample ends.
    """
    rows, columns, width = d_state.shape
    run, wide = side * width, side * side * width
    for i in range(len(slots) - 1, -1, -1):
        if i + 1 < len(cells) and cells[i + 1, SAMPLE] != cells[i, SAMPLE]:
            _clear_outside(d_state, 0, 0, 0, d_state.size)
        for row in range(side):
            y, left = cells[i, Y] + row - side // 2, cells[i, X] - side // 2
            begin, end = _inside(y, left, side, rows, columns, width)
            in_state = (y * columns + left) * width
            in_history, in_updates, in_queries = (
                i * wide + row * run,
                2 * i * wide + row * run,
                slots[i] * wide + row * run,
            )
            for c in range(begin, end, LANES):
                n = end - c
                gate = sigmoid(load(updates, in_updates + wide + c, n))
                carried, d_hidden = gate * load(history, in_history + c, n), load(d_state, in_state + c, n)
                if slots[i] >= 0:
                    hidden = carried + load(updates, in_updates + c, n)
                    query, d_readout = load(queries, in_queries + c, n), load(d_readouts, in_queries + c, n)
                    d_hidden = d_hidden + d_readout * query
                    store(queries, in_queries + c, n, query * hidden)
                    store(d_readouts, in_queries + c, n, d_readout * hidden)
                store(updates, in_updates + c, n, d_hidden)
                store(updates, in_updates + wide + c, n, d_hidden * carried * (spread(1) - gate))
                store(d_state, in_state + c, n, d_hidden * gate)
            _clear_outside(updates, in_updates, begin, end, run)
            _clear_outside(updates, in_updates + wide, begin, end, run)
            if slots[i] >= 0:
                _clear_outside(queries, in_queries, begin, end, run)
                _clear_outside(d_readouts, in_queries, begin, end, run)
