"""RapidLiDAR as it is deployed: the same function up to rounding, in a third of the arithmetic.

Linear layers that follow each other are multiplied together, and interpolation commutes with them. So a query's
features are never formed: each layer that needs them reads the grids and the earlier rounds' readings itself.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgekit.completion_config import LEVELS, CompletionConfig

from .rapidlidar import DeformableAttention, RapidLiDAR
from .rapidlidar_grids import FeatureExtractor

MAX_TABLE_BYTES = 2**24  # a larger projected grid would be read from memory, not from a cache
QUERIES_A_CELL = 8  # from which projecting a grid's cells costs less than projecting the queries' readings

Affine = tuple[Tensor, Tensor]  # x @ weight + bias, in float64 while folding


def _affine(layer: nn.Module) -> Affine:
    return layer.get_parameter("weight").detach().double().T, layer.get_parameter("bias").detach().double()


def _then(first: Affine, second: Affine) -> Affine:
    return first[0] @ second[0], first[1] @ second[0] + second[1]


class _Product(nn.Module):
    weight: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("weight", weight.float().contiguous())
        self.register_buffer("bias", None if bias is None else bias.float())

    def forward(self, rows: Tensor) -> Tensor:
        return rows @ self.weight if self.bias is None else rows @ self.weight + self.bias


def _cell_count(config: CompletionConfig, level: int, axes: int) -> int:
    return math.prod(cells >> min(level, len(config.widths) - 1) for cells in config.cells[:axes])


def _raw_levels(config: CompletionConfig) -> int:
    """How many of the finest grids are interpolated before they are projected."""
    cells = [_cell_count(config, level, 3) for level in range(len(config.widths) - 1)]
    return sum(n * QUERIES_A_CELL > config.queries or 4 * n * config.latent > MAX_TABLE_BYTES for n in cells)


class _FromFeatures(nn.Module):
    """A linear layer of the point features, plus products of some other rows."""

    def __init__(self, model: RapidLiDAR, layer: Affine, others: Sequence[Affine] = ()) -> None:
        super().__init__()
        config, self.raw_levels = model.config, _raw_levels(model.config)
        weight, bias = _then(_affine(model.feature_extractor.feature_proj), layer)
        *by_grid, context = weight.split([*config.widths, config.latent])
        self.rows = _Product(torch.cat([*by_grid[: self.raw_levels], *(w for w, _ in others), weight[:0]]))
        self.grids = nn.ModuleList(map(_Product, by_grid[self.raw_levels :]))
        self.context = _Product(context, bias + sum(other_bias for _, other_bias in others))

    def forward(self, grids: Sequence[Tensor], context: Tensor, shares: Tensor, rows: Sequence[Tensor]) -> Tensor:
        """`rows` are the raw levels' readings, and then the others."""
        pairs = zip(self.grids, grids[self.raw_levels :], strict=True)
        tables = [project(grid.permute(0, 2, 3, 4, 1)) for project, grid in pairs]
        tables[-1] = tables[-1] + self.context(context.permute(0, 2, 3, 1))[:, None]  # they share their columns
        first, *rest = (FeatureExtractor.interpolate(table.permute(0, 4, 1, 2, 3), shares) for table in tables)
        return sum(rest, self.rows(torch.cat(list(rows), dim=1)) + first if rows else first)


class _Reader(nn.Module):
    """The readings of one deformable attention, before its output layer."""

    def __init__(self, config: CompletionConfig, attention: DeformableAttention, projections: nn.Module) -> None:
        super().__init__()
        self.heads, self.samples = config.heads, config.samples
        values = [_then(_affine(layer), _affine(attention.value_proj)) for layer in projections.children()]
        self.raw_levels = sum(4 * _cell_count(config, level, 2) * config.latent > MAX_TABLE_BYTES for level in range(3))
        self.tables = nn.ModuleList(_Product(*value) for value in values[self.raw_levels :])
        # A large map is read as it is, and projected head by head. Its bias counts as far as the reading lay inside.
        raw = [part for weight, bias in values[: self.raw_levels] for part in (weight, bias[None])]
        self.by_head = nn.ModuleList(map(_Product, torch.cat(raw).chunk(self.heads, dim=1) if raw else ()))

    @staticmethod
    def controls(config: CompletionConfig, attention: DeformableAttention) -> Affine:
        """Offsets by (level, axis, head, sample), in halves of a map, and then logits by (level, sample, head)."""
        sizes = torch.tensor(
            [[cells >> min(level, LEVELS - 2) for cells in config.cells[:2]] for level in range(LEVELS)]
        )

        def arranged(offsets: Tensor, logits: Tensor) -> Tensor:
            offsets = offsets.unflatten(-1, (*attention.shape, 2)) * 2 / sizes[:, None]
            offsets, logits = offsets.movedim((-3, -1), (-4, -3)), logits.unflatten(-1, attention.shape).movedim(-3, -1)
            return torch.cat([offsets.flatten(-4), logits.flatten(-3)], dim=-1)

        weight, bias = map(arranged, _affine(attention.sampling_offsets), _affine(attention.attention_weights))
        return weight, bias

    def forward(self, maps: Sequence[Tensor], centers: Sequence[Tensor], controls: Tensor) -> Tensor:
        """`centers` are (query, 2) for each level, from -1 to 1."""
        heads, samples, reads = self.heads, self.samples, self.heads * self.samples
        shares = controls[:, 2 * LEVELS * reads :].unflatten(1, (-1, heads)).softmax(dim=1)
        projected, raw = [], []
        for level, (image, center) in enumerate(zip(maps, centers, strict=True)):
            offsets = controls[:, 2 * level * reads : 2 * (level + 1) * reads].unflatten(1, (2, reads))
            at = (offsets + center[:, :, None]).mT
            weights = shares[:, level * samples : (level + 1) * samples].mT  # (query, head, sample)
            if level < self.raw_levels:
                readings = F.grid_sample(image, at[None], align_corners=False)[0].unflatten(2, (heads, samples))
                x, y = (((1 - at[:, :, i].abs()) * (image.shape[3 - i] / 2) + 0.5).clamp(0, 1) for i in range(2))
                inside = ((x * y).unflatten(1, (heads, samples)) * weights).sum(dim=2, keepdim=True)
                raw += [(readings * weights).sum(dim=3).permute(1, 2, 0), inside]
            else:
                table = self.tables[level - self.raw_levels](image[0].permute(1, 2, 0)).unflatten(2, (heads, -1))
                at = at.unflatten(1, (heads, samples)).transpose(0, 1)
                readings = F.grid_sample(table.permute(2, 3, 0, 1), at, align_corners=False)
                projected.append((readings * weights.transpose(0, 1)[:, None]).sum(dim=3))
        total = sum(projected[1:], projected[0]).permute(2, 0, 1)
        if not raw:
            return total.flatten(1)
        parts = [
            project(torch.cat([part[:, head] for part in raw], dim=1)) for head, project in enumerate(self.by_head)
        ]
        return torch.cat([part + total[:, head] for head, part in enumerate(parts)], dim=1)


class Deployed(nn.Module):
    def __init__(self, model: RapidLiDAR) -> None:
        super().__init__()
        self.config = config = model.config
        self.extractor, self.raw_levels = model.feature_extractor, _raw_levels(config)
        first, *rest = model.adaptive_init.displacement_mlp["mlp"].children()
        weight, bias = _affine(first)
        self.displace = _FromFeatures(model, (weight[: config.latent], bias), [(weight[config.latent :], 0 * bias)])
        self.displace_rest = nn.Sequential(*rest)

        network = model.reconstruction
        rounds = [layer for layer in network.deform_attn_layers if isinstance(layer, DeformableAttention)]
        first, *rest = network.residual_mlp.children()

        def from_queries(layer: Affine, rounds_done: int) -> _FromFeatures:
            linear = layer[0], 0 * layer[1]
            return _FromFeatures(model, layer, [_then(_affine(a.output_proj), linear) for a in rounds[:rounds_done]])

        self.controls = nn.ModuleList(from_queries(_Reader.controls(config, a), i) for i, a in enumerate(rounds))
        self.readers = nn.ModuleList(_Reader(config, *pair) for pair in zip(rounds, network.value_projs, strict=True))
        self.residual, self.residual_rest = from_queries(_affine(first), len(rounds)), nn.Sequential(*rest)

        # The refinement normalises its queries, so it has to form them.
        self.refinement = model.refinement
        if self.refinement:
            stages = [layer for layer in self.refinement.deform_attn_layers if isinstance(layer, DeformableAttention)]
            identity = torch.eye(config.latent).double()
            self.queries = from_queries((identity, 0 * identity[0]), len(rounds))
            self.stage_controls = nn.ModuleList(_Product(*_Reader.controls(config, stage)) for stage in stages)
            self.stage_readers = nn.ModuleList(_Reader(config, stage, network.value_projs[-1]) for stage in stages)

    def encode(self, points: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Each map straight after its grid, so that the temporaries of two levels are never held together."""
        grids, maps = [self.extractor.occupancy(points)], []
        for encoder, project in zip(self.extractor.voxel_encoder.encoders, self.extractor.bev_projections, strict=True):
            grids.append(encoder(grids[-1]))
            maps.append(project(grids[-1]))
        return grids[1:], [*maps, self.extractor.bev_head(grids[-1])]

    def forward(self, points: Tensor, seeds: Tensor, noise: Tensor, references: Tensor | None = None) -> tuple[Tensor]:
        """`references` (N, 5) is for the published rule only: the queries round which each one looks."""
        config, extractor = self.config, self.extractor
        grids, maps = self.encode(points)

        def read_grids(places: Tensor) -> tuple[Tensor, list[Tensor]]:
            shares = extractor.shares(places)
            return shares, [extractor.interpolate(grid, shares) for grid in grids[: self.raw_levels]]

        def centers_of(places: Tensor) -> list[Tensor]:
            own = 2 * extractor.shares(places)[:, :2] - 1
            return [own] * LEVELS if references is None else [own.index_select(0, i) for i in references.unbind(1)]

        starts = extractor.into_box(points.index_select(0, seeds) + config.sigma_m * noise)
        shares, rows = read_grids(starts)
        hidden = self.displace(grids, maps[-1], shares, [*rows, starts, *[noise] * config.noise_input])
        places = extractor.into_box(starts + config.s_max_m * self.displace_rest(hidden).tanh())

        (shares, rows), centers = read_grids(places), centers_of(places)
        for controls, reader in zip(self.controls, self.readers, strict=True):
            rows.append(reader(maps, centers, controls(grids, maps[-1], shares, rows)))
        offsets = self.residual_rest(self.residual(grids, maps[-1], shares, rows))
        if self.refinement:
            queries, places = self.queries(grids, maps[-1], shares, rows), places + offsets
            centers, stages = centers_of(places), self.refinement.deform_attn_layers
            for attention, controls, reader, feed_forward in zip(
                stages, self.stage_controls, self.stage_readers, self.refinement.refine_ffns, strict=True
            ):
                output = attention.get_submodule("output_proj")
                queries = feed_forward(queries + output(reader(maps, centers, controls(queries))))
            offsets = self.refinement.residual_mlp(queries)
        return (places[:, None] + offsets.unflatten(1, (-1, 3)),)


def deploy(model: RapidLiDAR) -> Deployed:
    return Deployed(model).eval()
