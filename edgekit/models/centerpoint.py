"""CenterPoint on pillars or voxels. It is two graphs, `Trunk` and `Regression`, with the choice of cells between."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from edgekit.detector_config import DetectorConfig
from edgekit.voxel_config import PTv3Config
from edgekit_runtime import EdgekitError

from .ptv3 import PTv3
from .sparse import BACKBONE_EPS, Maps, SparseConvNetwork, VoxelNetwork, take

HEATMAP_PRIOR_LOGIT = -2.19
HEAD_EPS = 1e-5


def normalised(layer: nn.Conv2d | nn.ConvTranspose2d, eps: float = BACKBONE_EPS) -> nn.Sequential:
    return nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels, eps), nn.ReLU(inplace=True))


def conv3x3(inputs: int, outputs: int, stride: int = 1, eps: float = BACKBONE_EPS) -> nn.Sequential:
    return normalised(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), eps)


def resample(inputs: int, outputs: int, stride: int, wanted_stride: int) -> nn.Sequential:
    if stride > wanted_stride:
        factor = stride // wanted_stride
        return normalised(nn.ConvTranspose2d(inputs, outputs, factor, factor, bias=False))
    factor = wanted_stride // stride
    return normalised(nn.Conv2d(inputs, outputs, factor, factor, bias=False))


def branch(config: DetectorConfig, outputs: int, bias: float = 0.0) -> nn.Sequential:
    width = config.head_width
    last = nn.Conv2d(width, outputs, 3, padding=1) if config.head == "branches" else nn.Conv2d(width, outputs, 1)
    assert last.bias is not None
    nn.init.constant_(last.bias, bias)
    return nn.Sequential(conv3x3(width, width, eps=HEAD_EPS), last)


def point_layer(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs, BACKBONE_EPS), nn.ReLU())


def slot_maxima(rows: Tensor, slots: Tensor, count: int) -> Tensor:
    """For each of `count` slots, the maximum of zero and its rows."""
    return rows.new_zeros(count, rows.shape[1]).scatter_reduce_(0, slots.long()[:, None].expand_as(rows), rows, "amax")


class Trunk(nn.Module):
    """From the front end's rows and maps to the shared feature map and each group's heat-map logits.

    `encoder` takes each point's features. Without one, `voxels` takes their mean in each voxel. `second_encoder`
    takes what `encoder` gives for a point, and the maximum of that over its pillar.
    """

    def __init__(self, config: DetectorConfig) -> None:
        super().__init__()
        backbone, features, stride = config.voxels, len(config.features), config.image_stride
        self.image_shape = [side // stride for side in config.grid_shape]
        self.concatenate = config.neck == "concat"
        width = backbone.encoder[0].width if backbone else config.pillar_width
        assert width
        self.encoder: nn.Sequential | None = None
        if not backbone or backbone.stem == "points":
            self.encoder = point_layer(features, width // config.pillar_layers)
        self.second_encoder = point_layer(width // 2 * 2, width) if config.pillar_layers == 2 else None
        self.voxels: VoxelNetwork | None = None
        if isinstance(backbone, PTv3Config):
            self.voxels = PTv3(backbone, config.pyramid, features)
        elif backbone:
            self.voxels = SparseConvNetwork(backbone, config.pyramid, features)
        width = self.voxels.width if self.voxels else width
        self.stages = nn.ModuleList()
        self.neck = nn.ModuleDict()
        for index, stage in enumerate(config.stages):
            rest = (conv3x3(stage.width, stage.width) for _ in range(stage.convs - 1))
            self.stages.append(nn.Sequential(conv3x3(width, stage.width, stage.stride), *rest))
            width, stride = stage.width, stride * stage.stride
            if self.concatenate or stride >= config.head_stride:
                fits = not self.concatenate and (width, stride) == (config.neck_width, config.head_stride)
                layer = nn.Identity() if fits else resample(width, config.neck_width, stride, config.head_stride)
                self.neck[str(index)] = layer
        neck_width = config.neck_width * (len(self.neck) if self.concatenate else 1)
        self.shared = conv3x3(neck_width, config.head_width, eps=HEAD_EPS)
        self.heatmaps = nn.ModuleList(branch(config, len(group), HEATMAP_PRIOR_LOGIT) for group in config.groups)

    def image(self, inputs: Maps, shape: Sequence[int]) -> Tensor:
        """The bird's-eye image for (batch, rows, columns); the input `cells` indexes that shape, flattened."""
        rows = self.encoder(inputs["features"]) if self.encoder else inputs["features"]
        if self.second_encoder:
            slots, count = inputs["point_voxels"], inputs["cells"].shape[0]
            rows = self.second_encoder(torch.cat([rows, take(slot_maxima(rows, slots, count), slots)], 1))
            rows = slot_maxima(rows, slots, count)
        elif self.encoder and self.voxels:
            rows = slot_maxima(rows, inputs["point_voxels"], inputs["neighbours_0"].shape[0])
        rows = self.voxels(rows, inputs) if self.voxels else rows
        return slot_maxima(rows, inputs["cells"], math.prod(shape)).reshape(*shape, -1).permute(0, 3, 1, 2)

    def backbone(self, image: Tensor) -> Tensor:
        levels = []
        for index, stage in enumerate(self.stages):
            image = stage(image)
            if str(index) in self.neck:
                levels.append(self.neck[str(index)](image))
        return self.shared(torch.cat(levels, 1) if self.concatenate else sum(levels[1:], levels[0]))

    def forward(self, inputs: Maps) -> tuple[Tensor, ...]:
        shared = self.backbone(self.image(inputs, (1, *self.image_shape)))
        return shared, *(heatmap(shared) for heatmap in self.heatmaps)


class Regression(nn.Module):
    """Each group's box parameters at its chosen cells."""

    def __init__(self, config: DetectorConfig) -> None:
        super().__init__()
        channels = config.branches.values() if config.head == "branches" else (config.box_channels,)
        self.groups = nn.ModuleList(nn.ModuleList(branch(config, n) for n in channels) for _ in config.groups)

    def dense(self, shared: Tensor) -> list[Tensor]:
        return [torch.cat([head(shared) for head in group.children()], 1) for group in self.groups]

    def forward(self, shared: Tensor, *cells: Tensor) -> tuple[Tensor, ...]:
        rows = (boxes.permute(0, 2, 3, 1).flatten(0, 2) for boxes in self.dense(shared))
        return tuple(boxes.index_select(0, chosen) for boxes, chosen in zip(rows, cells, strict=True))


class CenterPoint(nn.Module):
    def __init__(self, config: DetectorConfig) -> None:
        super().__init__()
        if not config.stages:
            raise EdgekitError(
                "this pipeline describes no network, so it takes only an ONNX file as its detector; "
                "for other weights or to train, give detector.stages, neck_width and head_width"
            )
        self.trunk = Trunk(config)
        self.regression = Regression(config)
