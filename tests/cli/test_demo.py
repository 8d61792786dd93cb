import json
import re
import shutil
import socket

from edgekit.accept.events import session as events
from edgekit.cli import demo


def test_the_demo_writes_its_report_and_can_be_run_again(command, full_bundle, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(socket, "socket")  # nothing is downloaded
    monkeypatch.setattr(demo, "FRAMES", 3)
    monkeypatch.setattr(demo, "COMPARED_FRAMES", 2)
    monkeypatch.setattr(demo, "PERCENTILE", 50)
    monkeypatch.setattr(demo, "EVENT_SECONDS", 0.3)
    monkeypatch.setattr(events, "MIN_REPLAY_US", 0)
    # The fixture has compiled the same preset already.
    monkeypatch.setattr(demo, "compile", lambda _, folder: shutil.copytree(full_bundle, folder, dirs_exist_ok=True))
    for _ in range(2):
        code, printed, _ = command("demo")
        assert code == 0 and printed.rstrip().endswith(str(tmp_path / "demo" / "report" / "report.html"))
    first_screen = (tmp_path / "demo" / "report" / "report.html").read_text().partition("<h2>Gates")[0]
    assert re.findall(r'<img .*? alt="(.*?)"', first_screen) == ["LiDAR boxes", "Completed scene", "Event boxes"]
    lines = [json.loads(line) for line in (tmp_path / "demo" / "results.jsonl").read_text().splitlines()]
    assert all(line["boxes"] and line["cloud"]["points"] for line in lines[:3]) and lines[-1]["kind"] == "events"
    report = json.loads((tmp_path / "demo" / "report" / "report.json").read_text())
    assert report["accuracy"]["all_frames"]["classes"]["car"]["ap"] > 0.5
    assert report["together"] and report["completion"]["scores"] and report["events"]["accuracy"]["scores"]["ap50"] > 0
    assert report["accuracy"]["reference"]["frames"] == 2 and len(report["completion"]["frames"]) == 1


def test_a_simulator_that_fails_in_the_background_stops_the_demo(command, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "EVENT_SECONDS", 0)
    monkeypatch.setattr(demo, "compile", lambda *_: None)
    code, _, error = command("demo", "-o", tmp_path)
    assert code == 2 and error.startswith("error: --seconds must be from")
    assert [path.name for path in tmp_path.iterdir()] == [demo.MARKER]


def test_the_demo_keeps_files_that_are_not_its_own(command, tmp_path):
    (tmp_path / "results.jsonl").write_text("mine")
    code, _, error = command("demo", "-o", tmp_path)
    assert code == 2 and "results.jsonl: is not from an earlier demo" in error
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
