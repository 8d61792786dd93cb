"""The [detector] table: a CenterPoint on pillars or on voxels."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from edgekit_runtime.errors import unknown_name
from edgekit_runtime.stages import FEATURES

from .table import Table, Width, off_by_default
from .voxel_config import PTv3Config, Pyramid, SparseConvConfig

MAX_GRID_SIDE = 4096
Range = tuple[float, float, float, float, float, float]  # x, y, z minimum, then maximum


class StageConfig(Table):
    width: Width
    stride: int = Field(2, ge=1, le=2)
    convs: int = Field(ge=1, le=32)


class CheckpointConfig(Table):
    """Whose checkpoints the pipeline describes. A choice that is left out is the file's own, or else the stock one."""

    project: Literal["openpcdet", "mmdet3d", "mmdet3d-0.x", "original"]
    legacy_pillars: bool | None = None
    transposed_1x1_neck: bool | None = None


class DetectorConfig(Table):
    """A pipeline for a user's own ONNX network may leave out the stages and the widths."""

    weights: Path | None = None
    groups: list[Annotated[list[str], Field(min_length=1)]] = Field(min_length=1, max_length=16)
    range_m: Range
    cell_m: float = Field(gt=0)
    ground_z_m: float = 0.0
    frame_yaw_deg: float = off_by_default(0.0, ge=-360, le=360)
    intensity_max: float = Field(1.0, gt=0)
    features: list[str] = Field(min_length=1, max_length=len(FEATURES))
    max_cell_points: int | None = Field(None, ge=1, le=255)
    pillar_width: Width | None = None
    pillar_layers: Literal[1, 2] = off_by_default(1)
    empty_slots: bool = off_by_default(False)
    filter_z: bool = off_by_default(True)
    voxels: Annotated[SparseConvConfig | PTv3Config, Field(discriminator="backbone")] | None = None
    stages: list[StageConfig] = off_by_default([], min_length=1, max_length=8)
    neck: Literal["concat", "add"] = "concat"
    neck_width: Width = off_by_default(0)
    head_stride: int = Field(4, ge=1)
    head_width: Width = off_by_default(0)
    head: Literal["branches", "joint"] = "branches"
    axis: bool = False
    velocity: bool = off_by_default(True)
    min_score: float = Field(0.1, gt=0, lt=1)
    peaks_only: bool = False
    best_class_only: bool = off_by_default(False)
    max_candidates: int = Field(500, ge=1, le=10_000)
    max_boxes: int = Field(83, ge=1, le=10_000)
    max_iou: float = Field(0.2, ge=0, le=1)
    circle_nms_m2: tuple[Annotated[float, Field(gt=0, le=1e6)], ...] = off_by_default(())
    center_range_m: Range | None = off_by_default(None)
    checkpoint: CheckpointConfig | None = off_by_default(None)

    @property
    def classes(self) -> list[str]:
        return [name for group in self.groups for name in group]

    @property
    def grid_shape(self) -> tuple[int, int]:
        """Rows (along y) and columns (along x)."""
        rows, columns = (round((self.range_m[3 + axis] - self.range_m[axis]) / self.cell_m) for axis in (1, 0))
        return rows, columns

    @property
    def layers(self) -> int:
        """Zero for pillars."""
        return round((self.range_m[5] - self.range_m[2]) / self.voxels.layer_m) if self.voxels else 0

    @property
    def pyramid(self) -> Pyramid:
        assert self.voxels
        rows, columns = self.grid_shape
        return self.voxels.pyramid((columns, rows, self.layers))

    @property
    def image_stride(self) -> int:
        """Cells along the side of a pixel of the bird's-eye image."""
        return 2**self.voxels.last_level if self.voxels else 1

    @property
    def total_stride(self) -> int:
        """Of the coarsest level or stage."""
        coarsest_level = 2 ** (len(self.voxels.levels) - 1) if self.voxels else 1
        return max(self.stages_stride, coarsest_level)

    @property
    def stages_stride(self) -> int:
        if not self.stages:
            return max(self.image_stride, self.head_stride)
        return self.image_stride * math.prod(stage.stride for stage in self.stages)

    @property
    def branches(self) -> dict[str, int]:
        """The channels of a box: offset in cells, z, log size, sine and cosine of the yaw, and of twice the yaw."""
        optional = {name: 2 for name in ("velocity", "axis") if getattr(self, name)}
        return {"offset": 2, "z": 1, "size": 3, "yaw": 2} | optional

    @property
    def box_channels(self) -> int:
        return sum(self.branches.values())

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in self.features:
            if name not in FEATURES:
                raise ValueError(unknown_name("feature", name, FEATURES))
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("a class is listed twice in groups")
        sizes = {"stages": self.stages, "neck_width": self.neck_width, "head_width": self.head_width}
        if any(sizes.values()) and (missing := [name for name, size in sizes.items() if not size]):
            raise ValueError(f"the network also needs {' and '.join(missing)}")
        if self.stages and (self.pillar_width is None) == (self.voxels is None):
            raise ValueError("give either pillar_width or a [detector.voxels] table")
        stages_stride, total_stride = self.stages_stride, self.total_stride
        if self.head_stride & (self.head_stride - 1) or self.head_stride > stages_stride:
            raise ValueError(f"head_stride must be a power of two up to the stages' stride, {stages_stride}")
        if self.range_m[2] >= self.range_m[5]:
            raise ValueError("range_m must be x, y, z minimum, then x, y, z maximum")
        for axis, side in zip((1, 0), self.grid_shape, strict=True):
            whole = abs(self.range_m[3 + axis] - self.range_m[axis] - side * self.cell_m) < 1e-3
            if not whole or side % total_stride or not 0 < side <= MAX_GRID_SIDE:
                raise ValueError(
                    f"range_m must span a multiple of {total_stride * self.cell_m:g} m along {'xy'[axis]} "
                    f"({total_stride} cells), and at most {MAX_GRID_SIDE} cells"
                )
        if self.voxels:
            whole = abs(self.range_m[5] - self.range_m[2] - self.layers * self.voxels.layer_m) < 1e-3
            if not whole or not 0 < self.layers <= MAX_GRID_SIDE:
                raise ValueError(f"range_m must span a multiple of layer_m along z, and at most {MAX_GRID_SIDE} layers")
            _ = self.pyramid  # refuses what does not fit
        return self

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        if self.voxels and (self.pillar_layers > 1 or self.empty_slots or not self.filter_z):
            raise ValueError("pillar_layers, empty_slots and filter_z are for pillars, not voxels")
        if self.empty_slots and not self.max_cell_points:
            raise ValueError("empty_slots needs max_cell_points")
        if self.pillar_layers > 1 and self.pillar_width == 1:
            raise ValueError("two pillar_layers need a pillar_width of at least 2")
        if self.circle_nms_m2 and len(self.circle_nms_m2) != len(self.groups):
            raise ValueError(f"circle_nms_m2 needs a value for each of the {len(self.groups)} groups, or none")
        if limits := self.center_range_m:  # a base's limits must not cut a widened range unnoticed
            covers = all(limits[i] <= self.range_m[i] and limits[3 + i] >= self.range_m[3 + i] for i in (0, 1))
            if not covers or limits[2] >= limits[5]:
                raise ValueError(
                    "center_range_m must be x, y, z minimum, then x, y, z maximum, and cover range_m along x and y"
                )
        return self

    def grid_settings(self) -> dict[str, Any]:
        """The fields of an edgekit_grid."""
        rows, columns = self.grid_shape
        return {
            "min_m": list(self.range_m[:3]),
            "max_m": list(self.range_m[3:]),
            "cell_m": self.cell_m,
            "columns": columns,
            "rows": rows,
            "feature_count": len(self.features),
            "features": [FEATURES.index(name) for name in self.features],
            "layers": self.layers,
            "any_z": int(not self.filter_z),
        }

    def head_settings(self) -> list[dict[str, Any]]:
        """The fields of an edgekit_head for each group."""
        rows, columns = self.grid_shape
        return [
            {
                "columns": columns // self.head_stride,
                "rows": rows // self.head_stride,
                "first_class": self.classes.index(group[0]),
                "classes": len(group),
                "min_m": list(self.range_m[:2]),
                "cell_m": self.cell_m * self.head_stride,
                "min_logit": math.log(self.min_score / (1 - self.min_score)),
                "peaks_only": int(self.peaks_only),
                "max_candidates": self.max_candidates,
                "max_boxes": self.max_boxes,
                "max_iou": self.max_iou,
                "channels": self.box_channels,
                "no_velocity": int(not self.velocity),
                "best_class_only": int(self.best_class_only),
                "circle_m2": self.circle_nms_m2[index] if self.circle_nms_m2 else 0.0,
                "limits_center": int(self.center_range_m is not None),
                "center_range_m": list(self.center_range_m or (0.0,) * 6),
            }
            for index, group in enumerate(self.groups)
        ]
