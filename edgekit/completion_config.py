"""The [completion] table of a pipeline file. The defaults are those that the `completion` preset was trained with."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from edgekit_runtime.completion_stages import RANGE_M, SAMPLERS

from .table import TrainedTable

LEVELS = 5  # the maps that a query reads: one for each of the encoder's four grids, and the head's
NORM_GROUPS = 8
CONTEXT_HEADS = 4
MAX_CELLS = 2**25
MAX_POINTS = 2**23

# The published model, which a checkpoint from elsewhere is unless it says otherwise.
IMPORTED: dict[str, Any] = {
    "min_m": (-50.0, -50.0, -3.5),
    "max_m": (50.0, 50.0, 2.5),
    "voxel_m": (0.3, 0.3, 0.3),
    "widths": (32, 64, 128, 256),
    "latent": 512,
    "displacement_widths": (256, 256),
    "residual_widths": (256, 128),
    "heads": 8,
    "samples": 4,
    "rounds": 2,
    "refinement_stages": 0,
    "points_per_query": 1,
    "noise_input": False,
    "sigma_m": 0.1,
    "s_max_m": 50.0,
    "references": "published",
    "sampler": "farthest",
    "input_points": 18_000,
    "queries": 180_000,
    "level": False,
}

Length = Annotated[float, Field(ge=0.01, le=100)]
Place = Annotated[float, Field(ge=-1000, le=1000)]
Width = Annotated[int, Field(ge=1, le=2048)]
NormedWidth = Annotated[int, Field(ge=NORM_GROUPS, le=1024, multiple_of=NORM_GROUPS)]


class CompletionConfig(TrainedTable):
    noun = "completion"

    min_m: tuple[Place, Place, Place] = (-50.0, -50.0, -3.5)
    max_m: tuple[Place, Place, Place] = (50.0, 50.0, 2.5)
    voxel_m: tuple[Length, Length, Length] = (1.042, 1.042, 0.5)  # or one number for all three
    widths: tuple[NormedWidth, NormedWidth, NormedWidth, NormedWidth] = (16, 32, 64, 64)
    latent: NormedWidth = 64
    displacement_widths: tuple[Width, Width] = (64, 64)
    residual_widths: tuple[Width, Width] = (64, 64)
    heads: int = Field(4, ge=1, le=64)
    samples: int = Field(1, ge=1, le=16)  # for each head and level
    rounds: int = Field(1, ge=1, le=16)
    refinement_stages: int = Field(0, ge=0, le=16)
    points_per_query: int = Field(10, ge=1, le=64)
    noise_input: bool = True  # the displacement also sees the noise, so that copies of one seed can part ways
    sigma_m: float = Field(0.0, ge=0, le=100)
    s_max_m: float = Field(20.0, gt=0, le=1000)
    references: Literal["published", "own"] = "own"
    range_m: tuple[Annotated[Place, Field(ge=0)], Place] = RANGE_M  # of the points that are sampled
    sampler: Literal["farthest", "voxel"] = "voxel"
    input_points: int = Field(36_000, ge=2, le=2**20)
    queries: int = Field(36_000, ge=1, le=2**21)
    level: bool = True  # the scan is turned by the sensor's mounting, and shifted to put the ground at ground_z_m
    ground_z_m: Place = -1.73
    seed: int = Field(0, ge=0, lt=2**32)

    @field_validator("voxel_m", mode="before")
    @classmethod
    def _cube(cls, value: Any) -> Any:
        return (value,) * 3 if isinstance(value, int | float) else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if min(self.cells) < 8:
            raise ValueError("min_m to max_m must span 8 voxels or more along each axis")
        if math.prod(self.cells) > MAX_CELLS:
            raise ValueError(f"the grid has {math.prod(self.cells):,} voxels; the limit is {MAX_CELLS:,}")
        if self.range_m[0] + 1 > self.range_m[1]:
            raise ValueError("range_m must be the nearest and the farthest range, 1 m or more apart")
        if self.latent % self.heads:
            raise ValueError("latent must be a multiple of heads")
        if any(width % NORM_GROUPS for width in self.middle_widths if width > NORM_GROUPS):
            raise ValueError(f"half of a width must be a multiple of {NORM_GROUPS}, unless the one before is larger")
        if self.queries * self.points_per_query > MAX_POINTS:
            raise ValueError(f"queries times points_per_query is over the limit of {MAX_POINTS:,}")
        return self

    @property
    def cells(self) -> tuple[int, ...]:
        """Of the finest grid, along x, y and z."""
        spans = zip(self.min_m, self.max_m, self.voxel_m, strict=True)
        return tuple(round((high - low) / side) for low, high, side in spans)

    @property
    def middle_widths(self) -> tuple[int, ...]:
        """Between the two convolutions of each level of the encoder."""
        return tuple(max(before, width // 2) for before, width in zip((1, *self.widths), self.widths, strict=False))

    def stage_settings(self) -> dict[str, Any]:
        """The fields of an edgekit_completion."""
        names = "range_m", "input_points", "queries", "points_per_query", "level", "ground_z_m", "seed"
        chosen = {"sampler": SAMPLERS.index(self.sampler), "own_references": self.references == "own"}
        return chosen | {name: getattr(self, name) for name in names}
