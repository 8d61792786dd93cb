"""What a test allows besides its budgets."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from edgekit_runtime import EdgekitError

from .completion.gates import check_limits
from .gates import MAX_SHED_SHARE


@dataclass(frozen=True)
class Limits:
    degraded_share: float = MAX_SHED_SHARE  # of frames, with the dropped ones
    shed_share: float = MAX_SHED_SHARE  # of events
    memory_mb: float | None = None
    clouds: Mapping[str, float | None] = field(default_factory=dict)

    @classmethod
    def checked(
        cls,
        degraded_percent: float | None,
        shed_percent: float | None,
        memory_mb: float | None,
        clouds: Mapping[str, float | None],
    ) -> "Limits":
        """With the defaults filled in."""
        check_limits(clouds)
        if memory_mb is not None and not 0 < memory_mb < math.inf:
            raise EdgekitError(f"--max-memory-mb must be above 0, not {memory_mb:g}")
        shares = _share("--max-degraded-percent", degraded_percent), _share("--max-shed-percent", shed_percent)
        return cls(*shares, memory_mb, clouds)


def _share(option: str, percent: float | None) -> float:
    if percent is not None and not 0 <= percent <= 100:
        raise EdgekitError(f"{option} must be from 0 to 100, not {percent:g}")
    return MAX_SHED_SHARE if percent is None else percent / 100
