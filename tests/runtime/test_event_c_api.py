"""The event lane as firmware sees it."""

import numpy as np
import pytest

import edgekit
from edgekit.io import open_events
from tests.runtime.c_programs import MEMORY_SANITISERS, RUNTIME, STRICT, call, cmake, link, with_fixed_addresses


def test_the_example_gives_the_boxes_of_python(ssla_bundle, shared, tmp_path):
    bundle, path = ssla_bundle("S", "stream"), shared / "data" / "events_prophesee" / "evt3_sample.raw"
    with edgekit.load(bundle, camera="gen4") as pipeline:
        pipeline.push_events(open_events(path).read())
        boxes = pipeline.event_boxes()
    cmake(RUNTIME / "examples", tmp_path, f"-Dedgekit_DIR={bundle}", f"-DCMAKE_C_FLAGS={' '.join(STRICT)}")
    with path.open("rb", buffering=0) as file:
        while file.read(1) == b"%":
            file.readline()
        file.seek(-1, 1)
        rows = [line.split() for line in call(tmp_path / "detect_events", stdin=file).splitlines()][-len(boxes) :]
    assert [row[1] for row in rows] == [box.label for box in boxes]
    expected = [(box.score, *box.xywh) for box in boxes]
    np.testing.assert_allclose(np.array([row[2:] for row in rows], float), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("mode", ["stream", "window"])
def test_nothing_is_allocated_after_create(ssla_bundle, tmp_path, mode):
    call(link("hostile_events", ssla_bundle("S", mode), tmp_path, "-DCOUNT_ALLOCATIONS"))


@pytest.mark.parametrize(
    ("mode", "sanitisers"), [("stream", MEMORY_SANITISERS), ("window", MEMORY_SANITISERS), ("stream", "thread")]
)
def test_the_lane_is_clean_under_the_sanitisers(ssla_bundle, sanitised, tmp_path, mode, sanitisers):
    flags = "-O1", "-g", f"-fsanitize={sanitisers}", "-fno-sanitize-recover=all"
    core = sanitised(sanitisers).glob("core/**/*.o")  # linked first, these replace the bundle's own copy
    program = link("hostile_events", ssla_bundle("S", mode), tmp_path, *flags, *core)
    assert "san_" in call("objdump", "--disassemble=edgekit_push_events", program)
    call(*with_fixed_addresses(program))
