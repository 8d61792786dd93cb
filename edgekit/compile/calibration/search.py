"""Spends the noise that the accuracy checks allow on the layers where it saves the most time."""

import bisect
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np

from edgekit_export.precision import Form, Plan

from ...score.closeness import Measure

MARGIN = 0.6  # of each limit, so that other inputs pass too
PRICES = 400

Outcome = tuple[Plan, Sequence[Measure]]


class Tried(Protocol):
    """A build in which each layer of a plan can be switched between its form there and float32."""

    def measures(self, reduced: Collection[int]) -> Sequence[Measure]: ...

    def noise(self, reduced: Collection[int]) -> float:
        """Quicker: a variance of the outputs, which adds up over the layers."""

    def multiplies(self) -> Mapping[int, float]:
        """Of each layer in a run."""


def _passes(measures: Sequence[Measure]) -> bool:
    return all(measure.share <= MARGIN for measure in measures)


def _longest_passing(trial: Tried, plan: Plan, order: Sequence[int], count: int) -> Outcome:
    """The plan for the first layers of the order: `count` of them, or else as many as pass."""
    measure = functools.cache(lambda count: trial.measures(order[:count]) if count else [])
    if not _passes(measure(count)):
        count = bisect.bisect_left(range(1, count), True, key=lambda count: not _passes(measure(count)))
    return {layer: plan[layer] for layer in order[:count]}, measure(count)


def search(forms: Mapping[int, Sequence[Form]], build: Callable[[Plan], AbstractContextManager[Tried]]) -> Outcome:
    """A first trial gives each layer its fastest form. If that is too noisy, a second mixes in the quieter ones."""
    with build({layer: options[0] for layer, options in forms.items()}) as trial:
        done = trial.multiplies()
        forms = {layer: options for layer, options in forms.items() if done.get(layer)}  # the others go unchecked
        fastest = {layer: options[0] for layer, options in forms.items()}
        if _passes(measures := trial.measures(fastest)):
            return fastest, measures
        noises = {layer: trial.noise([layer]) for layer in forms}

        def noise(layer: int, form: Form) -> float:
            return min(noises[layer], 1e30) * form.noise / fastest[layer].noise

        def saving(layer: int, form: Form) -> float:
            """Sparse layers, and those with a count, do only a share of their work at capacity."""
            return form.saving * min(done[layer] / fastest[layer].multiplies, 1)

        def best_first(plan: Plan) -> list[int]:
            return sorted(plan, key=lambda layer: noise(layer, plan[layer]) / saving(layer, plan[layer]))

        order = best_first(fastest)
        outcomes = [_longest_passing(trial, fastest, order, len(order) - 1)]
    # The limit lies between what passed and what did not.
    passed = len(outcomes[0][0])
    budget = sum(noises[layer] for layer in order[:passed])
    budget += min(noises[order[passed]] / 2, budget or np.inf)
    mixed = _spend(forms, noise, saving, budget)
    if any(form != fastest[layer] for layer, form in mixed.items()):
        with build(mixed) as trial:
            outcomes.append(_longest_passing(trial, mixed, best_first(mixed), len(mixed)))
    return max(outcomes, key=lambda outcome: sum(saving(*item) for item in outcome[0].items()))


def _spend(
    forms: Mapping[int, Sequence[Form]],
    noise: Callable[[int, Form], float],
    saving: Callable[[int, Form], float],
    budget: float,
) -> Plan:
    """Raises the price of noise until the forms that are worth it fit the budget."""
    ratios = [saving(layer, form) / max(noise(layer, form), 1e-30) for layer in forms for form in forms[layer]]
    for price in np.geomspace(min(ratios) / 100, max(ratios), PRICES):
        plan = {}
        for layer, options in forms.items():
            worth = [saving(layer, form) - price * noise(layer, form) for form in options]
            if max(worth) > 0:
                plan[layer] = options[int(np.argmax(worth))]
        if sum(noise(*item) for item in plan.items()) <= budget:
            return plan
    return {}
