"""`edgekit run` on scans and events at once."""

import json

import pytest

from edgekit import EdgekitError
from edgekit.io import open_recording
from edgekit.replay import Replayer, scan_requests
from edgekit.replay.together import replay_together


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_both_lanes_give_a_line_for_all_that_they_would_alone(command, full_bundle, short_drive, clip_file, tmp_path):
    inputs = "run", full_bundle, "--lidar", short_drive, "--events", clip_file, "-o"
    command(*inputs, tmp_path / "alone.jsonl")
    command(*inputs, tmp_path / "paced.jsonl", "--realtime")
    alone, paced = (lines_of(tmp_path / f"{name}.jsonl") for name in ("alone", "paced"))
    assert [(line["kind"], line["t_us"]) for line in paced] == [(line["kind"], line["t_us"]) for line in alone]
    assert all("latency_ms" in line for line in paced) and not any("level" in line for line in alone)
    received = [sum(line["events"]["received"] for line in run if "events" in line) for run in (alone, paced)]
    assert received[0] == received[1] > 0


def test_a_lane_that_fails_stops_the_other(full_bundle, short_drive):
    recording = open_recording(short_drive)

    def fail(_replayer):
        raise EdgekitError("no events")

    with pytest.raises(EdgekitError, match="no events"):
        replay_together(
            Replayer(full_bundle),
            lambda r: list(r.replay(scan_requests(recording, 10**6), recording.sensor, 100)),
            fail,
        )
