"""From the window's cloud to the inputs of a detector's trunk, as calls of the C core.

A bundle runs these calls as one step. `FrontEnd` runs the same ones from Python, for training and for references.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgekit_export.graph import Graph
from edgekit_export.memory import SLACK_BYTES
from edgekit_runtime.native import check, ffi, host_library, new_struct, pointer
from edgekit_runtime.stages import HALVES, PARTS, CloudView
from edgekit_targets.expr import as_dim
from edgekit_targets.operators import CoreCall, Out, Struct
from edgekit_targets.tensor import Array, Count, Tensor, count_of, tensor_scope

from ..detector_config import DetectorConfig
from ..voxel_config import Lattice, PTv3Config, Stencil
from .core import call_core

CLOUD, FRAME, NULL = "edgekit_window_cloud(c->window)", "c->frame", "NULL"


@dataclass(frozen=True)
class Input:
    """A map's values lie under `bound`: a count times `factor`, or `factor` alone."""

    tensor: Tensor
    bound: Count | None = None
    factor: int = 1


@dataclass(frozen=True)
class _Level:
    cells: Tensor
    count: Count
    table: Tensor


def add_front_end(graph: Graph, config: DetectorConfig, max_points: int) -> dict[str, Input]:
    inputs = _Builder(graph, config, max_points).build()
    for item in inputs.values():  # the core's maps need no check, with or without a row of zeros for -1
        sizes = (as_dim(item.bound.var * item.factor + spare) for spare in (0, 1)) if item.bound else ()
        graph.checked_indices += [(item.tensor, size) for size in sizes]
    return inputs


class _Builder:
    def __init__(self, graph: Graph, config: DetectorConfig, max_points: int) -> None:
        self.graph, self.config, self.max_points = graph, config, max_points
        self.grid = Struct("edgekit_grid", config.grid_settings())
        self.inputs: dict[str, Input] = {}

    def call(self, function: str, *arguments: Any, parts: int | None = None) -> None:
        call_core(self.graph, function, *arguments, parts=parts)

    def build(self) -> dict[str, Input]:
        pixels = self.config.grid_shape[0] * self.config.grid_shape[1] // self.config.image_stride**2
        if self.config.voxels:
            cells = self.voxels()
        elif self.config.pillar_layers > 1:  # a pillar's maximum goes back to its points, so pillars get numbers
            rows, columns = self.config.grid_shape
            cells = self.first_level(Lattice((columns, rows, 1), min(pixels, self.max_points), 1), True).cells
        else:
            features, cells, _ = self.point_rows(pillars := self.locate(), pillars, pixels)
            self.inputs["features"] = Input(features)
        return self.inputs | {"cells": Input(cells, factor=pixels)}

    def for_each_point(self) -> Tensor:
        return Tensor("slots", (self.max_points,), "int32")

    def locate(self) -> Tensor:
        self.call("locate", self.grid, CLOUD, Out(cells := self.for_each_point()), parts=PARTS)
        return cells

    def point_rows(self, cells: Tensor, slots: Tensor, slot_count: Count | int) -> tuple[Tensor, Tensor, Count]:
        """The features and the slot of each point that is kept."""
        most_slots = slot_count if isinstance(slot_count, int) else slot_count.capacity
        most, width = self.config.max_cell_points, len(self.config.features)
        taken, padded = Tensor("taken", (most_slots,), "uint8"), bool(most and self.config.empty_slots)
        if most:
            self.call("cap_points", CLOUD, slots, slot_count, most, Out(taken), Out(capped := self.for_each_point()))
            slots = capped
        count = Count("points", self.max_points + padded * min(most_slots, self.max_points))
        starts = Tensor("starts", (PARTS + 1,), "int32")
        self.call("count_rows", CLOUD, cells, slots, Out(starts), Out(count), FRAME)
        points = self.grid, CLOUD, slots, slot_count
        sums: Tensor | str = NULL
        if any(name.startswith("mean_") for name in self.config.features):
            self.call("sum_slots", *points, Out(sums := Tensor("sums", (most_slots + 1, 4))), parts=HALVES)
        features, row_slots = Tensor("features", (count.var, width)), Tensor("slots", (count.var,), "int32")
        self.call("point_rows", *points, sums, starts, Out(features), Out(row_slots), parts=PARTS)
        if padded:
            self.call("pad_rows", taken, slot_count, most, width, Out(features), Out(row_slots), Out(count))
        return features, row_slots, count

    def voxels(self) -> Tensor:
        """Returns the pixel of each row that the backbone gives."""
        backbone, pyramid = self.config.voxels, self.config.pyramid
        assert backbone
        levels = [self.first_level(pyramid.lattices[0], backbone.stem == "points")]
        if backbone.stem_side == 5:
            self.map("stem", Stencil.around(pyramid.lattices[0], 5), levels[0], levels[0])
        for index, down in enumerate(pyramid.downs, 1):
            levels.append(self.coarsen(f"children_{index}", f"voxels_{index}", down, levels[-1]))
        for index, (lattice, level) in enumerate(zip(pyramid.lattices, levels, strict=True)):
            self.map(f"neighbours_{index}", Stencil.around(lattice, 3), level, level)
        if isinstance(backbone, PTv3Config):
            self.serialise(backbone, pyramid.lattices, levels)
            for index in range(backbone.last_level, len(levels) - 1):
                self.parents(index, levels[index], levels[index + 1])
        last = self.coarsen("layers", "outputs", pyramid.output, levels[backbone.last_level])
        return (self.coarsen("stacks", "columns", pyramid.columns, last) if pyramid.columns else last).cells

    def lattice(self, lattice: Lattice) -> dict[str, Any]:
        sensor = [-low_m / self.config.cell_m / lattice.stride for low_m in self.config.range_m[:2]]
        return {"size": list(lattice.size), "capacity": lattice.capacity, "sensor": sensor}

    def lattice_struct(self, lattice: Lattice) -> Struct:
        return Struct("edgekit_lattice", self.lattice(lattice))

    def stencil(self, stencil: Stencil) -> Struct:
        lattices = {"fine": self.lattice(stencil.fine), "coarse": self.lattice(stencil.coarse)}
        return Struct("edgekit_stencil", vars(stencil) | lattices)

    def new_level(self, name: str, lattice: Lattice) -> _Level:
        count = Count(name, lattice.capacity)
        words = host_library().edgekit_table_words(ffi.new("edgekit_lattice *", self.lattice(lattice)))
        return _Level(Tensor("cells", (count.var,), "int32"), count, Tensor("table", (words,), "uint64"))

    def list_voxels(self, lattice: Lattice, level: _Level, frame: str) -> None:
        outputs = Out(level.table), Out(level.cells), Out(level.count)
        self.call("list_voxels", self.lattice_struct(lattice), *outputs, frame, parts=HALVES)

    def first_level(self, lattice: Lattice, keeps_points: bool) -> _Level:
        level, cells, slots = self.new_level("voxels_0", lattice), self.locate(), self.for_each_point()
        points = self.lattice_struct(lattice), CLOUD, cells
        self.call("mark_points", *points, Out(level.table), parts=HALVES)
        self.list_voxels(lattice, level, NULL)  # what counts here is the points that are dropped
        self.call("find_slots", *points, level.table, Out(slots), FRAME, parts=PARTS)
        rows, row_slots, row_count = self.point_rows(cells, slots, level.count)
        if keeps_points:
            self.inputs |= {"features": Input(rows), "point_voxels": Input(row_slots, level.count)}
            return level
        width = len(self.config.features)
        weights, means = Tensor("weights", (level.count.var,)), Tensor("features", (level.count.var, width))
        self.call("voxel_means", rows, row_slots, row_count, width, level.count, Out(weights), Out(means), parts=HALVES)
        self.inputs["features"] = Input(means)
        return level

    def coarsen(self, map_name: str, count_name: str, stencil: Stencil, fine: _Level) -> _Level:
        level = self.new_level(count_name, stencil.coarse)
        self.call("mark_coarser", self.stencil(stencil), fine.cells, fine.count, Out(level.table), parts=HALVES)
        self.list_voxels(stencil.coarse, level, FRAME)
        self.map(map_name, stencil, fine, level)
        return level

    def map(self, name: str, stencil: Stencil, fine: _Level, coarse: _Level) -> None:
        rows = Tensor(name, (coarse.count.var, stencil.taps), "int32")
        self.call("neighbours", self.stencil(stencil), fine.table, coarse.cells, coarse.count, Out(rows), parts=PARTS)
        self.inputs[name] = Input(rows, fine.count)

    def parents(self, index: int, fine: _Level, coarse: _Level) -> None:
        children, parents = self.inputs[f"children_{index + 1}"].tensor, Tensor("parents", (fine.count.var,), "int32")
        self.call("parents", children, coarse.count, children.shape[1], fine.count, Out(parents))
        self.inputs[f"parents_{index}"] = Input(parents, coarse.count)

    def serialise(self, backbone: PTv3Config, lattices: Sequence[Lattice], levels: Sequence[_Level]) -> None:
        patch, counts = backbone.patch, dict[int, Count]()
        for index, curve in sorted({(index, curve) for index, _, curves in backbone.stages for curve in curves}):
            level, lattice = levels[index], self.lattice_struct(lattices[index])
            count = counts.setdefault(index, Count(f"patches_{index}", -(-level.count.capacity // patch)))
            keys = Tensor("keys", (2 * level.count.capacity,), "uint64")
            patches, places = Tensor("patches", (count.var, patch), "int32"), level.cells.like()
            outputs = Out(keys), Out(patches), Out(count), Out(places)
            self.call("serialise", lattice, curve, patch, level.cells, level.count, *outputs)
            self.inputs[f"patches_{index}_{curve}"] = Input(patches, level.count)
            self.inputs[f"places_{index}_{curve}"] = Input(places, count, patch)


class FrontEnd:
    """`counts` names each input's leading dimension. `frame` is the last run's edgekit_frame."""

    def __init__(self, config: DetectorConfig, max_points: int, library: Any = None) -> None:
        self._library, graph = library or host_library(), Graph()
        with tensor_scope():
            graph.begin_step("front end")
            self._inputs = add_front_end(graph, config, max_points)
            self._rows = {name: _leading_count(item.tensor) for name, item in self._inputs.items()}
        self.counts = {name: count.name for name, count in self._rows.items()}
        self._calls = [op for op in graph.operators if isinstance(op, CoreCall)]
        tensors = [tensor for op in self._calls for tensor in op.writes]
        self._arrays = {t: np.empty(t.size + SLACK_BYTES // t.itemsize, t.dtype) for t in tensors}
        self._values: dict[Any, Any] = {t: pointer("void", array) for t, array in self._arrays.items()}
        self._grid = ffi.new("edgekit_grid *", config.grid_settings())
        self._range_m, self._max_points = config.range_m, max_points
        for op in self._calls:
            op.arguments = [self._prepared(argument) for argument in op.arguments]

    def _prepared(self, argument: Any) -> Any:
        if isinstance(argument, Struct):
            is_grid = argument.c_type == "edgekit_grid"
            return self._grid if is_grid else ffi.new(f"{argument.c_type} *", dict(argument.fields))
        target = argument.target if isinstance(argument, Out) else argument
        if isinstance(target, Count):
            self._values.setdefault(target, ffi.new("int32_t *"))
        return self._values[target] if isinstance(argument, Out | Tensor) else argument

    def __call__(self, cloud: Array, corner_m: Sequence[float] | None = None) -> dict[str, Array]:
        """The trunk's inputs for a cloud from `Window.push`. `corner_m` moves the range to that lowest x and y."""
        if len(cloud) > self._max_points:
            raise ValueError(f"the cloud has {len(cloud)} points, more than the capacity")
        self._grid.min_m[0:2] = list(self._range_m[:2] if corner_m is None else corner_m)
        view, self.frame = CloudView(cloud), new_struct("edgekit_frame")
        named = {CLOUD: view.struct, FRAME: self.frame, NULL: ffi.NULL}
        for op in self._calls:
            values = (
                self._size(a) if isinstance(a, Count) else named[a] if isinstance(a, str) else a for a in op.arguments
            )
            check(self._library, getattr(self._library, op.function)(*values, *((0, op.parts) if op.parts else ())))
        return {name: self._read(item.tensor, self._rows[name]) for name, item in self._inputs.items()}

    def batch(self, clouds: Sequence[Array], corners_m: Sequence[Sequence[float]]) -> dict[str, Array]:
        """The inputs of several clouds, end to end. Each map points into its own cloud's rows."""
        parts: dict[str, list[Array]] = {name: [] for name in self._inputs}
        offsets = dict.fromkeys(self._inputs, 0)
        for cloud, corner_m in zip(clouds, corners_m, strict=True):
            for name, rows in self(cloud, corner_m).items():
                item = self._inputs[name]
                parts[name].append(rows if rows.dtype.kind == "f" else rows + (rows >= 0) * np.int32(offsets[name]))
                offsets[name] += item.factor * (self._size(item.bound) if item.bound else 1)
        return {name: np.concatenate(rows) for name, rows in parts.items()}

    def _size(self, count: Count) -> int:
        return int(self._values[count][0])

    def _read(self, tensor: Tensor, count: Count) -> Array:
        return self._arrays[tensor][: tensor.size].reshape(tensor.extents)[: self._size(count)].copy()


def _leading_count(tensor: Tensor) -> Count:
    count = count_of(tensor.shape[0])
    assert count
    return count
