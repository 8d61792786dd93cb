"""Picks the GPU's template for each operator."""

import dataclasses
from collections.abc import Iterable, Sequence

from edgekit_runtime import EdgekitError

from ..operators import Attention, Conv, CoreCall, Operator, Out, Recurrence, Sample, Scatter, SparseConv, Stage, View
from ..tensor import Count, Storage, Tensor, tensors_in
from .attention import attention_kernels
from .builder import Device, Launch
from .conv import HALF_PIECE, Neighbours, alignment_of, conv_kernels, uses_tensor_cores
from .generic import stage_kernels
from .masks import MASK_KERNELS, fill_rows
from .sample import sample_kernels
from .scatter import scatter_kernels, takes_any_order

LIST_PAIRS = "edgekit_list_pairs"  # the GPU reads the map itself


def runs_on_gpu(op: Operator) -> bool:
    return not isinstance(op, CoreCall) or op.function in MASK_KERNELS or op.function == LIST_PAIRS


def half_storages(operators: Sequence[Operator], outputs: Iterable[Tensor], device: Device) -> set[Storage]:
    """What only tensor cores read is stored as they would round it, which halves its traffic and changes no result."""
    written, refused = set[Storage](), {tensor.layout.storage for tensor in outputs}
    for op in operators:
        if isinstance(op, View):
            continue
        others = op.reads
        if isinstance(op, Conv) and uses_tensor_cores(op, device):
            pieces = ((t, alignment_of(t, op.channel_axis), t.extents[op.channel_axis]) for t in op.sources)
            others = [t for t, alignment, depth in pieces if alignment % HALF_PIECE or depth % HALF_PIECE]
            others += [*tensors_in(op.epilogue), *(op.scatter.reads if op.scatter else ())]
        refused.update(tensor.layout.storage for tensor in others)
        plain = isinstance(op, Stage | Sample | Attention) or (isinstance(op, Conv) and not op.scatter)
        (written if plain else refused).update(tensor.layout.storage for tensor in op.writes)
    return written - refused


class Lowering:
    """Takes the operators in their order, once their tensors have layouts."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.maps: dict[Tensor, Neighbours] = {}  # by the pairs that the CPU would list from them

    def __call__(self, op: Operator) -> list[Launch]:
        device = self.device
        match op:
            case Stage():
                return stage_kernels(op, device)
            case Scatter():
                return [*fill_rows(device, op), *scatter_kernels(op, device)]
            case SparseConv():
                return conv_kernels(op, device, self.maps[op.pairs])
            case Conv(scatter=Scatter() as scatter) if not takes_any_order(scatter):
                rows = self(dataclasses.replace(op, scatter=None))
                return [*rows, *self(dataclasses.replace(scatter, body=op.output[op.axes]))]
            case Conv():
                return [*(fill_rows(device, op.scatter) if op.scatter else ()), *conv_kernels(op, device)]
            case Sample():
                return sample_kernels(op, device) if op.output.size else []
            case Attention():
                return attention_kernels(op, device) if op.output.size else []
            case Recurrence():
                raise EdgekitError(f"{op.name.upper()} is not supported on a GPU; compile with --set board.gpu=false")
            case CoreCall() if op.function == LIST_PAIRS:
                rows_of, _, _, sources = op.arguments[:4]
                assert isinstance(rows_of, Tensor)
                self.maps[op.writes[0]] = Neighbours(rows_of, sources.var if isinstance(sources, Count) else sources)
            case CoreCall():
                return MASK_KERNELS[op.function](device, *(a.target if isinstance(a, Out) else a for a in op.arguments))
        return []
