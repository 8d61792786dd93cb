"""Times bundles on the board, layer by layer, and checks their results against the default's."""

import contextlib
import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgekit_runtime import EdgekitError
from edgekit_runtime.bundle import COMPLETED
from edgekit_runtime.selftest import MAX_SHARE_OFF, TOLERANCES, relative_error
from edgekit_targets.choices import KEY_END

from ..replay import Replayer, Result
from ..replay.places import ConnectionLost, Place
from ..score.closeness import rows_at_shared_cells
from .builds import Builds
from .search import WHOLE, Fault, Picks, Times
from .workload import Workload

Outputs = Mapping[str, np.ndarray]


class BoardBench:
    def __init__(self, builds: Builds, default: Replayer, place: Place, workload: Workload) -> None:
        self.builds, self.default, self.place, self.workload = builds, default, place, workload
        self.width = builds.width
        self._expected: dict[int, Outputs] = {}  # by scene
        self.workload = workload.lengthened(self._run_default(0)[WHOLE])

    @contextlib.contextmanager
    def built(self, rivals: Sequence[Picks]) -> Iterator[list[Callable[[int], Times]]]:
        with self.builds.bundles([picks for picks in rivals if picks]) as bundles:
            tuned = (
                functools.partial(self._run_rival, b if isinstance(b, Fault) else self._replayer(b)) for b in bundles
            )
            yield [next(tuned) if picks else self._run_default for picks in rivals]

    def _replayer(self, bundle: Path) -> Replayer:
        return Replayer(bundle, self.default.threads, self.place)

    def _run_default(self, number: int) -> Times:
        scene = number % len(self.workload.scenes)
        times, self._expected[scene] = self._run(self.default, scene)
        return times

    def _run_rival(self, rival: Replayer | Fault, number: int) -> Times:
        if isinstance(rival, Fault):
            raise rival
        if (scene := number % len(self.workload.scenes)) not in self._expected:
            self._run_default(scene)
        try:
            times, outputs = self._run(rival, scene)
        except ConnectionLost:
            raise
        except EdgekitError as error:
            self._run_default(scene)  # raises if the fault is the board's
            raise Fault(str(error).removeprefix(f"{rival.bundle}: ")) from None
        if name := differing_output(outputs, self._expected[scene], rival.manifest):
            raise Fault(f"'{name}' differs from the default's")
        return times

    def _run(self, replayer: Replayer, scene: int) -> tuple[Times, Outputs]:
        """In a new runner, because the pages that a process gets change its speed for all its life."""
        requests, warm_up = self.workload.scenes[scene], self.workload.warm_up
        asked = (
            dataclasses.replace(request, wants_layers=at >= warm_up - 1, wants_outputs=at == len(requests) - 1)
            for at, request in enumerate(requests)
        )
        results = list(replayer.replay(asked, self.workload.sensor))
        if error := next((result.error for result in results if result.error), None):
            raise EdgekitError(f"the model fails on {self.workload.description}: {error}")
        return _least_times(results[warm_up - 1 :]), results[-1].outputs


def _least_times(results: Sequence[Result]) -> Times:
    """Each kernel at its quickest, because other programs only add time. A result holds the totals so far."""
    totals_us = [[layer.total_us for layer in result.layers] for result in results]
    times: dict[str, float] = defaultdict(float)
    for layer, least_us in zip(results[0].layers, np.diff(totals_us, axis=0).min(axis=0).tolist(), strict=True):
        key, named, _ = layer.name.partition(KEY_END)
        for part in {WHOLE, key if named else WHOLE}:
            times[part] += least_us / 1e6
    return dict(times)


def differing_output(actual: Outputs, expected: Outputs, manifest: Mapping[str, Any]) -> str | None:
    """The name of one that rounding does not explain. Rounding may tip a few integers, such as an ArgMax's."""
    tolerance = manifest.get("self_test_tolerance") or TOLERANCES[manifest["precision"]]
    for name, found, wanted in _comparable(actual, expected, manifest["kind"] == "lidar"):
        off = relative_error(found, wanted) > tolerance
        if np.count_nonzero(off) > (0 if wanted.dtype.kind == "f" else MAX_SHARE_OFF * off.size):
            return name
    return None


def _comparable(actual: Outputs, expected: Outputs, of_scans: bool) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Rounding reorders a detector's candidates and changes which completed points stay; the C core decides both."""
    for name, wanted in expected.items():
        if of_scans and name.startswith("boxes_"):
            yield name, *rows_at_shared_cells(actual, expected, name)
        elif not (of_scans and (name.startswith("cells_") or name == COMPLETED)):
            yield name, actual[name], wanted
