"""What a planned program asks of its board, which is known before any code is generated."""

from collections.abc import Sequence
from dataclasses import replace

from edgekit_runtime import EdgekitError, load_sensor
from edgekit_runtime.native import check, ffi, host_library, sensor_struct
from edgekit_targets.board import Board
from edgekit_targets.expr import as_dim
from edgekit_targets.kernel import Call
from edgekit_targets.tensor import Count, capacity

from .driver import Lane
from .gpu.program import GpuProgram
from .memory import MemoryPlan
from .tile_rows import loops_in


def checked_demands(
    calls: Sequence[Call], plan: MemoryPlan, lane: Lane, board: Board, gpu: GpuProgram | None
) -> dict[str, int]:
    """The manifest's entry. Refuses a program that does not fit the board's memory."""
    parts = {
        "weights": plan.weight_bytes,
        "buffers": plan.memory_bytes + (plan.scratch_bytes + plan.tile_bytes) * (board.cores or 1),
        "the sweep window": _window_bytes(lane),
    }
    if gpu:
        parts["weights"] += gpu.weight_bytes
        parts["the GPU"] = gpu.size_bytes if gpu.gpu.shares_memory else 0
        calls = [*calls, *(replace(launch, step=run.step) for run in gpu.runs for launch in run.launches)]
    if board.memory_mib and sum(parts.values()) > board.memory_mib << 20:
        sizes = ", ".join(f"{size / 2**20:,.1f} MiB for {name}" for name, size in parts.items() if size)
        raise EdgekitError(
            f"it does not fit the {board.memory_mib:,} MiB of {board.name}: it needs {sizes}; "
            "lower a capacity, or if your board has more, say so with --set board.memory_mib=N"
        )
    return {"memory_bytes": sum(parts.values()), **_multiplies(calls, lane)}


def _window_bytes(lane: Lane) -> int:
    """The sensor is chosen at load time, and changes it by a few megabytes."""
    if not lane.window:
        return 0
    core, size = host_library(), ffi.new("size_t *")
    settings = ffi.new("edgekit_window_settings *", dict(lane.window))
    check(core, core.edgekit_window_bytes(sensor_struct(load_sensor("hdl64e")), settings, size))
    return int(size[0])


def _multiplies(calls: Sequence[Call], lane: Lane) -> dict[str, int]:
    """The multiply-adds that the products really do, so after Winograd. The least are those of an empty, fully
    degraded frame: all others follow a run-time count or can be skipped."""
    turns = [1.0] * len(calls)
    for start, end in loops_in(calls):
        count, tile_rows = calls[start].arguments[:2]
        assert isinstance(count, Count) and isinstance(tile_rows, int)
        turns[start:end] = [count.capacity / tile_rows] * (end - start)
    least = most = 0.0
    for call, repeats in zip(calls, turns, strict=True):
        rows, each = call.multiplies or (0, 0)
        most += capacity(as_dim(rows)) * each * repeats
        optional = lane.first_optional_step is not None and call.step >= lane.first_optional_step
        if isinstance(as_dim(rows), int) and not optional:
            least += as_dim(rows) * each
    return {"least_multiplies": round(least), "most_multiplies": round(most)}
