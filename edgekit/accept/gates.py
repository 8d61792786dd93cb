"""The rules that turn measurements into a verdict."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from edgekit_runtime import EdgekitError

from .agreement import BOX_TOLERANCE_M, TOLERANCE, Agreement
from .percentile import allowed_late, clearly_missed, estimate, frames_needed
from .quality import Accuracy
from .timing import Timing

MAX_BUDGET_MS = 3_600_000
MAX_SHED_SHARE = 0.01
MAX_EMPTY_SHARE = 0.5
MIN_ACCURACY_SHARE = 0.999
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


def latency_gate(timing: Timing, budget_ms: float, percentile: float) -> Gate:
    latencies_ms = timing.latencies_ms
    late, bound_ms = sum(latency_ms > budget_ms for latency_ms in latencies_ms), estimate(latencies_ms, percentile)
    gate = percentile_gate("frame_latency", len(latencies_ms), late, bound_ms, budget_ms, percentile, "ms", "frame")
    if gate.verdict is not Verdict.FAIL:
        return gate
    step, step_ms = timing.slowest_step(budget_ms)
    return replace(gate, message=f"{gate.message}; the slowest stage is {step}, at {step_ms:.3g} ms")


def errors_gate(timed: Counter[str], unpaced: Counter[str], name: str = "errors", noun: str = "frame") -> Gate:
    errors = timed or unpaced
    message = "; ".join(f"in {count:,} {noun}s, {cause}" for cause, count in errors.items())
    return Gate(name, Verdict.of(not errors), errors.total(), 0, message or f"no {noun} ended in an error")


def shedding_gate(timing: Timing) -> Gate:
    dropped, frames = timing.statuses["dropped"], len(timing.samples)
    share = (timing.degraded + dropped) / frames
    message = (
        f"{timing.degraded:,} of {frames:,} frames lost points for lack of capacity and {dropped:,} were dropped "
        f"({MAX_SHED_SHARE:.0%} allowed)"
    )
    return Gate("degraded_or_dropped", Verdict.of(share <= MAX_SHED_SHARE), share, MAX_SHED_SHARE, message)


def input_gate(timing: Timing) -> Gate:
    """An empty scan takes no time, so a replay of them would pass any budget."""
    empty, frames = timing.statuses["empty_input"], len(timing.samples)
    verdict, message = Verdict.PASS, f"{empty:,} of {frames:,} scans had no usable point in range"
    if empty / frames > MAX_EMPTY_SHARE:
        verdict, message = Verdict.INCONCLUSIVE, f"{message}; check their units and --sensor"
    return Gate("usable_input", verdict, empty / frames, MAX_EMPTY_SHARE, message)


def outputs_gate(agreement: Agreement) -> Gate:
    if not agreement.output_errors:
        return Gate("raw_outputs", Verdict.INCONCLUSIVE, None, TOLERANCE, NOTHING_COMPARED)
    name, error = max(agreement.output_errors.items(), key=lambda item: item[1])
    message = f"the largest difference from ONNX Runtime is {error:.1e}, in {name} ({TOLERANCE:.0e} allowed)"
    return Gate("raw_outputs", Verdict.of(error <= TOLERANCE), error, TOLERANCE, message)


def boxes_gate(agreement: Agreement) -> Gate:
    if not agreement.frames:
        return Gate("same_boxes", Verdict.INCONCLUSIVE, None, 0, NOTHING_COMPARED)
    message = (
        f"in {agreement.frames} frames, {agreement.boxes_matched:,} boxes match the reference's within "
        f"{BOX_TOLERANCE_M * 100:g} cm, {agreement.boxes_excused:,} are excused as near ties "
        f"and {agreement.boxes_differing:,} differ"
    )
    if agreement.boxes_differing:
        message += f", first in frame {agreement.first_differing_frame}"
    return Gate("same_boxes", Verdict.of(not agreement.boxes_differing), agreement.boxes_differing, 0, message)


def accuracy_gate(accuracy: Accuracy) -> Gate:
    compiled, reference = accuracy.compiled.mean_ap, accuracy.reference.mean_ap
    if compiled is None or reference is None:
        message = "the compared frames have no label in range to score"
        return Gate("accuracy", Verdict.INCONCLUSIVE, None, MIN_ACCURACY_SHARE, message)
    share = compiled / reference if reference else 1.0
    message = (
        f"mAP on the compared frames is {compiled:.5f}, which is {share:.2%} of the reference's {reference:.5f} "
        f"({MIN_ACCURACY_SHARE:.1%} needed)"
    )
    return Gate("accuracy", Verdict.of(share >= MIN_ACCURACY_SHARE), share, MIN_ACCURACY_SHARE, message)
