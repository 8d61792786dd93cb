"""The grid networks of RapidLiDAR. Grids are (1, channel, z, y, x) and maps (1, channel, y, x)."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgekit.completion_config import CONTEXT_HEADS, NORM_GROUPS, CompletionConfig


def _norm(width: int) -> nn.GroupNorm:
    return nn.GroupNorm(NORM_GROUPS if width >= NORM_GROUPS else 1, width)


def _named(**modules: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(modules))


def _single_conv(inputs: int, width: int) -> nn.Sequential:
    return _named(groupnorm=_norm(inputs), conv=nn.Conv3d(inputs, width, 3, padding=1, bias=False), relu=nn.ReLU())


class VoxelEncoder(nn.Module):
    def __init__(self, config: CompletionConfig) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(
            _named(
                pooling=nn.MaxPool3d(2) if level else nn.Identity(),
                basic_module=_named(SingleConv1=_single_conv(inputs, middle), SingleConv2=_single_conv(middle, width)),
            )
            for level, (inputs, middle, width) in enumerate(
                zip((1, *config.widths), config.middle_widths, config.widths, strict=False)
            )
        )

    def forward(self, occupancy: Tensor) -> list[Tensor]:
        grids = [occupancy]
        for encoder in self.encoders:
            grids.append(encoder(grids[-1]))
        return grids[1:]


class BevProjection(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.reduce = nn.Sequential()
        for _ in range(2):
            along_z = nn.Conv3d(width, width, (3, 1, 1), stride=(2, 1, 1), padding=(1, 0, 0), bias=False)
            self.reduce.extend([along_z, _norm(width), nn.ReLU()])

    def forward(self, grid: Tensor) -> Tensor:
        return self.reduce(grid).mean(dim=2)


class BevHead(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.Conv2d(inputs, width, 1, bias=False), _norm(width), nn.ReLU())
        self.context_attn = nn.MultiheadAttention(width, CONTEXT_HEADS, batch_first=True)
        self.context_norm = nn.LayerNorm(width)
        self.refine = nn.Sequential()
        for _ in range(2):
            self.refine.extend([nn.Conv2d(width, width, 3, padding=1, bias=False), _norm(width), nn.ReLU()])

    def forward(self, grid: Tensor) -> Tensor:
        image = self.project(grid.flatten(1, 2))
        tokens = image.flatten(2).mT
        tokens = self.context_norm(tokens + self.context_attn(tokens, tokens, tokens, need_weights=False)[0])
        image = tokens.mT.reshape(image.shape)
        return image + self.refine(image)


class FeatureExtractor(nn.Module):
    min_m: Tensor
    max_m: Tensor
    voxel_m: Tensor
    last_cell: Tensor

    def __init__(self, config: CompletionConfig) -> None:
        super().__init__()
        self.cells = config.cells
        for name in ("min_m", "max_m", "voxel_m"):
            self.register_buffer(name, torch.tensor(getattr(config, name)), persistent=False)
        self.register_buffer("last_cell", torch.tensor(self.cells) - 1.0, persistent=False)
        self.voxel_encoder = VoxelEncoder(config)
        self.bev_head = BevHead(config.widths[-1] * (self.cells[2] // 8), config.latent)
        self.bev_projections = nn.ModuleList(BevProjection(width) for width in config.widths)
        self.feature_proj = nn.Linear(sum(config.widths) + config.latent, config.latent)

    def forward(self, points: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The four grids and the five maps."""
        grids = self.voxel_encoder(self.occupancy(points))
        maps = [project(grid) for project, grid in zip(self.bev_projections, grids, strict=True)]
        return grids, [*maps, self.bev_head(grids[-1])]

    def occupancy(self, points: Tensor) -> Tensor:
        """Points outside the box mark its border cells."""
        columns, rows, layers = self.cells
        x, y, z = torch.minimum(((points - self.min_m) / self.voxel_m).relu(), self.last_cell).long().unbind(1)
        flat = points.new_zeros(layers * rows * columns).scatter(0, (z * rows + y) * columns + x, 1.0)
        return flat.view(1, 1, layers, rows, columns)

    def into_box(self, points: Tensor) -> Tensor:
        return points.clamp(self.min_m, self.max_m)

    def shares(self, points: Tensor) -> Tensor:
        """From 0 to 1 across the box."""
        return ((points - self.min_m) / (self.max_m - self.min_m)).clamp(0, 1)

    def point_features(self, grids: list[Tensor], context: Tensor, points: Tensor) -> Tensor:
        """`context` is the last map."""
        shares = self.shares(points)
        return self.feature_proj(torch.cat([self.interpolate(grid, shares) for grid in (*grids, context)], dim=1))

    @staticmethod
    def interpolate(grid: Tensor, shares: Tensor) -> Tensor:
        """A row for each point. Share 0 is the middle of the first cell, and 1 that of the last."""
        axes = grid.ndim - 2
        at = (2 * shares[:, :axes] - 1).view(*[1] * axes, -1, axes)
        return F.grid_sample(grid, at, padding_mode="border", align_corners=True).flatten(2)[0].T
