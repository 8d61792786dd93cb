import json

import numpy as np
import pytest
import safetensors.torch
import torch

from edgekit.cli import main
from edgekit.config import PRESETS
from edgekit.event_config import EventsConfig
from edgekit.io import open_event_dataset, write_events
from edgekit.models.ssla import SSLADet
from edgekit.models.ssla_weights import read_event_weights, write_event_weights
from edgekit.train import loop
from edgekit.train.events import recordings, window
from edgekit.train.events.clips import ABSENT, IGNORED
from edgekit.train.events.command import train_events
from edgekit.train.events.recordings import LabelledEvents
from edgekit.train.events.stream import StreamLearner
from edgekit.train.events.window import WindowLearner
from edgekit_runtime.cameras import Camera
from edgekit_runtime.events import as_events
from tests.ssla_weights import seeded_model

SIZE, BOX, START_US = (96, 64), (20, 10, 30, 40), 1_700_000_000_000_000
PLAIN = {"rows": 0, "fire": 0, "max_rate_hz": 0}


def write_recording(folder, names=("dog",), start_us=START_US, label_offset_us=0):
    """For a second, events come only from within one box, which is labelled every 100 ms."""
    rng, count = np.random.default_rng(0), 3000
    x, y = (rng.integers(BOX[axis], BOX[axis] + BOX[2 + axis], count) for axis in (0, 1))
    t_us = start_us + np.sort(rng.integers(0, 1_000_000, count))
    write_events(folder / "events.npy", as_events(np.stack([t_us, x, y, rng.integers(0, 2, count)], axis=1)))
    lines = [
        {
            "kind": "events",
            "t_us": start_us + label_offset_us + n * 100_000,
            "boxes": [{"label": names[n % len(names)], "xywh": BOX}],
        }
        for n in range(1, 11)
    ]
    (folder / "labels.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return ["--events", folder / "events.npy", "--labels", folder / "labels.jsonl", "--event-size", "96x64"]


def open_recording(folder, **options):
    write_recording(folder, **options)
    return open_event_dataset(folder / "events.npy", folder / "labels.jsonl", SIZE, training=True)


def command(*arguments, source="events"):
    with pytest.raises(SystemExit) as stop:
        main(["train", source, *map(str, arguments)])
    return stop.value.code


def trained(folder, *arguments):
    assert command("-o", folder / "w", "--steps", 1, *arguments) == 0
    return read_event_weights(folder / "w")


@pytest.mark.parametrize(("mode", "simulated"), [("stream", True), ("stream", False), ("window", False)])
def test_a_resumed_run_ends_like_an_unbroken_one(tmp_path, monkeypatch, mode, simulated):
    def stop_at_step_2(line):
        if line.startswith("step 2:"):
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_S", 0)
    config, lines = EventsConfig(mode=mode, front_end={"max_rate_hz": 10_000}), []
    dataset = None if simulated else open_recording(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        train_events(config, tmp_path / "w", 4, dataset=dataset, report=stop_at_step_2)
    assert not (tmp_path / "w").exists()
    train_events(config, tmp_path / "w", 4, dataset=dataset, report=lines.append)
    train_events(config, tmp_path / "unbroken", 4, dataset=dataset)
    assert lines[1].startswith("Resuming from step 2") and not loop.checkpoint_path(tmp_path / "w").exists()
    assert (tmp_path / "w").read_bytes() == (tmp_path / "unbroken").read_bytes()


@pytest.mark.parametrize("kind", [StreamLearner, WindowLearner])
def test_the_loss_falls(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(loop, "WARM_UP_STEPS", 1)
    monkeypatch.setattr(window, "PASS_VALUES", 20_000)
    config = EventsConfig(classes=["dog"], front_end=PLAIN)
    source = LabelledEvents(config, open_recording(tmp_path), Camera(*SIZE), 0)
    torch.manual_seed(0)
    learner = kind(SSLADet("S", 1), source, 100, 0, False)
    losses = [learner.learn(step) for step in range(40)]
    assert np.mean(losses[-4:]) < 0.85 * np.mean(losses[:4])


def test_window_mode_takes_the_papers_settings(tmp_path):
    _, stored = trained(tmp_path, "--set", "events.mode=window", "--set", "events.window_ms=20")
    assert (stored["mode"], stored["front_end"]["rows"], stored["min_score"]) == ("window", 0, 0.001)


def test_an_imported_checkpoint_is_tuned_for_stream_mode(tmp_path):
    start = seeded_model("B")
    torch.save({"state_dict": start.state_dict()}, tmp_path / "paper.ckpt")
    model, stored = trained(tmp_path, "--init", tmp_path / "paper.ckpt", *write_recording(tmp_path, ["pedestrian"]))
    wanted = EventsConfig(size="B", mode="stream", classes=["car", "pedestrian"], front_end=PLAIN)
    assert EventsConfig().over(stored) == wanted
    assert 0 < max((a - b).abs().max() for a, b in zip(model.parameters(), start.parameters(), strict=True)) < 1e-3


@pytest.mark.parametrize(
    ("labelled", "classes", "rows"),
    [
        (["cow"], ["Cow", "dog"], {0: 0, 1: 1}),
        (["ant", "cow", "elk"], ["ant", "cow", "elk"], {1: 0}),
        (["ant", "elk"], ["ant", "elk"], {0: 0, 1: 1}),
        (["elk"], ["elk"], {}),
    ],
)
def test_classes_come_from_the_data_and_keep_their_weights(tmp_path, labelled, classes, rows):
    write_event_weights(tmp_path / "first", start := seeded_model("S"), EventsConfig(classes=["Cow", "dog"]))
    model, stored = trained(tmp_path, "--init", tmp_path / "first", *write_recording(tmp_path, labelled))
    assert stored["classes"] == classes
    distances = torch.cdist(*(each.head.cls_preds[0].weight.flatten(1) for each in (model, start)))
    assert dict((distances < 0.01).nonzero().tolist()) == rows


def test_boxes_follow_the_events_through_crop_flip_and_downscale(tmp_path):
    camera = Camera(*SIZE, crop=(10, 4, 80, 40), flip_x=True, flip_y=True, downscale=2)
    config = EventsConfig(classes=["dog"], front_end=PLAIN)
    clip = LabelledEvents(config, open_recording(tmp_path), camera, 0).window(None, 0, 0)
    x, y = clip.events["x"], clip.events["y"]
    assert clip.size == (40, 20) and clip.label_times_us[-1] == 100_000
    assert clip.boxes[-1, 0].tolist() == [x.min(), y.min(), x.max() + 1, y.max() + 1] == [20, 0, 35, 17]


@pytest.mark.parametrize(("crop_x", "kind"), [(0, 0), (40, IGNORED), (60, ABSENT)])
def test_a_box_that_the_crop_cuts_is_ignored(tmp_path, crop_x, kind):
    camera = Camera(*SIZE, crop=(crop_x, 0, 96 - crop_x, 64))
    source = LabelledEvents(EventsConfig(classes=["dog"]), open_recording(tmp_path), camera, 0)
    assert source.window(None, 0, 0).classes[-1].tolist() == [kind]


def test_an_epoch_has_every_label_once_and_other_classes_are_ignored(tmp_path):
    dataset = open_recording(tmp_path, names=["dog", "cat"])
    source = LabelledEvents(EventsConfig(classes=["dog"], front_end=PLAIN), dataset, Camera(*SIZE), 0)
    windows = [source.window(None, 0, index) for index in range(10, 20)]
    assert sorted(len(clip.events) for clip in windows) == sorted(len(sample.events) for sample in dataset)
    assert sorted(clip.classes[-1, 0] for clip in windows) == [IGNORED] * 5 + [0] * 5


def test_a_clip_starts_after_a_flood(tmp_path, monkeypatch):
    monkeypatch.setattr(recordings, "MAX_STEP_VALUES", 100 * 12)
    source = LabelledEvents(EventsConfig(classes=["dog"], front_end=PLAIN), open_recording(tmp_path), Camera(*SIZE), 0)
    clip = source.clip(np.random.default_rng(0), 0, 600_000)
    assert len(clip.events) == 100 and clip.events["t"][-1] > 595_000


def test_a_camera_profile_states_the_size(tmp_path, capsys):
    trained(tmp_path, *write_recording(tmp_path)[:4], "--camera", "davis240", "--set", "events.front_end.rows=90")
    assert "on 120x90 pixels: dog" in capsys.readouterr().out


@pytest.mark.parametrize("mode", ["stream", "window"])
def test_a_gen1_folder(tmp_path, mode):
    folder = tmp_path / "gen1/train"
    folder.mkdir(parents=True)
    write_recording(tmp_path, start_us=0)
    columns = [("t", "<u8"), *((name, "<f4") for name in "xywh"), ("class_id", "u1")]
    for name, times_us in (("a", [500_000, 5_000_000]), ("b", [900_000]), ("c", [])):
        write_events(folder / f"{name}_td.dat", np.load(tmp_path / "events.npy"), (304, 240))
        np.save(folder / f"{name}_bbox.npy", np.array([(t_us, *BOX, 1) for t_us in times_us], columns))
    _, stored = trained(tmp_path, "--events", folder.parent, "--set", f"events.mode={mode}")
    assert (stored["mode"], stored["classes"]) == (mode, ["car", "pedestrian"])


@pytest.mark.parametrize("mode", ["stream", "window"])
def test_an_n_caltech101_folder_names_an_imported_checkpoints_classes(tmp_path, mode):
    rng, names = np.random.default_rng(0), ["Faces_easy", "ant", "bass"]
    t_us = np.sort(rng.integers(0, 300_000, 500))
    events = np.stack([*rng.integers(20, 60, (2, 500)), t_us >> 16, t_us >> 8, t_us], axis=1).astype(np.uint8)
    annotation = np.array([2, 4, 20, 20, 60, 20, 60, 60, 20, 60], "<i2")
    for name in names:
        for path, array in (
            (tmp_path / f"data/Caltech101/{name}/image_0001.bin", events),
            (tmp_path / f"data/Caltech101_annotations/{name}/annotation_0001.bin", annotation),
        ):
            path.parent.mkdir(parents=True)
            array.tofile(path)
    torch.save(seeded_model("S", 3).state_dict(), tmp_path / "paper.pth")
    options = "--init", tmp_path / "paper.pth", "--events", tmp_path / "data", "--set", f"events.mode={mode}"
    assert trained(tmp_path, *options)[1]["classes"] == names


def test_bad_usage_names_its_cause(tmp_path, capsys):
    (late := tmp_path / "late").mkdir()
    inputs, output = write_recording(tmp_path), tmp_path / "out/w"
    safetensors.torch.save_file(seeded_model("S", 3).state_dict(), tmp_path / "three")
    for arguments, cause in [
        (inputs[2:4], "--events"),
        (inputs[:4], "--event-size"),
        ([*inputs[:2], *inputs[4:]], "has no labels"),
        ([*inputs, "--camera", "gen1"], "the camera is 304x240"),
        ([*inputs, "--lidar", tmp_path], "one run trains one detector"),
        ([*inputs, '--set=events.classes=["cow"]'], "has no box of the classes cow"),
        (write_recording(late, label_offset_us=10**7), "label times must be in the sensor's"),
        (["--lidar", tmp_path, "--labels", tmp_path], "no LiDAR detector"),
        (["--init", "lidar"], "not weights of the event detector"),
        (["--init", tmp_path / "missing"], "missing: No such file"),
        (["--init", tmp_path / "three"], "the simulator has none"),
        (["--init", tmp_path / "three", "--set=events.size=L"], "is size S"),
    ]:
        assert command("-o", output, "--steps", 1, *arguments) == 2
        assert cause in capsys.readouterr().err
    assert command("-o", output, *inputs, source="lidar") == 2
    assert "has no event detector" in capsys.readouterr().err and not output.parent.exists()


def test_the_preset_is_a_starting_point(tmp_path):
    start, settings = read_event_weights(PRESETS / "events.safetensors")
    model, stored = trained(tmp_path, "--init", "events", *write_recording(tmp_path, ["car"]))
    assert stored == settings
    torch.testing.assert_close(list(model.parameters()), list(start.parameters()), atol=1e-3, rtol=0)
