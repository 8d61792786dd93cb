"""What a frame gives up, and in which order, when it would miss its budget."""

import dataclasses
from typing import Any

from edgekit_export.driver import Level

from ..config import PipelineConfig

# Each step's cost over that of the one before. They are first guesses, which the scheduler corrects as it climbs.
COMPLETION_STEPS = (("half the completed points", 0.5, 0.8), ("a quarter of the completed points", 0.25, 0.85))
NO_COMPLETION_COST, FEWER_SWEEPS_COST, SHORTER_RANGE_COST = 0.55, 0.87, 0.82
RANGE_SHARES = (0.7, 0.5, 0.35)


def ladder(config: PipelineConfig) -> list[Level]:
    """Completion goes first and detection last. Each level keeps what those above it have given up."""
    levels = [Level()]
    if not config.budget.degrade:
        return levels
    for name, share, cost in COMPLETION_STEPS if config.completion else ():
        levels.append(Level(name, levels[-1].cost * cost, share))
    if not config.lidar:
        return levels
    if config.completion:
        levels.append(Level("no completion", levels[-1].cost * NO_COMPLETION_COST, 0.0))

    def add(above: Level, loss: str, cost: float, **limits: Any) -> None:
        name = ", ".join(filter(None, [above.name, loss]))
        levels.append(dataclasses.replace(above, name=name, cost=levels[-1].cost * cost, **limits))

    above, most = levels[-1], config.window.sweeps
    for sweeps in sorted({most // 2, 1} - {0, most}, reverse=True):
        add(above, f"{sweeps} of {most} sweeps", FEWER_SWEEPS_COST, sweeps=sweeps)
    above, reach_m = levels[-1], max(abs(config.lidar.range_m[i]) for i in (0, 1, 3, 4))
    for range_m in (round(reach_m * share, 1) for share in RANGE_SHARES):
        add(above, f"range {range_m:g} m", SHORTER_RANGE_COST, range_m=range_m)
    return levels
