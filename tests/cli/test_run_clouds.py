import json
import shutil

import numpy as np
import pytest

import edgekit
from edgekit.io import open_recording


@pytest.fixture
def run(command, completion_bundle, own_drive, tmp_path):
    def run_with(clouds, *options, bundle=completion_bundle, lidar=own_drive, output=tmp_path / "results.jsonl"):
        return command(
            "run", bundle, "--lidar", lidar, "-o", output, *(["--clouds", clouds] if clouds else []), *options
        )

    return run_with


def lines(folder):
    return [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_each_scan_gets_a_cloud_that_edgekit_reads(run, completion_bundle, own_drive, tmp_path):
    (own_drive / "scans" / "000002.bin").write_bytes(np.full((5, 4), np.nan, "f4").tobytes())
    code, printed, _ = run(tmp_path / "clouds")
    assert code == 0 and "completed points" in printed and "boxes" not in printed and "--poses" not in printed
    results = lines(tmp_path)
    assert [line["status"] for line in results] == ["on_time", "on_time", "empty_input", "on_time"]
    with edgekit.load(completion_bundle) as pipeline:
        for scan, cloud, line in zip(
            open_recording(own_drive), open_recording(tmp_path / "clouds"), results, strict=True
        ):
            assert line["cloud"] == {"points": len(cloud.points), "file": f"{scan.path.stem}.ply"}
            np.testing.assert_array_equal(cloud.points, pipeline.push_scan(scan.points).completed)
    assert run(None)[0] == 0
    assert [line["cloud"] for line in lines(tmp_path)] == [{"points": line["cloud"]["points"]} for line in results]


def test_a_second_run_replaces_the_clouds_and_keeps_other_files(run, own_drive, tmp_path):
    clouds = tmp_path / "out"
    assert run(clouds, output=clouds / "results.jsonl")[0] == 0
    (clouds / "mine.ply").write_text("mine")
    assert run(clouds, lidar=own_drive / "scans" / "000001.bin", output=clouds / "results.jsonl")[0] == 0
    assert sorted(path.name for path in clouds.glob("[!.]*")) == ["000001.ply", "mine.ply", "results.jsonl"]


def test_a_dropped_frame_has_no_cloud(run, mixed_bundle, tmp_path):
    (tmp_path / "fast.toml").write_text('base = "hdl64e"\nrate_hz = 1e6\n')
    for times in (tmp_path / "drive").rglob("times.txt"):
        times.unlink()
    bundle = shutil.copytree(mixed_bundle, tmp_path / "patient", symlinks=True)  # or a slow machine would degrade
    manifest = json.loads((bundle / "manifest.json").read_text())
    (bundle / "manifest.json").write_text(json.dumps(manifest | {"budget": {"frame_ms": 1e6}}))
    assert run(tmp_path / "clouds", "--realtime", "--sensor", tmp_path / "fast.toml", bundle=bundle)[0] == 0
    results = lines(tmp_path)
    assert results[1]["status"] == "dropped" and results[1]["cloud"] == {"points": 0}
    assert results[3]["boxes"] and results[3]["cloud"]["points"] > 0
    assert sorted(path.name for path in (tmp_path / "clouds").glob("*.ply")) == ["000000.ply", "000003.ply"]


def test_refusals_and_failures_change_nothing(run, lidar_bundle, own_drive, tmp_path):
    clouds = tmp_path / "clouds"
    assert run(clouds)[0] == 0
    (tmp_path / "cut").mkdir()
    (tmp_path / "cut" / "0.ply").write_bytes((clouds / "000000.ply").read_bytes())
    (tmp_path / "cut" / "1.ply").write_text(
        "ply\nformat ascii 1.0\nelement vertex 5\nproperty float x\nend_header\n1\n"
    )
    before = contents(tmp_path)
    for folder, options, message in [
        (clouds, {"bundle": lidar_bundle}, "has no scene completion"),
        (clouds, {"lidar": clouds}, "holds the input scans"),
        (clouds, {"lidar": tmp_path / "cut"}, "1.ply"),
        (clouds, {"output": clouds / "000001.ply"}, "in the way"),
        (tmp_path / "new", {"output": tmp_path / "new"}, "in the way"),
        (own_drive / "scans", {}, "holds the input scans"),
        (own_drive, {}, "neither empty nor an earlier output"),
        (own_drive / "poses.txt", {}, "is a file"),
    ]:
        code, _, error = run(folder, **options)
        assert code == 2 and message in error
        assert contents(tmp_path) == before
