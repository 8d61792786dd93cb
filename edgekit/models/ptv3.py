"""Point Transformer V3 as a detector's backbone. Orders, patches and pooling come from the C core, as maps."""

import itertools
import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.voxel_config import PTv3Config, Pyramid

from .sparse import Maps, RowNorm, SparseConv, VoxelNetwork, take, take_or_zero, training_kernels


def projection(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), RowNorm(outputs), nn.GELU())


class PatchAttention(nn.Module):
    def __init__(self, width: int, head_width: int) -> None:
        super().__init__()
        self.head_width = head_width
        self.qkv, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, rows: Tensor, patches: Tensor, places: Tensor) -> Tensor:
        heads = self.qkv(take(rows, patches)).unflatten(2, (-1, self.head_width)).transpose(1, 2)
        queries, keys, values = heads.chunk(3, dim=1)
        # Padding gets no weight, so it cannot change a real voxel's result.
        bias = torch.where(patches < 0, -math.inf, 0.0)[:, None, None]
        if torch.compiler.is_exporting():
            mixed = (queries @ keys.mT * self.head_width**-0.5 + bias).softmax(-1) @ values
        else:
            mixed = functional.scaled_dot_product_attention(queries, keys, values, bias)
        return self.project(take(mixed.transpose(1, 2).reshape(-1, rows.shape[1]), places))


class Block(nn.Module):
    def __init__(self, width: int, config: PTv3Config) -> None:
        super().__init__()
        hidden = config.mlp_ratio * width
        self.conv = SparseConv(27, width, width)
        self.position = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))
        self.norm, self.attention = nn.LayerNorm(width), PatchAttention(width, config.head_width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))

    def forward(self, rows: Tensor, neighbours: Tensor, patches: Tensor, places: Tensor) -> Tensor:
        rows = rows + self.position(self.conv(rows, neighbours))
        rows = rows + self.attention(self.norm(rows), patches, places)
        return rows + self.mlp(rows)


class Pooling(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.project, self.norm = nn.Linear(inputs, outputs, bias=False), RowNorm(outputs)

    def forward(self, rows: Tensor, children: Tensor) -> Tensor:
        rows = self.project(rows)
        if self.training and rows.device.type == "cpu":
            return functional.gelu(self.norm(training_kernels().sparse_maximum(rows, children)))
        present = torch.where(children < 0, children.amax(1, keepdim=True), children)  # a repeat changes no maximum
        return functional.gelu(self.norm(take(rows, present).amax(1)))


class Unpooling(nn.Module):
    def __init__(self, coarse: int, skip: int, outputs: int) -> None:
        super().__init__()
        self.coarse, self.skip = projection(coarse, outputs), projection(skip, outputs)

    def forward(self, rows: Tensor, skip: Tensor, parents: Tensor) -> Tensor:
        return self.skip(skip) + take_or_zero(self.coarse(rows), parents)


class PTv3(VoxelNetwork):
    def __init__(self, config: PTv3Config, pyramid: Pyramid, features: int) -> None:
        self.stages = stages = config.stages
        super().__init__(config, pyramid, features, stages[-1][1], nn.GELU)
        self.steps = nn.ModuleList(
            Pooling(before, width) if level > last else Unpooling(before, stages[level][1], width)
            for (last, before, _), (level, width, _) in itertools.pairwise(stages)
        )
        self.blocks = nn.ModuleList(nn.ModuleList(Block(width, config) for _ in curves) for _, width, curves in stages)

    def body(self, rows: Tensor, maps: Maps) -> Tensor:
        skips: dict[int, Tensor] = {}
        for (level, _, curves), step, blocks in zip(self.stages, [None, *self.steps], self.blocks, strict=True):
            if isinstance(step, Pooling):
                rows = step(rows, maps[f"children_{level}"])
            elif step:
                rows = step(rows, skips[level], maps[f"parents_{level}"])
            for curve, block in zip(curves, blocks.children(), strict=True):
                order = maps[f"patches_{level}_{curve}"], maps[f"places_{level}_{curve}"]
                rows = block(rows, maps[f"neighbours_{level}"], *order)
            skips[level] = rows
        return rows
