"""The search for layers to reduce, against a made-up model whose noise is known."""

import contextlib

import pytest

from edgekit.compile.calibration.search import MARGIN, search
from edgekit.score.closeness import Measure
from edgekit_export.precision import Form

FAST, QUIET = Form("int8", (4, 4), 100, 16, 1000), Form("int8", (2, 2), 70, 2, 2000)


class Model:
    """Passes while the variances of its reduced layers add up to 1 at most."""

    def __init__(self, sensitivities, unreached=()):
        self.sensitivities, self.unreached, self.builds = sensitivities, unreached, 0

    @contextlib.contextmanager
    def build(self, plan):
        self.plan, self.builds = plan, self.builds + 1
        yield self

    def noise(self, reduced):
        return sum(self.sensitivities[layer] * self.plan[layer].noise for layer in reduced)

    def measures(self, reduced):
        return [Measure("noise", MARGIN * self.noise(reduced) ** 0.5, 1)]

    def multiplies(self):
        return {layer: 1000 for layer in self.plan if layer not in self.unreached}

    def search(self):
        plan, measures = search({layer: [FAST, QUIET] for layer in range(len(self.sensitivities))}, self.build)
        self.plan = plan
        assert self.noise(plan) <= 1 and all(measure.share <= MARGIN for measure in measures)
        return plan


def test_one_trial_is_enough_for_a_robust_model():
    model = Model([0.01] * 5)
    assert model.search() == dict.fromkeys(range(5), FAST) and model.builds == 1


@pytest.mark.parametrize("sensitivity", [50, float("inf")])
def test_a_sensitive_layer_stays_in_float(sensitivity):
    plan = Model([0.01, sensitivity, 0.01]).search()
    assert plan == {0: FAST, 2: FAST}


def test_quiet_forms_everywhere_beat_fast_ones_in_a_few_layers():
    model = Model([0.03] * 10)
    assert len(model.search()) == 10 and model.builds == 2


def test_a_model_that_bears_nothing_stays_whole():
    assert Model([9, 9]).search() == {}


def test_a_layer_that_the_inputs_never_reach_stays_in_float():
    assert list(Model([0, 0], unreached=[0]).search()) == [1]
