import pytest

from edgekit.io import open_events, read_event_labels


def test_an_event_scene_replaces_a_drive(command, tmp_path):
    assert command("simulate", "-o", tmp_path, "--frames", 1)[0] == 0 and (tmp_path / "poses.txt").exists()
    assert command("simulate", "-o", tmp_path, "--kind", "events", "--seconds", 0.1, "--event-size", "64x48")[0] == 0
    assert open_events(tmp_path / "events.dat").size == (64, 48) and not (tmp_path / "poses.txt").exists()
    assert [moment.t_us for moment in read_event_labels(tmp_path / "labels.jsonl")] == [50_000, 100_000]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--seconds 1", "need --kind events"),
        ("--kind events --frames 3", "for --kind lidar"),
        ("--kind events --seconds nan", "--seconds must be"),
        ("--kind events --event-size 4000x100", "sides up to 2048"),
        ("--kind events --seed -1", "cannot be negative"),
    ],
)
def test_bad_options(command, tmp_path, options, message):
    code, _, error = command("simulate", "-o", tmp_path / "out", *options.split())
    assert code == 2 and message in error and not (tmp_path / "out").exists()
