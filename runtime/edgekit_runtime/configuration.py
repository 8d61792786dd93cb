"""The arguments of `load` as the C core takes them."""

from __future__ import annotations

import logging
import os
from typing import Any, Callable, Mapping, Sequence

from .errors import EdgekitError
from .formats import MOTION, SCHEDULER, require, sensor_as_used, too_old
from .native import constants, ffi, sensor_struct, struct_size
from .placement import Placement, board_defaults
from .sensors import Sensor

MAX_BUDGET_S = 1000

# Takes the step's name, and the kernel's index and name; both are None for the step as a whole.
Hook = Callable[[str, "int | None", "str | None"], None]


def sensor_for(manifest: Mapping[str, Any], sensor: Sensor) -> Any:
    """An edgekit_sensor that the bundle's core understands."""
    if sensor.levelling == "pose":
        require(manifest, MOTION, "levelling")
    used = sensor_as_used(manifest, sensor)
    if used.beam_deg != sensor.beam_deg:
        logging.getLogger("edgekit").warning("the beams are taken as even: %s", too_old(manifest, "beam_deg"))
    struct = sensor_struct(used)
    struct.struct_size = struct_size(manifest, "edgekit_sensor")
    return struct


def scheduling_fields(
    manifest: Mapping[str, Any],
    threads: int | None,
    frame_budget_ms: float | None,
    placement: Placement | None,
    trace_spans: int | None,
) -> dict[str, int]:
    """The fields of an edgekit_config that were asked for, or that the bundle's board suggests."""
    usual_threads, fast_cpus = board_defaults(manifest, lambda: os.sched_getaffinity(0))
    placement = (placement or Placement()).within(fast_cpus) if fast_cpus else placement
    fields = placement.fields() if placement else {}
    if frame_budget_ms is not None:
        if not 1e-3 <= frame_budget_ms <= 1000 * MAX_BUDGET_S:
            raise EdgekitError(f"frame_budget_ms must be from 0.001 to {1000 * MAX_BUDGET_S:,}, not {frame_budget_ms}")
        fields["frame_budget_ns"] = round(frame_budget_ms * 1e6)
    if trace_spans is not None:
        if not 0 <= trace_spans <= constants.EDGEKIT_MAX_TRACE_SPANS:
            raise EdgekitError(
                f"trace_spans must be from 0 to {constants.EDGEKIT_MAX_TRACE_SPANS:,}, not {trace_spans}"
            )
        fields["trace_spans"] = int(trace_spans) or -1
    if fields:
        require(manifest, SCHEDULER, "frame_budget_ms, placement or trace_spans")
    return {"threads": threads or usual_threads, **fields}


def hook_callback(hook: Hook, steps: Sequence[str], kernels: Sequence[str], counters: dict[str, int]) -> Any:
    def call(_user: Any, step: int, kernel: int) -> None:
        try:
            hook(steps[step], *((None, None) if kernel < 0 else (kernel, kernels[kernel])))
        except Exception:
            counters["hook_errors"] += 1
            if counters["hook_errors"] == 1:  # it may well fail for every kernel of every frame
                logging.getLogger("edgekit").exception("a hook raised; the chain goes on, and counts hook_errors")

    return ffi.callback("edgekit_hook", call)
