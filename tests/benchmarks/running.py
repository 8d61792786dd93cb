"""A recipe's bundle, loaded and ready to be timed on its next input."""

import functools

import edgekit
from tests.benchmarks.drives import full_window
from tests.benchmarks.figures import against
from tests.benchmarks.timing import race


class Running:
    def __init__(self, recipe, threads, scans=None):
        if recipe.model:
            self.pipeline = edgekit.load(recipe.bundle, threads=threads)
            self._next = functools.partial(self.pipeline.run, recipe.feeds)
        else:
            self.pipeline, self._next = full_window(recipe.bundle, scans, threads)
        self._threads, self._calls, self._multiplies_before = threads, 0, self._multiplies()
        self._seconds = 1 if recipe.is_full_size else 0.3

    def __call__(self):
        self._calls += 1
        self.result = self._next()

    def _multiplies(self):
        return sum(layer.multiplies for layer in self.pipeline.layers())

    def race(self, peers, **others):
        """The cells of a row, the ratio to the fastest peer, and the seconds of "edgekit" and of the others."""
        seconds = race({"edgekit": self, **others, **peers}, self._seconds)
        assert getattr(self.result, "status", "on_time") == "on_time", "a degraded frame does less work"
        cells, ratio = against({name: seconds[name] for name in ("edgekit", *peers)})
        per_s = (self._multiplies() - self._multiplies_before) / self._calls / seconds["edgekit"]
        peak_per_s = self._threads * max(self.pipeline.library.edgekit_measure_peak() for _ in range(5))
        return cells | {"Share of peak": f"{per_s / peak_per_s:.0%}"}, ratio, seconds
