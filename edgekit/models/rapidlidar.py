"""RapidLiDAR (arXiv 2608.16490): moves copies of a scan's points to where the whole scene has surfaces.

This is the plain form, for one scan. Modules are named as in the authors' checkpoints.
"""

import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgekit.completion_config import LEVELS, CompletionConfig

from .rapidlidar_grids import FeatureExtractor

BLOCK_QUERIES = 10_000  # at the published size, the readings of all queries at once would take 7.4 GB


def _mlp(*widths: int) -> nn.Sequential:
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class AdaptiveInit(nn.Module):
    def __init__(self, config: CompletionConfig) -> None:
        super().__init__()
        self.s_max_m, self.noise_input = config.s_max_m, config.noise_input
        mlp = _mlp(config.latent + 3 + 3 * config.noise_input, *config.displacement_widths, 3)
        self.displacement_mlp = nn.ModuleDict({"mlp": mlp})

    def forward(self, features: Tensor, starts: Tensor, noise: Tensor) -> Tensor:
        inputs = [features, starts, noise] if self.noise_input else [features, starts]
        return starts + self.s_max_m * self.displacement_mlp["mlp"](torch.cat(inputs, dim=1)).tanh()


class DeformableAttention(nn.Module):
    def __init__(self, config: CompletionConfig) -> None:
        super().__init__()
        self.shape = config.heads, LEVELS, config.samples
        reads = config.heads * LEVELS * config.samples
        self.sampling_offsets = nn.Linear(config.latent, 2 * reads)
        self.attention_weights = nn.Linear(config.latent, reads)
        self.value_proj = nn.Linear(config.latent, config.latent)
        self.output_proj = nn.Linear(config.latent, config.latent)

    def forward(self, queries: Tensor, tables: Sequence[Tensor], references: Tensor) -> Tensor:
        """`tables` are (y, x, latent). `references` (query, level, 2) are x and y as shares of the box."""
        heads = self.shape[0]
        values = [self.value_proj(table).permute(2, 0, 1).unflatten(0, (heads, -1)).contiguous() for table in tables]
        blocks = zip(queries.split(BLOCK_QUERIES), references.split(BLOCK_QUERIES), strict=True)
        readings = [self._read(values, around, *self.samples(block)) for block, around in blocks]
        return queries + self.output_proj(torch.cat(readings))

    def samples(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Offsets in pixels (query, head, level, sample, 2), and the weight of each."""
        offsets = self.sampling_offsets(queries).unflatten(1, (*self.shape, 2))
        weights = self.attention_weights(queries).unflatten(1, (self.shape[0], -1)).softmax(dim=2)
        return offsets, weights.unflatten(2, self.shape[1:])

    @staticmethod
    def _read(values: list[Tensor], references: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
        readings = []
        for level, value in enumerate(values):
            size = offsets.new_tensor([value.shape[3], value.shape[2]])
            shares = references[:, None, level, None] + offsets[:, :, level] / size
            readings.append(F.grid_sample(value, 2 * shares.transpose(0, 1) - 1, align_corners=False))
        weighted = torch.cat(readings, dim=3) * weights.flatten(2).transpose(0, 1)[:, None]
        return weighted.sum(dim=3).flatten(0, 1).T


class Reconstruction(nn.Module):
    def __init__(self, config: CompletionConfig) -> None:
        super().__init__()
        self.deform_attn_layers = nn.ModuleList(DeformableAttention(config) for _ in range(config.rounds))
        self.value_projs = nn.ModuleList(
            nn.ModuleList(nn.Linear(width, config.latent) for width in (*config.widths, config.latent))
            for _ in range(config.rounds)
        )
        points = 1 if config.refinement_stages else config.points_per_query
        self.residual_mlp = _mlp(config.latent, *config.residual_widths, 3 * points)

    def forward(self, queries: Tensor, maps: list[Tensor], references: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The queries after the last round, and that round's tables."""
        for attend, projections in zip(self.deform_attn_layers, self.value_projs, strict=True):
            pairs = zip(projections.children(), maps, strict=True)
            tables = [project(image[0].permute(1, 2, 0)) for project, image in pairs]
            queries = attend(queries, tables, references)
        return queries, tables


class FeedForward(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        # The empty slot keeps the checkpoints' numbering.
        self.ffn = nn.Sequential(nn.Linear(width, width // 2), nn.GELU(), nn.Identity(), nn.Linear(width // 2, width))
        self.norm2 = nn.LayerNorm(width)

    def forward(self, queries: Tensor) -> Tensor:
        queries = self.norm1(queries)
        return self.norm2(queries + self.ffn(queries))


class Refinement(nn.Module):
    def __init__(self, config: CompletionConfig) -> None:
        super().__init__()
        self.deform_attn_layers = nn.ModuleList(DeformableAttention(config) for _ in range(config.refinement_stages))
        self.refine_ffns = nn.ModuleList(FeedForward(config.latent) for _ in range(config.refinement_stages))
        self.residual_mlp = _mlp(config.latent, *config.residual_widths, 3 * config.points_per_query)

    def forward(self, queries: Tensor, tables: list[Tensor], references: Tensor) -> Tensor:
        for attend, feed_forward in zip(self.deform_attn_layers, self.refine_ffns, strict=True):
            queries = feed_forward(attend(queries, tables, references))
        return self.residual_mlp(queries)


class RapidLiDAR(nn.Module):
    def __init__(self, config: CompletionConfig) -> None:
        super().__init__()
        self.config = config
        self.feature_extractor = FeatureExtractor(config)
        self.adaptive_init = AdaptiveInit(config)
        self.reconstruction = Reconstruction(config)
        self.refinement = Refinement(config) if config.refinement_stages else None

    def forward(self, points: Tensor, seeds: Tensor, noise: Tensor) -> Tensor:
        """Points (M, 3), a row of them for each query (N,) and unit normal noise (N, 3) give (N, K, 3)."""
        extractor = self.feature_extractor
        grids, maps = extractor(points)
        starts = extractor.into_box(points[seeds] + self.config.sigma_m * noise)
        moved = self.adaptive_init(extractor.point_features(grids, maps[-1], starts), starts, noise)
        places = extractor.into_box(moved)
        queries = extractor.point_features(grids, maps[-1], places)
        queries, tables = self.reconstruction(queries, maps, self.references(places))
        offsets = self.reconstruction.residual_mlp(queries)
        if self.refinement is not None:
            places = places + offsets
            offsets = self.refinement(queries, tables, self.references(places))
        return places[:, None] + offsets.unflatten(1, (-1, 3))

    def references(self, places: Tensor) -> Tensor:
        """Where each query looks at each level. By the published rule, query n looks round query (5n + level) mod N."""
        shares = self.feature_extractor.shares(places)[:, :2]
        if self.config.references == "published":
            return shares.repeat(LEVELS, 1).view(-1, LEVELS, 2)
        return shares[:, None].expand(-1, LEVELS, -1)
