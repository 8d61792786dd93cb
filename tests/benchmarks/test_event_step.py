"""The event step beside the authors' C++, on real events, with seeded weights and no front end.

EDGEKIT_SSLA_PEER names a folder with S.so, B.so, M.so and L.so: their kernels for 304x240 behind PEER_API.
"""

import os
from pathlib import Path

import cffi
import pytest

import edgekit
from edgekit.io import open_events
from edgekit_runtime.native import ffi
from edgekit_runtime.zig import INCLUDE, zig
from tests.benchmarks.peers import race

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
    zig("cc", "-O2", "-shared", f"-I{INCLUDE}", Path(__file__).with_name("push_in_calls.c"), "-o", library)
    return foreign.dlopen(str(library))


def cropped(shared, name):
    path, left, top = RECORDINGS[name]
    events = open_events(shared / "data" / path).read()
    events["x"] -= left  # those before the corner wrap round, and so fall outside
    events["y"] -= top
    events["t"] -= events["t"][0]  # the peer's times are floats
    return events[(events["x"] < SIZE[0]) & (events["y"] < SIZE[1])][:MOST_EVENTS]


@pytest.mark.parametrize("recording", RECORDINGS)
@pytest.mark.parametrize(("per_call", "precision"), [(MOST_EVENTS, "fp32"), (1, "fp32"), (1, "fp16")])
@pytest.mark.parametrize("size", "SBML")
def test_step(benchmark, shared, board, ssla_bundle, push_in_calls, size, per_call, precision, recording):
    if "EDGEKIT_SSLA_PEER" not in os.environ:
        pytest.skip("EDGEKIT_SSLA_PEER is not set")
    events = cropped(shared, recording)
    data, peer = ffi.from_buffer(events), foreign.dlopen(f"{os.environ['EDGEKIT_SSLA_PEER']}/{size}.so")
    handle = peer.peer_create()
    pipeline = edgekit.load(ssla_bundle(size, "stream", precision=precision, board=board), event_size=SIZE)

    def ours():
        pipeline.reset()
        push_in_calls.push_in_calls(pipeline.library.edgekit_push_events, pipeline._handle, data, len(events), per_call)
        pipeline.event_boxes()

    def theirs():
        peer.peer_reset(handle)
        peer.peer_push(handle, data, len(events))

    race(benchmark, ours, {"ssla-rt": theirs}, rounds=3, calls=1)
    times = {name: round(1000 * ms / len(events), 2) for name, ms in benchmark.extra_info["median_ms"].items()}
    print(f"{len(events):,} events; microseconds each: {times}")
