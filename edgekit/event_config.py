"""The [events] table of a pipeline file. The defaults are those of a new model in stream mode."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from .table import Table, TrainedTable

# The published evaluation, which a checkpoint from elsewhere needs to keep its score.
IMPORTED: dict[str, Any] = {
    "mode": "window",
    "min_score": 0.001,
    "max_iou": 0.65,
    "vote": False,
    "clip": False,
    "front_end": {"rows": 0, "fire": 0.0, "max_rate_hz": 0.0},
}


class FrontEndConfig(Table):
    """Zero turns a part off."""

    rows: int = Field(87, ge=0, le=4096)
    fire: float = Field(0.16, ge=0, le=1000)
    leak_ms: float = Field(50.0, ge=0, le=1e5)
    adapt: float = Field(5.0, ge=0, le=1000)
    quiet_hz: float = Field(0.0, ge=0, le=1e9)  # off, since weights that do not name it were trained without
    max_rate_hz: float = Field(150_000.0, ge=0, le=1e9)

    def settings(self) -> dict[str, Any]:
        """The fields of an edgekit_front_end."""
        return self.model_dump(exclude={"leak_ms"}) | {"leak_us": self.leak_ms * 1000}


class EventsConfig(TrainedTable):
    noun = "event"

    size: Literal["S", "B", "M", "L"] = "S"
    classes: list[Annotated[str, Field(min_length=1)]] = Field(["car", "pedestrian"], min_length=1, max_length=1024)
    mode: Literal["stream", "window"] = "stream"
    window_ms: float = Field(100.0, gt=0, le=10_000)
    max_window_events: int = Field(3_000_000, ge=1, le=2**26)
    expire_ms: float = Field(100.0, ge=0, le=1e9)
    min_score: float = Field(0.1, gt=0, lt=1)
    max_iou: float = Field(0.4, ge=0, le=1)
    max_boxes: int = Field(100, ge=1, le=10_000)
    vote: bool = True
    clip: bool = True
    front_end: FrontEndConfig = FrontEndConfig()

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("a class is listed twice")
        return self

    def decoder_settings(self) -> dict[str, Any]:
        """The fields of an edgekit_event_head."""
        names = "max_boxes", "min_score", "max_iou", "vote", "clip"
        return {"classes": len(self.classes)} | {name: getattr(self, name) for name in names}
