import subprocess
import sys

import numpy as np
import pytest

from edgekit import EVENT_DTYPE, EdgekitError, EventDecoder
from edgekit.io import open_events
from edgekit_runtime.native import constants, ffi, new_struct, pointer
from tests.evt_streams import (
    BASE,
    EVENT,
    ROW,
    TIME_HIGH,
    TIME_LOW,
    VECTOR_12,
    evt2_words,
    evt3_words,
    some_events,
    with_edges,
)

STREAMS = {
    "evt3-dense": ("evt3", with_edges(some_events(3000, 2**24 - 9000, 14_000, (1200, 720)))),
    "evt3-five-rollovers": ("evt3", with_edges(some_events(2000, 9_000_000, 85_000_000, (1200, 720)))),
    "evt2-dense": ("evt2", some_events(9000, 1_000_000, 10_000, (2048, 2048))),
    "evt2-three-rollovers": ("evt2", some_events(3000, 2**33, 3 * 2**34, (640, 480))),
}


def stream(name):
    format, events = STREAMS[name]
    return format, (evt3_words if format == "evt3" else evt2_words)(events).tobytes(), events


def decode_words(*words):
    decoder = EventDecoder("evt3")
    return decoder.decode(np.array(words, "<u2")).tolist(), decoder


def assert_same(events, **columns):
    for name, values in columns.items():
        np.testing.assert_array_equal(events[name], values, name)


@pytest.mark.parametrize("name", STREAMS)
@pytest.mark.parametrize("longest", [1, 7, 300, 10**6])
def test_any_split_gives_the_encoded_events(library, name, longest):
    format, data, events = stream(name)
    ends = np.cumsum(np.random.default_rng(1).integers(0, longest + 1, 3000)).tolist()
    decoder = EventDecoder(format, library=library)
    parts = [decoder.decode(data[start:stop]) for start, stop in zip([0, *ends], [*ends, None], strict=True)]
    assert b"".join(part.tobytes() for part in parts) == events.tobytes()
    assert (decoder.partial_bytes, decoder.skipped, decoder.steps_held) == (0, 0, 0)


@pytest.mark.parametrize("capacity", [1, 3, 4, 17, 33])
def test_any_capacity_gives_the_encoded_events(library, capacity):
    _, data, events = stream("evt3-dense")
    state, used, count = new_struct("edgekit_evt_decoder"), ffi.new("size_t *"), ffi.new("size_t *", capacity)
    assert library.edgekit_evt_init(state, constants.EDGEKIT_EVT3) == 0
    room, source, start, parts = np.zeros(capacity + 1, EVENT_DTYPE), ffi.from_buffer(data), 0, []
    while count[0] == capacity:
        output = pointer("edgekit_event", room), capacity, count
        assert library.edgekit_evt_decode(state, source + start, len(data) - start, used, *output) == 0
        start += used[0]
        parts.append(room[: count[0]].tobytes())
    assert (start, b"".join(parts), room[-1].item()) == (len(data), events.tobytes(), (0, 0, 0, 0))


def test_the_vector_path_equals_the_word_by_word_path_on_random_words(library):
    rng = np.random.default_rng(2)
    types = rng.choice(16, 6000, p=np.array([20, 1, 50, 2, 3, 2, 10, 1, 4, 1, 1, 1, 1, 1, 1, 1]) / 100)
    values = np.where(types == 8, rng.choice([0, 1, 4095], 6000), rng.integers(0, 4096, 6000))
    words = (types << 12 | values).astype("<u2")
    whole, single = EventDecoder("evt3", library=library), EventDecoder("evt3", library=library)
    assert whole.decode(words).tobytes() == b"".join(single.decode(word.tobytes()).tobytes() for word in words)
    assert (whole.skipped, whole.steps_held) == (single.skipped, single.steps_held)


def test_full_vectors_outgrow_the_first_guess():
    events, _ = decode_words(TIME_HIGH, ROW, *[BASE, *[VECTOR_12 | 4095] * 100] * 5)
    assert [event[1] for event in events] == list(range(1200)) * 5


@pytest.mark.parametrize(
    ("highs", "expected"),
    [
        ([100, 99, 100, 101], [100, 99, 100, 101]),
        ([4095, 0, 4095, 0, 1], [4095, 4096, 4095, 4096, 4097]),
        ([4000, 30], [4000, 4126]),
        ([1500, 0], [1500, 0]),
        ([0, 4095], [0, 4095]),
    ],
    ids=["reversal", "reversal-across-a-rollover", "gap-across-a-rollover", "restart", "long-silence"],
)
def test_high_times(highs, expected):
    events, _ = decode_words(ROW, *(word for high in highs for word in (TIME_HIGH | high, TIME_LOW | 7, EVENT)))
    assert [event[0] for event in events] == [high * 4096 + 7 for high in expected]


def test_a_low_time_sent_early_holds_the_clock():
    lows = [word for low in (15, 19, 16, 17, 20) for word in (TIME_LOW | low, EVENT)]
    events, decoder = decode_words(TIME_HIGH, ROW, *lows)
    assert ([event[0] for event in events], decoder.steps_held) == ([15, 19, 19, 19, 20], 2)


def test_a_repeated_high_time_keeps_the_low_time():
    events, _ = decode_words(TIME_HIGH, ROW, TIME_LOW | 9, TIME_HIGH, EVENT, TIME_HIGH | 1, EVENT)
    assert [event[0] for event in events] == [9, 4096]


def test_a_stream_joined_in_the_middle_invents_nothing():
    unknown = TIME_LOW | 4000, EVENT | 1, TIME_HIGH, EVENT | 2, ROW | 9, VECTOR_12 | 0b101
    events, decoder = decode_words(*unknown, TIME_LOW | 5, EVENT | 3)
    assert (events, decoder.skipped) == ([(5, 3, 9, 0)], 4)


def test_endless_vectors_never_wrap_into_the_sensor():
    events, _ = decode_words(TIME_HIGH, ROW, BASE | 2047, *[VECTOR_12 | 1] * 12_000)
    assert min(event[1] for event in events) == 2047


def test_reset_and_a_wrong_format():
    format, data, events = stream("evt3-five-rollovers")
    decoder = EventDecoder(format.upper())
    decoder.decode(data[:-1])
    assert decoder.partial_bytes == 1
    decoder.reset()
    assert decoder.decode(data).tobytes() == events.tobytes()
    with pytest.raises(EdgekitError, match="unknown event format 'evt21'"):
        EventDecoder("evt21")


def test_a_bundle_decodes_without_a_compiler(lidar_bundle):
    _, data, events = stream("evt3-dense")
    script = (
        "import sys; sys.modules['edgekit_runtime.zig'] = None; from edgekit_runtime import EventDecoder;"
        "sys.stdout.buffer.write(EventDecoder('evt3', sys.argv[1]).decode(sys.stdin.buffer.read()).tobytes())"
    )
    result = subprocess.run([sys.executable, "-c", script, lidar_bundle], input=data, capture_output=True)
    assert result.stdout == events.tobytes(), result.stderr


@pytest.fixture(params=["evt2_sample", "evt3_sample", "evt2-dense", "evt3-dense", "evt3-five-rollovers"])
def raw_file(request, tmp_path):
    if request.param not in STREAMS:
        return request.getfixturevalue("shared") / f"data/events_prophesee/{request.param}.raw"
    format, data, _ = stream(request.param)
    path = tmp_path / "synthetic.raw"
    path.write_bytes(f"% evt {format[-1]}.0\n% geometry 2048x2048\n% end\n".encode() + data)
    return path


def test_faery_agrees(raw_file):
    theirs = pytest.importorskip("faery").events_stream_from_file(raw_file).to_array()
    assert_same(open_events(raw_file).read(), **{name: theirs[name] for name in "txyp"})


def test_evt3_agrees(raw_file):
    recording = open_events(raw_file)
    if recording.format != "EVT3":
        pytest.skip("the library reads EVT3 only")
    theirs = pytest.importorskip("evt3").decode_file(str(raw_file))
    assert_same(recording.read(), x=theirs.x, y=theirs.y, p=theirs.polarity)
    # It passes over a low time that was sent early, where edgekit and faery hold the clock at it.
    ahead_us = recording.read()["t"] - theirs.timestamp.astype(np.int64)
    assert 0 <= ahead_us.min() <= ahead_us.max() < (16 if recording.notes else 1)
