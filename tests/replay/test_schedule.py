import itertools

import numpy as np
import pytest

from edgekit.io import open_events, write_events
from edgekit.replay import NEVER_NS, schedule
from edgekit.replay.events import period_status
from edgekit_runtime import EdgekitError
from edgekit_runtime.events import as_events

SIZE, PERIOD_US, HOUR_US = (10, 10), 20_000, 3_600_000_000


def at(*times_us):
    return as_events(np.array([(t_us, 0, 0, 1) for t_us in times_us], np.int64).reshape(-1, 4))


def flat(requests):
    """Each tick's time, the number of events before it, and its time on the replay's clock; and all events."""
    ticks, events = [], []
    for request in requests:
        for tick in request.ticks:
            ticks.append((tick.t_us, len(events) + tick.after, request.at_ns // 1000 + tick.t_us - request.t_us - 1000))
        events += request.events.tolist()
    return ticks, events


def periodic(*chunks):
    return flat(schedule.periodic_requests(schedule.stretches(chunks, SIZE), PERIOD_US))[0]


def one_by_one(events):
    """The rules of docs/running.md, an event at a time."""
    ticks, newest, due, replayed = [], None, None, 0
    for place, (t, x, y, _) in enumerate(events.tolist()):
        if x >= SIZE[0] or y >= SIZE[1] or (newest is not None and 0 <= newest - t <= 10_000):
            continue
        hole = newest is not None and t - newest > 60_000_000
        if newest is not None and t < newest:
            ticks.append((newest, place, replayed))
        elif newest is not None:
            end = newest + 1_000_000 if hole else t
            while due < end:
                ticks.append((due, place, replayed + due - newest))
                due += PERIOD_US
            replayed += end - newest
        if newest is None or hole or t < newest:
            due = (t // PERIOD_US + 1) * PERIOD_US
        newest = t
    return [*ticks, (newest or 0, len(events), replayed)]


@pytest.mark.parametrize("seed", range(8))
def test_rough_recordings_follow_the_rules_however_they_are_chunked(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    steps = [0, 1000, 5000, -10_000, -11_000, 7_000_000, 60_000_000, HOUR_US, -HOUR_US]
    times = np.cumsum(rng.choice(steps, 400, p=[0.3, 0.3, 0.3, 0.04, 0.02, 0.01, 0.01, 0.01, 0.01]))
    events = at(*times + rng.choice([0, 1_700_000_000_000_000]))
    stray = rng.random(len(events)) < 0.1
    events["x"][stray], events["t"][stray] = 10, rng.integers(-(2**63), 2**63 - 1, stray.sum())
    monkeypatch.setattr(schedule, "REQUEST_EVENTS", 2)
    for parts in (1, 7, 400):
        requests = list(schedule.periodic_requests(schedule.stretches(np.array_split(events, parts), SIZE), PERIOD_US))
        assert flat(requests) == (one_by_one(events), events.tolist())
        assert max(len(request.ticks) for request in requests) <= schedule.REQUEST_TICKS


def test_short_inputs_have_one_result():
    assert periodic() == [(0, 0, 0)]
    assert periodic(at(0, 19_999)) == [(19_999, 2, 19_999)]
    assert periodic(at(5, 20_000, 20_000)) == [(20_000, 3, 19_995)]


def test_the_extremes_of_time_do_not_overflow():
    ticks = periodic(at(-(2**63) + 10**9, 2**63 - 1, 5))
    assert len(ticks) == 52 and ticks[-2:] == [(2**63 - 1, 2, 1_000_000), (5, 3, 1_000_000)]


def test_label_times_before_between_and_after_the_events():
    requests = schedule.requests_at(schedule.stretches([at(10, 20, 20, HOUR_US)], SIZE), [5, 20, 50, 2 * HOUR_US])
    assert [tick[:2] for tick in flat(requests)[0]] == [(5, 0), (20, 3), (50, 3), (2 * HOUR_US, 4)]


def recording(folder, events):
    write_events(folder / "events.npy", events)
    return open_events(folder / "events.npy")


def test_loops_go_on_in_time_until_there_are_enough_ticks(tmp_path):
    looped = schedule.looped_stretches(recording(tmp_path, at(100, 3100, 9100)), SIZE)
    requests = list(schedule.first_ticks(schedule.periodic_requests(looped, PERIOD_US), 2))
    ticks, events = flat(requests)
    assert [event[0] for event in events] == [
        100,
        3100,
        9100,
        12_100,
        15_100,
        21_100,
        24_100,
        27_100,
        33_100,
        36_100,
        39_100,
    ]
    assert [tick[:2] for tick in ticks] == [(20_000, 5), (40_000, 11)]
    assert [tick.patience_ns for tick in requests[-1].ticks] == [20_000_000, NEVER_NS]


def test_a_loop_of_one_instant_still_advances_and_one_of_nothing_ends(tmp_path):
    [stretch] = itertools.islice(schedule.looped_stretches(recording(tmp_path, at(7, 7)), SIZE), 1)
    assert stretch.events["t"][:4].tolist() == [7, 7, 1007, 1007]
    assert not list(schedule.looped_stretches(recording(tmp_path, at()), SIZE))


def test_a_shuffled_recording_is_refused(tmp_path):
    shuffled = recording(tmp_path, at(*np.random.default_rng(0).integers(0, 10**7, 1000)))
    with pytest.raises(EdgekitError, match=r"events\.npy: its time leaps forward or back 101 times"):
        list(schedule.recorded_stretches(shuffled, SIZE))


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"late": 10}, "on_time"),
        ({"late": 11}, "late"),
        ({"late": 500, "shed": 1}, "degraded"),
        ({"over_capacity": 1}, "degraded"),
    ],
)
def test_a_periods_status(changes, status):
    assert period_status({"processed": 1000, "late": 0, "shed": 0, "over_capacity": 0} | changes) == status
