"""The [detector.voxels] table: a sparse 3D backbone, and the lattices that it works on."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from .table import Table, Width

Triple = tuple[int, int, int]  # x, y, z
VoxelCount = Annotated[int, Field(ge=1, le=2**22)]
MAX_CELLS = 2**30
MAX_OUTPUT_LAYERS = 56
CURVES = 4


@dataclass(frozen=True)
class Lattice:
    size: Triple
    capacity: int
    stride: int  # first-level cells along the side of one of its own


@dataclass(frozen=True)
class Stencil:
    """How each voxel of `coarse` reads those of `fine`."""

    fine: Lattice
    coarse: Lattice
    kernel: Triple
    stride: Triple = (1, 1, 1)
    pad: Triple = (0, 0, 0)

    @classmethod
    def around(cls, lattice: Lattice, side: int) -> Self:
        return cls(lattice, lattice, (side, side, side), pad=(side // 2, side // 2, side // 2))

    @classmethod
    def onto(cls, fine: Lattice, layers: int, capacity: int, kernel: Triple, stride: Triple, pad: Triple) -> Self:
        size = fine.size[0] // stride[0], fine.size[1] // stride[1], layers
        if layers < 1:
            raise ValueError("range_m is too low for so many levels; make it higher, or layer_m smaller")
        return cls(fine, Lattice(size, min(capacity, math.prod(size)), fine.stride * stride[0]), kernel, stride, pad)

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)


@dataclass(frozen=True)
class Pyramid:
    lattices: list[Lattice]  # of the levels
    downs: list[Stencil]  # into each level but the first
    output: Stencil
    columns: Stencil | None  # stacks the output's layers, if it has several


class LevelConfig(Table):
    width: Width
    blocks: int = Field(2, ge=0, le=32)


class EncoderLevel(LevelConfig):
    blocks: int = Field(2, ge=1, le=32)
    max_voxels: VoxelCount | None = None  # by default, as many as the level before
    pad_z: bool = True


Levels = Annotated[list[EncoderLevel], Field(min_length=1, max_length=6)]


class VoxelBackbone(Table):
    layer_m: float = Field(gt=0)
    max_voxels: VoxelCount = 160_000
    stem: Literal["points", "conv3", "conv5"] = "conv3"
    levels: Levels
    event_aware_levels: Levels | None = None
    event_aware: bool = False
    output_width: Width
    output_kernel: Literal["all", 3] = "all"

    @model_validator(mode="after")
    def _has_the_variant(self) -> Self:
        if self.event_aware and len(self.event_aware_levels or ()) != len(self.levels):
            raise ValueError("event_aware needs event_aware_levels, with as many levels as levels has")
        return self

    @property
    def encoder(self) -> list[EncoderLevel]:
        return self.event_aware_levels if self.event_aware and self.event_aware_levels else self.levels

    @property
    def stem_side(self) -> int:
        return {"points": 1, "conv3": 3, "conv5": 5}[self.stem]

    @property
    def overlaps(self) -> bool:
        """Whether the step from level to level is a 3x3x3 kernel, and not 2x2x2."""
        return False

    @property
    def last_level(self) -> int:
        """The one that the output is taken from."""
        return len(self.levels) - 1

    def pyramid(self, size: Triple) -> Pyramid:
        if math.prod(size) > MAX_CELLS:
            raise ValueError(f"the grid has {math.prod(size):,} cells; the limit is {MAX_CELLS:,}")
        lattices = [Lattice(size, min(self.encoder[0].max_voxels or self.max_voxels, math.prod(size)), 1)]
        downs, layers = [], size[2] + self.overlaps  # published models count an empty layer on top
        for level in self.encoder[1:]:
            side, pad = (3, (1, 1, int(level.pad_z))) if self.overlaps else (2, (0, 0, 0))
            layers = (layers + 2 * pad[2] - 3) // 2 + 1 if self.overlaps else (layers + 1) // 2
            capacity = level.max_voxels or lattices[-1].capacity
            downs.append(Stencil.onto(lattices[-1], layers, capacity, (side, side, side), (2, 2, 2), pad))
            lattices.append(downs[-1].coarse)

        def stacked(fine: Lattice) -> Stencil:
            if fine.size[2] > MAX_OUTPUT_LAYERS:
                raise ValueError(f"the last level has {fine.size[2]} layers; the limit is {MAX_OUTPUT_LAYERS}")
            return Stencil.onto(fine, 1, fine.capacity, (1, 1, fine.size[2]), (1, 1, fine.size[2]), (0, 0, 0))

        last = lattices[self.last_level]
        if self.output_kernel == "all":
            return Pyramid(lattices, downs, stacked(last), None)
        output = Stencil.onto(last, (last.size[2] - 1) // 2, 2 * last.capacity, (1, 1, 3), (1, 1, 2), (0, 0, 0))
        return Pyramid(lattices, downs, output, stacked(output.coarse) if output.coarse.size[2] > 1 else None)


class SparseConvConfig(VoxelBackbone):
    backbone: Literal["conv"]
    block: Literal["residual", "plain"] = "residual"
    down_kernel: Literal[2, 3] = 3

    @property
    def overlaps(self) -> bool:
        return self.down_kernel == 3


class PTv3Config(VoxelBackbone):
    backbone: Literal["ptv3"]
    decoder: tuple[LevelConfig, ...] = ()  # from coarse to fine
    patch: int = Field(1024, ge=16, le=4096, multiple_of=16)
    head_width: int = Field(16, ge=16, le=256)
    mlp_ratio: int = Field(4, ge=1, le=8)

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.last_level < 0:
            raise ValueError("the decoder must have fewer levels than the encoder")
        for level in (*self.encoder, *self.decoder):
            if level.width % self.head_width:
                raise ValueError(f"a level's width, {level.width}, must be a multiple of head_width")
        return self

    @property
    def last_level(self) -> int:
        return len(self.levels) - 1 - len(self.decoder)

    @property
    def stages(self) -> list[tuple[int, int, list[int]]]:
        """Down and then up again: the level, the width and each block's curve. Blocks take the curves in turns."""
        up = zip(range(len(self.levels) - 2, -1, -1), self.decoder, strict=False)
        stages, done = [], 0
        for index, level in (*enumerate(self.encoder), *up):
            stages.append((index, level.width, [(done + block) % CURVES for block in range(level.blocks)]))
            done += level.blocks
        return stages
