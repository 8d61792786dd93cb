"""Sparse 3D layers. Voxels are rows, and the C core's maps say which rows are neighbours; -1 is "none".

They export as Gather and MatMul, which the compiler turns into a gather-GEMM that skips what is missing.
"""

from collections.abc import Mapping
from types import ModuleType

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.voxel_config import Pyramid, SparseConvConfig, VoxelBackbone

Maps = Mapping[str, Tensor]
BACKBONE_EPS = 1e-3


def training_kernels() -> ModuleType:
    """Numba takes a second to import, which compiling should not pay."""
    from . import sparse_training

    return sparse_training


def take(table: Tensor, rows: Tensor) -> Tensor:
    """table[rows], as one ONNX Gather."""
    return functional.embedding(rows if torch.compiler.is_exporting() else rows % len(table), table)


def take_or_zero(table: Tensor, rows: Tensor) -> Tensor:
    return take(torch.cat([table, table.new_zeros(1, table.shape[1])]), rows)


class SparseConv(nn.Linear):
    """Submanifold or strided, as its map has it. The weight is (outputs, taps * inputs)."""

    def __init__(self, taps: int, inputs: int, outputs: int, bias: bool = False) -> None:
        super().__init__(taps * inputs, outputs, bias)

    def forward(self, rows: Tensor, neighbours: Tensor) -> Tensor:  # type: ignore[override]
        if self.training and rows.device.type == "cpu":
            result = training_kernels().sparse_product(rows, neighbours, self.weight)
            return result if self.bias is None else result + self.bias
        return super().forward(take_or_zero(rows, neighbours).flatten(1))


class NormalisedConv(nn.Module):
    def __init__(self, taps: int, inputs: int, outputs: int, activation: type[nn.Module] = nn.ReLU) -> None:
        super().__init__()
        self.conv, self.norm = SparseConv(taps, inputs, outputs), RowNorm(outputs)
        self.activation = activation()

    def forward(self, rows: Tensor, neighbours: Tensor) -> Tensor:
        return self.activation(self.norm(self.conv(rows, neighbours)))


class RowNorm(nn.BatchNorm1d):
    """A level of a training batch may have a single voxel, which has no statistics."""

    def __init__(self, width: int) -> None:
        super().__init__(width, BACKBONE_EPS)

    def forward(self, rows: Tensor) -> Tensor:
        if self.training and len(rows) < 2:
            return functional.batch_norm(
                rows, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
            )
        return super().forward(rows)


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = NormalisedConv(27, width, width), NormalisedConv(27, width, width, nn.Identity)

    def forward(self, rows: Tensor, neighbours: Tensor) -> Tensor:
        return torch.relu(self.second(self.first(rows, neighbours), neighbours) + rows)


class VoxelNetwork(nn.Module):
    """From the first level's rows to a row of `width` channels for each occupied pixel: a stem, `body` and a
    convolution along z, whose layers are then stacked, lowest first."""

    def __init__(
        self, config: VoxelBackbone, pyramid: Pyramid, features: int, last_width: int, activation: type[nn.Module]
    ) -> None:
        super().__init__()
        taps, self.stem_map = config.stem_side**3, "stem" if config.stem_side == 5 else "neighbours_0"
        self.stem = NormalisedConv(taps, features, config.encoder[0].width, activation) if taps > 1 else None
        self.output = NormalisedConv(pyramid.output.taps, last_width, config.output_width)
        self.width = config.output_width * pyramid.output.coarse.size[2]

    def body(self, rows: Tensor, maps: Maps) -> Tensor:
        raise NotImplementedError

    def forward(self, rows: Tensor, maps: Maps) -> Tensor:
        rows = self.stem(rows, maps[self.stem_map]) if self.stem else rows
        rows = self.output(self.body(rows, maps), maps["layers"])
        return take_or_zero(rows, maps["stacks"]).flatten(1) if "stacks" in maps else rows


class SparseConvNetwork(VoxelNetwork):
    """SECOND's backbone, as CenterPoint uses it."""

    def __init__(self, config: SparseConvConfig, pyramid: Pyramid, features: int) -> None:
        levels = config.encoder
        super().__init__(config, pyramid, features, levels[-1].width, nn.ReLU)

        def block(width: int) -> nn.Module:
            return ResidualBlock(width) if config.block == "residual" else NormalisedConv(27, width, width)

        steps = zip(pyramid.downs, levels, levels[1:], strict=False)
        self.downs = nn.ModuleList(NormalisedConv(down.taps, fine.width, coarse.width) for down, fine, coarse in steps)
        self.levels = nn.ModuleList(nn.ModuleList(block(level.width) for _ in range(level.blocks)) for level in levels)

    def body(self, rows: Tensor, maps: Maps) -> Tensor:
        for index, blocks in enumerate(self.levels):
            rows = self.downs[index - 1](rows, maps[f"children_{index}"]) if index else rows
            for block in blocks.children():
                rows = block(rows, maps[f"neighbours_{index}"])
        return rows
