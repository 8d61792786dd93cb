"""Picks the template for each operator."""

import dataclasses

from ..board import Board
from ..kernel import Argument, Call, Pointer
from ..operators import Attention, Conv, CoreCall, Operator, Out, Sample, Scatter, SparseConv, Stage
from ..tensor import Count, Storage, Tensor
from .attention import attention_kernel
from .direct import direct_kernel
from .gather_gemm import gather_gemm_kernel
from .generic import scatter_kernel, stage_kernel
from .patch_attention import patch_attention_kernel
from .sample import sample_kernel
from .transpose import transpose_kernel
from .winograd import winograd_kernel


def lower(op: Operator, board: Board) -> list[Call]:
    """The calls that compute an operator whose tensors have their layouts. A view needs none."""
    match op:
        case Stage():
            if not op.output.size:
                return []
            return [dataclasses.replace(transpose_kernel(op, board) or stage_kernel(op, board), exact=True)]
        case Scatter():
            return [*_background(op.output, op.filled_rows), scatter_kernel(op, board)]
        case SparseConv():
            return [gather_gemm_kernel(op, board)]
        case Conv(tiling=tiling) if tiling:
            kernel = winograd_kernel if max(tiling.tile, default=1) > 1 else direct_kernel
            return [*_background(op.writes[0], op.scatter.filled_rows if op.scatter else None), kernel(op, board)]
        case Sample():
            return [sample_kernel(op, board)] if op.output.size else []
        case Attention():
            return [(patch_attention_kernel if op.on_patches else attention_kernel)(op, board)]
        case CoreCall():
            plain = (a.target if isinstance(a, Out) and isinstance(a.target, Tensor) else a for a in op.arguments)
            return [Call(op.name, op.function, [Pointer.to(a) if isinstance(a, Tensor) else a for a in plain])]
    return []


def _background(tensor: Tensor, repeats: Count | None) -> list[Call]:
    """The arena is shared, so a sparse tensor's background rows are written again in each run."""
    cells = tensor.layout.cells
    if not cells:
        return []
    rows = Storage.of(cells.background)
    arguments: list[Argument] = [Pointer.to(tensor), Pointer(rows), cells.background.size, repeats or 0]
    return [Call("background", "edgekit_write_background", arguments)]
