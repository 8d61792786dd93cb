"""The rules that turn measurements into a verdict."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from edgekit.score.closeness import MAX_SCORE_LOSS, Measure, worst
from edgekit_runtime import EdgekitError
from edgekit_runtime.selftest import Check

from .agreement import BOX_TOLERANCE_M, TOLERANCE, Agreement
from .percentile import allowed_late, clearly_missed, estimate, frames_needed
from .quality import Accuracy
from .timing import Timing

MAX_BUDGET_MS = 3_600_000
MAX_SHED_SHARE = 0.01
MAX_EMPTY_SHARE = 0.5
MIN_ACCURACY_SHARE, MIN_REDUCED_ACCURACY_SHARE = 0.999, 1 - MAX_SCORE_LOSS  # of the FP32 reference's score
NOTHING_COMPARED = "no frame had outputs to compare"


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"

    @classmethod
    def of(cls, passed: bool) -> "Verdict":
        return cls.PASS if passed else cls.FAIL


@dataclass(frozen=True)
class Gate:
    name: str
    verdict: Verdict
    value: float | None  # None if it could not be measured
    limit: float
    message: str


def overall(gates: Sequence[Gate]) -> Verdict:
    verdicts = {gate.verdict for gate in gates}
    return next((verdict for verdict in (Verdict.FAIL, Verdict.INCONCLUSIVE) if verdict in verdicts), Verdict.PASS)


def check_budget(option: str, budget: float, per_ms: int = 1) -> None:
    if not 0 < budget <= MAX_BUDGET_MS * per_ms:
        raise EdgekitError(f"{option} must be above 0 and at most {MAX_BUDGET_MS * per_ms:,}, not {budget:g}")


def percentile_gate(
    name: str,
    count: int,
    late: int,
    bound: float | None,
    budget: float,
    percentile: float,
    unit: str,
    thing: str,
    lost: str = "dropped",
) -> Gate:
    """`bound` is on the percentile of `count` latencies, or None if they are too few. A `lost` one is infinite."""
    message = f"{late:,} of {count:,} {thing}s missed the budget of {budget:g} {unit}"
    if bound is not None:
        allowed = allowed_late(count, percentile)
        at_most = (
            f"at most {bound:{'.4g' if bound < 1000 else ',.0f'}} {unit}"
            if math.isfinite(bound)
            else f"a {lost} {thing}"
        )
        verdict, message = Verdict.of(late <= allowed), f"p{percentile:g} is {at_most}: {message} ({allowed:,} allowed)"
    elif clearly_missed(late, count, percentile):
        verdict, message = Verdict.FAIL, f"{message}, far too many for p{percentile:g}"
    else:
        verdict, message = Verdict.INCONCLUSIVE, f"{message}, but p{percentile:g} needs {frames_needed(percentile):,}"
    return Gate(name, verdict, bound, budget, message)


def latency_gate(
    timing: Timing, budget_ms: float, percentile: float, full_work_ms: Mapping[str, float] | None = None
) -> Gate:
    latencies_ms = timing.latencies_ms
    late, bound_ms = sum(latency_ms > budget_ms for latency_ms in latencies_ms), estimate(latencies_ms, percentile)
    gate = percentile_gate("frame_latency", len(latencies_ms), late, bound_ms, budget_ms, percentile, "ms", "frame")
    if gate.verdict is not Verdict.FAIL:
        return gate
    # If full work does not fit, the stage to blame may be one that the late frames left out.
    if timing.given_up and full_work_ms and sum(full_work_ms.values()) > budget_ms:
        return replace(gate, message=f"{gate.message}; {_describe_full_work(full_work_ms)}")
    step, step_ms = timing.slowest_step(budget_ms)
    return replace(gate, message=f"{gate.message}; the slowest stage is {step}, at {step_ms:.3g} ms")


def _describe_full_work(step_ms: Mapping[str, float]) -> str:
    step = max(step_ms, key=step_ms.__getitem__)
    whole = f"at full work a frame takes {sum(step_ms.values()):.4g} ms"
    return f"{whole}, and the slowest stage is {step}, at {step_ms[step]:.3g} ms"


def errors_gate(timed: Counter[str], unpaced: Counter[str], name: str = "errors", noun: str = "frame") -> Gate:
    errors = timed or unpaced
    message = "; ".join(f"in {count:,} {noun}s, {cause}" for cause, count in errors.items())
    return Gate(name, Verdict.of(not errors), errors.total(), 0, message or f"no {noun} ended in an error")


def shedding_gate(
    timing: Timing, limit: float = MAX_SHED_SHARE, full_work_ms: Mapping[str, float] | None = None
) -> Gate:
    dropped, frames = timing.statuses["dropped"], len(timing.samples)
    share = (timing.degraded + dropped) / frames
    message = f"{timing.degraded:,} of {frames:,} frames were degraded and {dropped:,} were dropped"
    message += f" ({100 * limit:g}% allowed)"
    stepped_down = sum(timing.given_up.values())
    if timing.degraded > stepped_down:
        message += f"; {timing.degraded - stepped_down:,} lost points for lack of capacity"
    if share > limit and (stepped_down or dropped) and full_work_ms:
        message += f"; {_describe_full_work(full_work_ms)}"
    return Gate("degraded_or_dropped", Verdict.of(share <= limit), share, limit, message)


def input_gate(timing: Timing) -> Gate:
    """An empty scan takes no time, so a replay of them would pass any budget."""
    empty, frames = timing.statuses["empty_input"], len(timing.samples)
    verdict, message = Verdict.PASS, f"{empty:,} of {frames:,} scans had no usable point in range"
    if empty / frames > MAX_EMPTY_SHARE:
        verdict, message = Verdict.INCONCLUSIVE, f"{message}; check their units and --sensor"
    return Gate("usable_input", verdict, empty / frames, MAX_EMPTY_SHARE, message)


def self_test_gate(checks: Sequence[Check], name: str = "self_test") -> Gate:
    worst = max(checks, key=lambda check: check.error)
    value = worst.error if math.isfinite(worst.error) else None
    return Gate(name, Verdict.of(worst.passed), value, worst.tolerance, f"on the bundle's test input, {worst}")


def closeness_gate(name: str, measures: Sequence[Measure], nothing: str = NOTHING_COMPARED) -> Gate:
    """At reduced precision. Its value is the largest share of a limit that any measure takes."""
    if not (nearest := worst(measures)):
        return Gate(name, Verdict.INCONCLUSIVE, None, 1, nothing)
    over = [str(measure) for measure in measures if measure.share > 1]
    message = "; ".join(over) or f"of {len(measures)} measures against FP32, the nearest to its limit: {nearest}"
    return Gate(name, Verdict.of(not over), nearest.share, 1, message)


def outputs_gate(agreement: Agreement) -> Gate:
    if agreement.closeness:
        return closeness_gate("raw_outputs", agreement.closeness.of_outputs())
    if not agreement.output_errors:
        return Gate("raw_outputs", Verdict.INCONCLUSIVE, None, TOLERANCE, NOTHING_COMPARED)
    name, error = max(agreement.output_errors.items(), key=lambda item: item[1])
    message = f"the largest difference from ONNX Runtime is {error:.1e}, in {name} ({TOLERANCE:.0e} allowed)"
    return Gate("raw_outputs", Verdict.of(error <= TOLERANCE), error, TOLERANCE, message)


def boxes_gate(agreement: Agreement) -> Gate:
    if agreement.closeness:
        return closeness_gate("close_boxes", agreement.closeness.of_boxes(), "no frame had a sure box to compare")
    if not agreement.frames:
        return Gate("same_boxes", Verdict.INCONCLUSIVE, None, 0, NOTHING_COMPARED)
    message = (
        f"in {agreement.frames} frames, {agreement.boxes_matched:,} boxes match the reference's within "
        f"{BOX_TOLERANCE_M * 100:g} cm, {agreement.boxes_excused:,} are excused as near ties "
        f"and {agreement.boxes_differing:,} differ"
    )
    if agreement.boxes_differing:
        message += f", first in frame {agreement.first_differing_frame}"
    for name, gaps in agreement.classes.items():
        if gaps.differing:
            message += (
                f"; {name}: {gaps.differing:,} differ, by up to {gaps.center_m:.2g} m in centre, "
                f"{gaps.size_m:.2g} m in size, {gaps.yaw_rad:.2g} rad in yaw and {gaps.score:.2g} in score"
            )
    return Gate("same_boxes", Verdict.of(not agreement.boxes_differing), agreement.boxes_differing, 0, message)


def accuracy_gate(accuracy: Accuracy, precision: str = "fp32") -> Gate:
    return score_share_gate("accuracy", accuracy.compiled.mean_ap, accuracy.reference.mean_ap, precision, "frames")


def score_share_gate(name: str, compiled: float | None, reference: float | None, precision: str, things: str) -> Gate:
    limit = MIN_ACCURACY_SHARE if precision == "fp32" else MIN_REDUCED_ACCURACY_SHARE
    if compiled is None or reference is None:
        return Gate(name, Verdict.INCONCLUSIVE, None, limit, f"the compared {things} have no label in range to score")
    if not reference:  # any bundle would reach a share of nothing
        message = f"the FP32 reference finds no label in the compared {things}; check that they belong to this input"
        return Gate(name, Verdict.INCONCLUSIVE, None, limit, message)
    share = compiled / reference
    message = (
        f"mAP on the compared {things} is {compiled:.5f}, which is {share:.2%} of the FP32 reference's {reference:.5f} "
        f"({limit:.1%} needed at {precision})"
    )
    return Gate(name, Verdict.of(share >= limit), share, limit, message)
