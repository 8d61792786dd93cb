"""Each lane's load stays on until the other has its samples, and only the planned samples count."""

from types import SimpleNamespace

import numpy as np
import pytest

from edgekit.accept.conditions import Conditions
from edgekit.accept.finish import FinishLine
from edgekit.accept.frames import FrameTest
from edgekit.io import open_events, open_recording, write_events
from edgekit.io.events.recording import join_events
from edgekit.replay import NEVER_NS
from edgekit.replay.clocks import Clocks
from edgekit.replay.schedule import first_ticks, periodic_requests, stretches


def test_frames_go_on_until_the_events_have_theirs(short_drive):
    line, sent, counted = FinishLine(2), [], []

    def replay(requests, *_):
        for request in requests:
            sent.append(request)
            if len(sent) == 9:
                line.cross("events")
            yield request

    test = FrameTest(open_recording(short_drive), 100, 3, SimpleNamespace(add=counted.append))
    test.time(SimpleNamespace(replay=replay), line, Conditions(), lambda items, *_: items)
    assert len(sent) == 9 and counted == sent[:3] and not line.waits_for_other("events")
    assert [(r.wants_layers, r.next_arrival_ns == NEVER_NS) for r in sent] == [(i == 2, i == 2) for i in range(9)]


def test_events_go_on_after_their_last_counted_tick_with_none_lost(clip):
    def places(requests):
        before = np.cumsum([0, *(len(request.events) for request in requests)])
        return [(tick.t_us, tick.after + sent) for r, sent in zip(requests, before, strict=False) for tick in r.ticks]

    whole = list(periodic_requests(stretches([clip.events], clip.size), 20_000))
    counted, all_on = list(first_ticks(whole, 4)), list(first_ticks(whole, 4, lambda: True))
    assert places(counted) == places(all_on[: len(counted)]) == places(whole)[:4]
    assert places(all_on) == places(whole)
    assert np.array_equal(join_events([request.events for request in all_on]), clip.events)


@pytest.mark.parametrize(("shift_us", "words"), [(7_100_000, "does not keep that offset"), (0, "do not overlap")])
def test_clocks(clip, tmp_path, shift_us, words):
    for index in range(3):
        np.save(tmp_path / f"{index}.npy", np.zeros((1, 3)))
    (tmp_path / "times.txt").write_text("7.0\n7.1\n7.2\n")
    scans, events = open_recording(tmp_path), clip.events.copy()
    events["t"] += shift_us - events["t"][0]
    write_events(tmp_path / "events.dat", events, clip.size)
    clocks = Clocks.of(scans, open_events(tmp_path / "events.dat"), clip.size)
    assert clocks.offset_us == (100_000 if shift_us else None)
    assert words in clocks.describe_replay() and "common start" in clocks.describe_replay()
