"""The pipeline file: what to compile. A preset is one of these, shipped with its weights."""

import math
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, ValidationError, model_validator

from edgekit_runtime.completion_stages import screening_settings
from edgekit_runtime.errors import EdgekitError, unknown_name
from edgekit_runtime.eventifier import eventifier_settings
from edgekit_runtime.profiles import read_toml
from edgekit_runtime.stages import FEATURES, SWEEP_MODES
from edgekit_targets.board import describe

from .completion_config import CompletionConfig
from .event_config import EventsConfig
from .table import Table, merged

PRESETS = Path(__file__).parent / "presets"
STAGES = ("detector", "completion", "events")  # the tables that have weights
MAX_GRID_SIDE = 4096

Width = Annotated[int, Field(ge=1, le=2048)]
PointCount = Annotated[int, Field(ge=1, le=2**24)]


TableType = TypeVar("TableType", bound=Table)


class Budget(Table):
    frame_ms: float = Field(100.0, gt=0, le=1e6)
    event_us: float = Field(200.0, ge=1, le=1e7)


class EventifierConfig(Table):
    model: Literal["point", "line", "plane"] = "line"
    threshold_m: float = Field(0.069, ge=0)
    threshold_per_m: float = Field(0.0, ge=0)


class WindowConfig(Table):
    sweeps: int = Field(10, ge=1, le=64)
    mode: Literal["NF", "1F+(N-1)T", "NT"] = "1F+(N-1)T"
    max_scan_points: PointCount = 300_000
    max_points: PointCount = 1_500_000
    max_gap_ms: float = Field(500.0, gt=0, le=1e9)

    @model_validator(mode="after")
    def _holds_a_scan(self) -> Self:
        if self.max_points < self.max_scan_points:
            raise ValueError("max_points must be at least max_scan_points")
        return self


class StageConfig(Table):
    width: Width
    stride: int = Field(2, ge=1, le=2)
    convs: int = Field(ge=1, le=32)


class DetectorConfig(Table):
    weights: Path | None = None
    groups: list[Annotated[list[str], Field(min_length=1)]] = Field(min_length=1, max_length=16)
    range_m: tuple[float, float, float, float, float, float]  # x, y, z minimum, then maximum
    cell_m: float = Field(gt=0)
    ground_z_m: float = 0.0
    intensity_max: float = Field(1.0, gt=0)
    features: list[str] = Field(min_length=1, max_length=len(FEATURES))
    pillar_width: Width
    stages: list[StageConfig] = Field(min_length=1, max_length=8)
    neck: Literal["concat", "add"] = "concat"
    neck_width: Width
    head_stride: int = Field(4, ge=1)
    head_width: Width
    head: Literal["branches", "joint"] = "branches"
    axis: bool = False
    min_score: float = Field(0.1, gt=0, lt=1)
    peaks_only: bool = False
    max_candidates: int = Field(500, ge=1, le=10_000)
    max_boxes: int = Field(83, ge=1, le=10_000)
    max_iou: float = Field(0.2, ge=0, le=1)

    @property
    def classes(self) -> list[str]:
        return [name for group in self.groups for name in group]

    @property
    def grid_shape(self) -> tuple[int, int]:
        """Rows (along y) and columns (along x)."""
        rows, columns = (round((self.range_m[3 + axis] - self.range_m[axis]) / self.cell_m) for axis in (1, 0))
        return rows, columns

    @property
    def box_channels(self) -> int:
        return 12 if self.axis else 10

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in self.features:
            if name not in FEATURES:
                raise ValueError(unknown_name("feature", name, FEATURES))
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("a class is listed twice in groups")
        total_stride = math.prod(stage.stride for stage in self.stages)
        if self.head_stride & (self.head_stride - 1) or self.head_stride > total_stride:
            raise ValueError(f"head_stride must be a power of two up to the stages' stride, {total_stride}")
        if self.range_m[2] >= self.range_m[5]:
            raise ValueError("range_m must be x, y, z minimum, then x, y, z maximum")
        for axis, side in zip((1, 0), self.grid_shape, strict=True):
            whole = abs(self.range_m[3 + axis] - self.range_m[axis] - side * self.cell_m) < 1e-3
            if not whole or side % total_stride or not 0 < side <= MAX_GRID_SIDE:
                raise ValueError(
                    f"range_m must span a multiple of {total_stride * self.cell_m:g} m along {'xy'[axis]} "
                    f"({total_stride} cells), and at most {MAX_GRID_SIDE} cells"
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
            }
            for group in self.groups
        ]


class PipelineConfig(Table):
    budget: Budget = Budget()
    eventifier: EventifierConfig = EventifierConfig()
    window: WindowConfig = WindowConfig()
    lidar: DetectorConfig | None = Field(None, alias="detector")
    completion: CompletionConfig | None = None
    events: EventsConfig | None = None

    @model_validator(mode="after")
    def _has_a_stage(self) -> Self:
        if not (self.lidar or self.completion or self.events):
            raise ValueError("a pipeline needs a [detector], [completion] or [events] table, or a base")
        return self

    @property
    def detector(self) -> DetectorConfig:
        if self.lidar is None:
            raise EdgekitError("this pipeline has no LiDAR detector")
        return self.lidar

    def window_settings(self) -> dict[str, Any]:
        """The fields of an edgekit_window_settings."""
        max_gap_us = round(self.window.max_gap_ms * 1000)
        if self.lidar is None:
            return screening_settings(self.window.max_scan_points, max_gap_us)
        return {
            "eventifier": eventifier_settings(**self.eventifier.model_dump(), max_points=self.window.max_scan_points),
            "mode": SWEEP_MODES.index(self.window.mode),
            "sweeps": self.window.sweeps,
            "max_points": self.window.max_points,
            "max_gap_us": max_gap_us,
            "ground_z_m": self.detector.ground_z_m,
            "intensity_max": self.detector.intensity_max,
        }


def load_pipeline(source: str | Path, settings: Sequence[str] = ()) -> PipelineConfig:
    """A preset or a TOML file, changed by `settings` such as "window.sweeps=5"."""
    return validated(PipelineConfig, source, _read(source), settings)


def validated(schema: type[TableType], source: str | Path, table: dict[str, Any], settings: Sequence[str]) -> TableType:
    for setting in settings:
        table = merged(table, parse_setting(setting))
    try:
        return schema.model_validate(table)
    except ValidationError as error:
        raise EdgekitError(f"{source}{' with --set' if settings else ''}: {describe(error)}") from None


def parse_setting(setting: str) -> dict[str, Any]:
    """KEY=VALUE as nested tables. A value that is not TOML is a string, so names need no quotes."""
    key, equals, text = setting.partition("=")
    if not equals:
        raise EdgekitError(f"--set needs KEY=VALUE, not '{setting}'")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    for part in reversed(key.strip().split(".")):
        value = {part: value}
    return dict(value)


def _preset(name: str) -> Path:
    presets = {path.stem: path for path in PRESETS.glob("*.toml")}
    if name not in presets:
        raise EdgekitError(unknown_name("preset", name, presets))
    return presets[name]


def _read(source: str | Path) -> dict[str, Any]:
    path = Path(source) if Path(source).suffix.lower() == ".toml" else _preset(str(source))
    table = read_toml(path)
    for stage in map(table.get, STAGES):
        if isinstance(stage, dict) and isinstance(stage.get("weights"), str):
            stage["weights"] = path.parent / stage["weights"]
    return merged(_read(_preset(str(table.pop("base")))), table) if "base" in table else table
