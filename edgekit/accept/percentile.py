"""MLPerf's early-stopping rule: what a number of frames can say about a percentile, at 99% confidence."""

import bisect
from collections.abc import Sequence

from scipy.special import betainc, betaincc

RISK = 0.01
MAX_FRAMES = 1_000_000


def allowed_late(frames: int, percentile: float) -> int:
    """How many frames may be late in a pass, or -1 if there are too few frames for one.

    The rule takes the largest t such that a system exactly on the percentile would rarely show t or fewer late
    frames, and sets the t - 1 slowest aside.
    """
    share = 1 - percentile / 100
    # The binomial distribution by the beta function, since SciPy's bdtr counts in 32 bits and events are more.
    t = bisect.bisect_left(range(frames), True, key=lambda late: betaincc(late + 1, frames - late, share) > RISK) - 1
    return max(t - 1, -1)


def frames_needed(percentile: float, late: int = 0) -> int:
    """The fewest with which a pass is possible, if this many are late."""
    return bisect.bisect_left(range(MAX_FRAMES), True, key=lambda frames: allowed_late(frames, percentile) >= late)


def estimate(latencies: Sequence[float], percentile: float) -> float | None:
    """An upper bound on the percentile, or None if there are too few frames."""
    allowed = allowed_late(len(latencies), percentile)
    return sorted(latencies)[-1 - allowed] if allowed >= 0 else None


def clearly_missed(late: int, frames: int, percentile: float) -> bool:
    """Whether a system that meets the percentile would rarely show this many late frames."""
    return late > 0 and bool(betainc(late, frames - late + 1, 1 - percentile / 100) <= RISK)
