"""The event step on real events and one thread. The four sizes have seeded weights and no front end.

EDGEKIT_SSLA_PEER names a folder with S.so, B.so, M.so and L.so: the authors' C++ for 304x240 behind PEER_API.
"""

import functools
import os
from pathlib import Path

import cffi
import pytest

import edgekit
from edgekit.io import open_events
from edgekit_runtime.native import check, ffi, new_struct
from edgekit_runtime.zig import INCLUDE, link
from tests.benchmarks.figures import size, span, times
from tests.benchmarks.recipes import EVENTS, SSLA
from tests.benchmarks.timing import race

PEER_API = "void *peer_create(void); void peer_reset(void *); void peer_push(void *, void *events, size_t count);"
SIZE, MOST_EVENTS = (304, 240), 60_000
# The file and the crop's corner. Only the first was used in tuning.
RECORDINGS = {
    "pedro": ("pedro/numpy/train/frame0013230.npy", 21, 10),
    "aedat4": ("events_other/sample.aedat4", 8, 0),
    "evt2": ("events_prophesee/evt2_sample.raw", 168, 60),
}
foreign = cffi.FFI()
foreign.cdef(PEER_API + "void push_in_calls(void *, void *, void *, size_t, size_t);")


@pytest.fixture(scope="module")
def push_in_calls(tmp_path_factory):
    library = tmp_path_factory.mktemp("loop") / "loop.so"
    link("-O2", "-shared", f"-I{INCLUDE}", Path(__file__).with_name("push_in_calls.c"), "-o", library)
    return foreign.dlopen(str(library))


def cropped(shared, name):
    path, left, top = RECORDINGS[name]
    events = open_events(shared / "data" / path).read()
    events["x"] -= left  # those before the corner wrap round, and so fall outside
    events["y"] -= top
    events["t"] -= events["t"][0]  # the peer's times are floats
    return events[(events["x"] < SIZE[0]) & (events["y"] < SIZE[1])][:MOST_EVENTS]


def through_c(loop, pipeline, events, per_call):
    pipeline.reset()
    loop.push_in_calls(
        pipeline.library.edgekit_push_events, pipeline._handle, ffi.from_buffer(events), len(events), per_call
    )
    pipeline.event_boxes()


def through_python(pipeline, calls):
    pipeline.reset()
    for events in calls:
        pipeline.push_events(events)
    pipeline.event_boxes()


def arena_bytes(library, width, height):
    camera, count = new_struct("edgekit_camera", width=width, height=height), ffi.new("size_t *")
    config = new_struct("edgekit_config", threads=1, camera=camera)
    check(library, library.edgekit_arena_bytes(library.edgekit_get_bundle(), config, count))
    return count[0]


@pytest.mark.parametrize("recipe", [r for plain in (EVENTS, *SSLA.values()) for r in (plain, plain.reduced("fp16"))])
def test_step(record, shared, push_in_calls, recipe):
    events, pipeline = cropped(shared, "pedro"), edgekit.load(recipe.bundle, threads=1, event_size=SIZE)
    hundreds = [events[first : first + 100] for first in range(0, len(events), 100)]
    calls = {
        "C, full queue": functools.partial(through_c, push_in_calls, pipeline, events, MOST_EVENTS),
        "C, one a call": functools.partial(through_c, push_in_calls, pipeline, events, 1),
        "Python, full queue": functools.partial(through_python, pipeline, [events]),
        "Python, 100 a call": functools.partial(through_python, pipeline, hundreds),
    }
    cells = {name: span(seconds / len(events)) for name, seconds in race(calls, 0.2).items()}
    arenas = "; ".join(size(arena_bytes(pipeline.library, *sides)) for sides in (SIZE, (1280, 720)))
    record("events", {"Model": recipe.name}, cells | {"Arena at 304x240; 1280x720": arenas})


@pytest.mark.long
@pytest.mark.skipif("EDGEKIT_SSLA_PEER" not in os.environ, reason="EDGEKIT_SSLA_PEER is not set")
@pytest.mark.parametrize("recording", RECORDINGS)
@pytest.mark.parametrize(("plain", "half"), [(recipe, recipe.reduced("fp16")) for recipe in SSLA.values()])
def test_against_the_authors(record, shared, push_in_calls, plain, half, recording):
    events = cropped(shared, recording)
    peer = foreign.dlopen(f"{os.environ['EDGEKIT_SSLA_PEER']}/{plain.config.events.size}.so")
    handle = peer.peer_create()

    def theirs():
        peer.peer_reset(handle)
        peer.peer_push(handle, ffi.from_buffer(events), len(events))

    def ours(recipe, per_call):
        pipeline = edgekit.load(recipe.bundle, threads=1, event_size=SIZE)
        return functools.partial(through_c, push_in_calls, pipeline, events, per_call)

    calls = {"Full queue": ours(plain, MOST_EVENTS), "One a call": ours(plain, 1), "The same, fp16": ours(half, 1)}
    seconds = race(calls | {"theirs": theirs}, 1)
    ratios = {name: seconds["theirs"] / seconds[name] for name in calls}
    record("authors", {"Model": plain.name, "Events": recording}, {name: times(r) for name, r in ratios.items()})
    if recording == "pedro":
        name = f"{plain.name} against its authors' C++"
        record.goal(f"{name}, full queue \N{DAGGER}", ratios["Full queue"], 4, 6)
        record.goal(f"{name}, one event a call, fp16 \N{DAGGER}", ratios["The same, fp16"], 1.5, 3)
