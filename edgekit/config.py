"""The pipeline file: what to compile. A preset is one of these, shipped with its weights."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, ValidationError, model_validator

from edgekit_runtime.completion_stages import screening_settings
from edgekit_runtime.errors import EdgekitError, unknown_name
from edgekit_runtime.eventifier import eventifier_settings
from edgekit_runtime.profiles import read_toml
from edgekit_runtime.stages import SWEEP_MODES
from edgekit_targets.board import describe

from .completion_config import CompletionConfig
from .detector_config import DetectorConfig
from .event_config import EventsConfig
from .table import Table, merged, off_by_default

PRESETS = Path(__file__).parent / "presets"
STAGES = ("detector", "completion", "events")  # the tables that have weights

SweepMode = Literal["NF", "1F+(N-1)T", "NT", "NR"]
PointCount = Annotated[int, Field(ge=1, le=2**24)]


TableType = TypeVar("TableType", bound=Table)


class Budget(Table):
    frame_ms: float = Field(100.0, gt=0, le=1e6)
    event_us: float = Field(200.0, ge=1, le=1e7)
    degrade: bool = True


class EventifierConfig(Table):
    model: Literal["point", "line", "plane"] = "line"
    threshold_m: float = Field(0.069, ge=0)
    threshold_per_m: float = Field(0.0, ge=0)


class WindowConfig(Table):
    sweeps: int = Field(10, ge=1, le=64)
    mode: SweepMode = "1F+(N-1)T"
    trained_modes: tuple[SweepMode, ...] = ()  # samples take these in turns; by default only `mode`
    max_scan_points: PointCount = 300_000
    max_points: PointCount = 1_500_000
    max_gap_ms: float = Field(500.0, gt=0, le=1e9)
    clear_older_m: float = off_by_default(0.0, ge=0, le=1e3)

    @model_validator(mode="after")
    def _holds_a_scan(self) -> Self:
        if self.max_points < self.max_scan_points:
            raise ValueError("max_points must be at least max_scan_points")
        return self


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

    def window_settings(self, mode: SweepMode | None = None) -> dict[str, Any]:
        """The fields of an edgekit_window_settings."""
        max_gap_us = round(self.window.max_gap_ms * 1000)
        if self.lidar is None:
            return screening_settings(self.window.max_scan_points, max_gap_us)
        return {
            "eventifier": eventifier_settings(**self.eventifier.model_dump(), max_points=self.window.max_scan_points),
            "mode": SWEEP_MODES.index(mode or self.window.mode),
            "sweeps": self.window.sweeps,
            "max_points": self.window.max_points,
            "max_gap_us": max_gap_us,
            "ground_z_m": self.detector.ground_z_m,
            "intensity_max": self.detector.intensity_max,
            "frame_yaw_deg": self.detector.frame_yaw_deg,
            "clear_older_m": self.window.clear_older_m,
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


def _preset(name: str, place: str = "") -> Path:
    presets = {path.stem: path for path in PRESETS.glob("*.toml")}
    if name.lower() not in presets:
        raise EdgekitError(place + unknown_name("preset", name, presets))
    return presets[name.lower()]


def _read(source: str | Path) -> dict[str, Any]:
    if Path(source).suffix.lower() in (".pt", ".pth", ".ckpt", ".safetensors"):
        raise EdgekitError(
            f"{source}: holds weights, not a whole model; export your own network with torch.onnx.export, "
            "or name the preset that the weights are for and give them as --weights STAGE=FILE"
        )
    path = Path(source) if Path(source).suffix.lower() == ".toml" else _preset(str(source))
    table = read_toml(path)
    for stage in map(table.get, STAGES):
        if isinstance(stage, dict) and isinstance(stage.get("weights"), str):
            stage["weights"] = path.parent / stage["weights"]
    return merged(_read(_preset(str(table.pop("base")), f"{path}: base: ")), table) if "base" in table else table
