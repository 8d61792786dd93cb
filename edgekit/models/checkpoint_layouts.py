"""What OpenPCDet, MMDetection3D and the original CenterPoint call each layer of a CenterPoint."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from edgekit.detector_config import DetectorConfig
from edgekit.voxel_config import SparseConvConfig


class Names(NamedTuple):
    """A convolution or linear layer, and the BatchNorm after it."""

    conv: str
    norm: str | None = None


class Layer(NamedTuple):
    role: str  # says which conventions apply to its weights
    ours: Names
    theirs: Names


def _pair(prefix: str, conv: int | str = 0, norm: int | str = 1) -> Names:
    return Names(f"{prefix}.{conv}", f"{prefix}.{norm}")


@dataclass(frozen=True)
class Layout:
    """OpenPCDet's nesting. The other two projects change some of it."""

    title: str
    pillars: str
    sparse: str
    stages: str
    neck: str
    head: str
    groups: str
    branches: tuple[str, ...]  # heat map, offset, z, size, yaw, velocity
    sparse_output: str = "conv_out"
    padding_layers: int = 1  # in front of a stage's convolutions
    head_parts: tuple[int | str, int | str] = (0, 1)

    @property
    def roots(self) -> set[str]:
        return {self.pillars, self.sparse, self.stages, self.neck, self.head}

    def down(self, voxels: SparseConvConfig, level: int) -> Names:
        return _pair(f"{self.sparse}.conv{level + 1}.0")

    def block(self, voxels: SparseConvConfig, level: int, index: int) -> str:
        return f"{self.sparse}.conv{level + 1}.{index + (level > 0)}"

    def branch(self, prefix: str) -> tuple[Names, Names]:
        return _pair(f"{prefix}.0", *self.head_parts), Names(f"{prefix}.1")

    def layers(self, config: DetectorConfig) -> Iterator[Layer]:
        if isinstance(config.voxels, SparseConvConfig):
            yield from self._sparse_layers(config.voxels)
        else:
            for index, (role, name) in enumerate(
                [("points", "encoder"), ("", "second_encoder")][: config.pillar_layers]
            ):
                yield Layer(role, _pair(f"trunk.{name}"), _pair(f"{self.pillars}.pfn_layers.{index}", "linear", "norm"))
        for index, stage in enumerate(config.stages):
            for conv in range(stage.convs):
                at = 3 * conv + self.padding_layers
                theirs = _pair(f"{self.stages}.blocks.{index}", at, at + 1)
                yield Layer("" if index or conv else "image", _pair(f"trunk.stages.{index}.{conv}"), theirs)
            yield Layer("neck", _pair(f"trunk.neck.{index}"), _pair(f"{self.neck}.deblocks.{index}"))
        yield Layer("", _pair("trunk.shared"), _pair(f"{self.head}.shared_conv", *self.head_parts))
        for group in range(len(config.groups)):
            ours = {"heatmap": f"trunk.heatmaps.{group}"}
            ours |= {role: f"regression.groups.{group}.{index}" for index, role in enumerate(config.branches)}
            for (role, prefix), name in zip(ours.items(), self.branches, strict=False):
                hidden, last = self.branch(f"{self.head}.{self.groups}.{group}.{name}")
                yield Layer("", _pair(f"{prefix}.0"), hidden)
                yield Layer(role, Names(f"{prefix}.1"), last)

    def _sparse_layers(self, voxels: SparseConvConfig) -> Iterator[Layer]:
        def layer(ours: str, theirs: Names, role: str = "sparse") -> Layer:
            return Layer(role, _pair(f"trunk.voxels.{ours}", "conv", "norm"), theirs)

        yield layer("stem", _pair(f"{self.sparse}.conv_input"), "stem")
        for level, sizes in enumerate(voxels.encoder):
            if level:
                yield layer(f"downs.{level - 1}", self.down(voxels, level))
            for index in range(sizes.blocks):
                ours, theirs = f"levels.{level}.{index}", self.block(voxels, level, index)
                if voxels.block == "plain":
                    yield layer(ours, _pair(theirs))
                else:
                    yield layer(f"{ours}.first", _pair(theirs, "conv1", "bn1"))
                    yield layer(f"{ours}.second", _pair(theirs, "conv2", "bn2"))
        yield layer("output", _pair(f"{self.sparse}.{self.sparse_output}"), "sparse output")


class _MMDetection3D(Layout):
    """With residual blocks, a strided convolution ends the level before. With plain ones, it starts its own."""

    def down(self, voxels: SparseConvConfig, level: int) -> Names:
        if voxels.block == "plain":
            return _pair(self.block(voxels, level, -1))
        return _pair(self.block(voxels, level - 1, voxels.encoder[level - 1].blocks))

    def block(self, voxels: SparseConvConfig, level: int, index: int) -> str:
        return (
            f"{self.sparse}.encoder_layers.encoder_layer{level + 1}.{index + (level > 0 and voxels.block == 'plain')}"
        )


class _Original(Layout):
    """It lists convolution, BatchNorm and ReLU in line, where the others nest them."""

    def down(self, voxels: SparseConvConfig, level: int) -> Names:
        return _pair(f"{self.sparse}.conv{level + 1}")

    def block(self, voxels: SparseConvConfig, level: int, index: int) -> str:
        return f"{self.sparse}.conv{level + 1}.{index + 3 * (level > 0)}"

    def branch(self, prefix: str) -> tuple[Names, Names]:
        return _pair(prefix), Names(f"{prefix}.3")


LAYOUTS = {
    "openpcdet": Layout(
        "OpenPCDet",
        pillars="vfe",
        sparse="backbone_3d",
        stages="backbone_2d",
        neck="backbone_2d",
        head="dense_head",
        groups="heads_list",
        branches=("hm", "center", "center_z", "dim", "rot", "vel"),
    ),
    "mmdet3d": _MMDetection3D(
        "MMDetection3D",
        pillars="pts_voxel_encoder",
        sparse="pts_middle_encoder",
        stages="pts_backbone",
        neck="pts_neck",
        head="pts_bbox_head",
        groups="task_heads",
        branches=("heatmap", "reg", "height", "dim", "rot", "vel"),
        padding_layers=0,
        head_parts=("conv", "bn"),
    ),
    "original": _Original(
        "the original CenterPoint",
        pillars="reader",
        sparse="backbone",
        stages="neck",
        neck="neck",
        head="bbox_head",
        groups="tasks",
        branches=("hm", "reg", "height", "dim", "rot", "vel"),
        sparse_output="extra_conv",
    ),
}

# Parts of key names that mark a network which is not a plain CenterPoint.
UNSUPPORTED = {
    "a second stage": r"^(roi_head|second_stage|single_det|pfe|point_head)\.",
    "a head with deformable convolutions (DCN)": r"\.feature_adapt_(cls|reg)\.",
    "an IoU branch": r"\.(heads_list|task_heads|tasks)\.\d+\.iou\.",
    "an anchor head": r"head\.(.*\.)?(conv_cls|conv_box|conv_reg|rpn_heads)\.",
    "a camera branch": r"^(img_backbone|image_backbone)\.",
}
