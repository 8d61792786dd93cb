"""Every trained preset on Arm against the host. It takes minutes, and prints the largest differences."""

import pytest

from edgekit.compile import compile_bundle
from tests.emulation import ARM, compare_events, compare_scans, needs_arm

pytestmark = pytest.mark.long


@needs_arm
@pytest.mark.parametrize("preset", ["lidar", "lidar-voxel", "lidar-ptv3", "completion", "events", "full"])
def test_arm_gives_the_hosts_results(benchmark, preset, short_drive, clip, tmp_path):
    bundles = tmp_path / "host", tmp_path / ARM
    manifest, _ = (compile_bundle(preset, bundle, bundle.name) for bundle in bundles)

    def compare():
        figures = compare_scans(*bundles, short_drive) if manifest["kind"] == "lidar" else {}
        return figures | (compare_events(*bundles, clip) if "events" in manifest else {})

    print(preset, benchmark.pedantic(compare, rounds=1))
