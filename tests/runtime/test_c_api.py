"""The C API as firmware sees it. The programs are in c/."""

import numpy as np
import pytest

import edgekit
from edgekit.io import open_recording
from tests.runtime.c_programs import MEMORY_SANITISERS, RUNTIME, STRICT, call, cmake, link, with_fixed_addresses


def test_the_example_gives_the_boxes_of_python(lidar_bundle, short_drive, tmp_path):
    scan = open_recording(short_drive)[0]
    with edgekit.load(lidar_bundle) as pipeline:
        boxes = pipeline.push_scan(scan.points).boxes
    assert boxes
    cmake(RUNTIME / "examples", tmp_path, f"-Dedgekit_DIR={lidar_bundle}", f"-DCMAKE_C_FLAGS={' '.join(STRICT)}")
    for program in ("detect", "detect_shared"):
        rows = [line.split() for line in call(tmp_path / program, scan.path).splitlines()]
        assert [row[0] for row in rows] == [box.label for box in boxes]
        expected = [(box.score, *box.center, *box.size, box.yaw) for box in boxes]
        np.testing.assert_allclose(np.array([row[1:] for row in rows], float), expected, rtol=0, atol=1e-6)


def test_misuse_gives_status_codes(lidar_bundle, tmp_path):
    call(link("misuse", lidar_bundle, tmp_path))


def test_nothing_is_allocated_after_create(lidar_bundle, short_drive, tmp_path):
    call(link("allocations", lidar_bundle, tmp_path), short_drive / "scans" / "000000.bin")


def test_c_gets_the_completed_scene_of_python_without_allocating(completion_bundle, short_drive, tmp_path):
    scan = open_recording(short_drive)[0]
    call(link("completed", completion_bundle, tmp_path), scan.path, tmp_path / "points")
    with edgekit.load(completion_bundle) as pipeline:
        expected = pipeline.push_scan(scan.points).completed
    np.testing.assert_array_equal(np.fromfile(tmp_path / "points", np.float32).reshape(-1, 3), expected)


def test_the_headers_are_clean_as_cpp(lidar_bundle, tmp_path):
    source = tmp_path / "main.cpp"
    source.write_text("#include <edgekit_sensors.h>\nint main() { return edgekit_reset(nullptr) == EDGEKIT_OK; }\n")
    options = "-std=c++11", *STRICT, f"-I{lidar_bundle}", "-o", tmp_path / "main"
    call("g++", *options, source, lidar_bundle / "libedgekit.a", "-pthread")
    call(tmp_path / "main")


@pytest.mark.parametrize("cpu_flags", ["", "-march=native"], ids=["portable", "native"])
def test_the_core_is_clean_under_the_sanitisers(sanitised, cpu_flags):
    folder = sanitised(MEMORY_SANITISERS, cpu_flags)
    for seed in range(3):
        call(folder / "hostile_clouds", seed)
        call(folder / "hostile_streams", seed)
        call(folder / "hostile_voxels", seed)
    call(folder / "racing")


def test_the_scheduler_is_clean_under_the_thread_sanitiser(sanitised):
    racing = with_fixed_addresses(sanitised("thread") / "racing")
    call(*racing)
    call(*racing, "lent")
