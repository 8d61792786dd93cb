import json
import shutil

import numpy as np
import pytest

from edgekit import EdgekitError, EventBox
from edgekit.io import event_box_from_dict, event_box_to_dict, is_event_dataset, open_event_dataset, read_event_labels
from tests.event_files import columns, made, write_atis, write_caltech_box, write_dat, write_gen1_boxes
from tests.evt_streams import evt3_words, some_events

EVENTS = some_events(20_000, 0, 1_000_000)
ROWS = [
    (500_000, 10, 20, 40, 30, 0),
    (50_000, -10, 200, 50, 90, 1),  # clipped
    (500_000, 10, 20, 9, 90, 1),  # thin
    (600_000, 10, 20, 21, 21, 1),  # short diagonal
    (700_000, 0, 20, 274, 50, 0),  # too wide to train on
    (2_000_000, 10, 20, 40, 30, 0),  # after the events
]


def gen1(folder, name="drive", events=EVENTS, rows=ROWS, time_field="t"):
    write_gen1_boxes(folder / f"{name}_bbox.npy", rows, time_field)
    return write_dat(folder / f"{name}_td.dat", events)


def summary(dataset):
    return [(sample.t_us, [(box.label, *box.xywh) for box in sample.boxes]) for sample in dataset]


@pytest.mark.parametrize("time_field", ["t", "ts"])
@pytest.mark.parametrize("training", [False, True])
def test_the_gen1_protocol(tmp_path, time_field, training):
    events = EVENTS.copy()
    events["t"][np.searchsorted(events["t"], [400_000, 500_000])] = 400_000, 500_000  # both ends belong
    gen1(tmp_path, events=events, time_field=time_field)
    dataset = open_event_dataset(tmp_path, training=training)
    assert (dataset.classes, dataset.size) == (("car", "pedestrian"), (304, 240))
    assert summary(dataset) == [
        (50_000, [("pedestrian", 0, 200, 40, 39)]),
        (500_000, [("car", 10, 20, 40, 30)]),
        (600_000, []),
        (700_000, [] if training else [("car", 0, 20, 274, 50)]),
    ]
    for sample in dataset:
        inside = (events["t"] >= sample.t_us - 100_000) & (events["t"] <= sample.t_us)
        assert sample.events.tobytes() == events[inside].tobytes()
    assert [note.split()[-2:] for note in dataset.notes] == [["filter:", str(2 + training)], ["before:", "1"]]
    assert len(dataset.recordings[0].labels) == 5


def test_a_window_out_of_order_is_dropped(tmp_path):
    events = EVENTS.copy()
    events["t"][np.searchsorted(events["t"], 450_000)] -= 5000
    gen1(tmp_path, events=events)
    assert [sample.t_us for sample in open_event_dataset(tmp_path)] == [50_000, 600_000, 700_000]


def test_training_and_scoring_take_different_parts(tmp_path):
    for part in ("train", "Val", "test"):
        gen1(tmp_path / part, part)
    write_dat(tmp_path / "train/unlabelled_td.dat", EVENTS)

    def names(path, training):
        return [item.recording.path.name for item in open_event_dataset(path, training=training).recordings]

    assert (names(tmp_path, True), names(tmp_path, False)) == (["train_td.dat"], ["test_td.dat"])
    assert names(tmp_path / "Val", True) == names(tmp_path / "Val/Val_td.dat", False) == ["Val_td.dat"]
    assert "without a label file: 1" in open_event_dataset(tmp_path, training=True).notes[0]
    shutil.rmtree(tmp_path / "test")
    assert names(tmp_path, False) == ["Val_td.dat"]
    shutil.rmtree(tmp_path / "train")
    with pytest.raises(EdgekitError, match="has no train folder"):
        names(tmp_path, True)


def test_other_class_numbers_need_their_names(tmp_path):
    gen1(tmp_path, rows=[(500_000, 10, 20, 40, 30, 2), (500_000, 10, 20, 40, 30, 0)])
    with pytest.raises(EdgekitError, match="class 2 is not among"):
        open_event_dataset(tmp_path)
    (tmp_path / "label_map_dictionary.json").write_text('{"0": "pedestrian", "2": "bus"}')
    assert open_event_dataset(tmp_path).classes == ("bus", "pedestrian")


def test_json_lines_equal_gen1_labels_on_a_raw_file(tmp_path):
    gen1(tmp_path / "gen1")
    (tmp_path / "a.evt3").write_bytes(evt3_words(EVENTS).tobytes())
    lines = [{"t_us": t, "boxes": [{"label": ("Car", "person")[c], "xywh": xywh}]} for t, *xywh, c in ROWS]
    lines += [{"kind": "lidar", "frame": 0, "t_us": 5, "boxes": [{}]}, {"frame": 1, "boxes": []}, lines[0]]
    (tmp_path / "a.jsonl").write_bytes(("\ufeff" + "\r\n\r\n".join(map(json.dumps, lines))).encode())
    ours = open_event_dataset(tmp_path / "a.evt3", tmp_path / "a.jsonl", "304x240")
    theirs = open_event_dataset(tmp_path / "gen1")
    assert summary(ours) == summary(theirs)
    assert all(a.events.tobytes() == b.events.tobytes() for a, b in zip(ours, theirs, strict=True))
    with pytest.raises(EdgekitError, match="--event-size"):
        open_event_dataset(tmp_path / "a.evt3", tmp_path / "a.jsonl")
    with pytest.raises(EdgekitError, match="set --labels"):
        open_event_dataset(tmp_path / "a.evt3", size="304x240")


def test_boxes_round_trip_and_may_be_ignored(tmp_path):
    box = EventBox("car", 0.25, (1.5, 2.0, 3.0, 4.0))
    assert event_box_from_dict(event_box_to_dict(box)) == box
    (tmp_path / "a.jsonl").write_text(json.dumps({"t_us": 900, "boxes": [], "ignored": [event_box_to_dict(box)]}))
    assert open_event_dataset(write_dat(tmp_path / "a.dat", EVENTS), tmp_path / "a.jsonl")[0].ignored == [box]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"boxes": []}', "line 1: 't_us' is missing"),
        ('{"t_us": 0.5, "boxes": []}', "not a whole number"),
        ('{"t_us": 1, "boxes": {}}', "must be a list"),
        ('{"t_us": 1, "boxes": [{"label": "car", "xywh": [1, 2, 3]}]}', "xywh must be 4 numbers"),
        ('{"t_us": 1, "boxes": [{"label": "car", "xywh": [1, 2, -3, 4]}]}', "cannot be negative"),
        ('{"t_us": 1, "boxes": [{"label": 0, "xywh": [1, 2, 3, 4]}]}', "must be a name"),
        ('{"kind": "event", "t_us": 1, "boxes": []}', "kind must be events or lidar"),
        ('{"t_us": 1, "bo', "not one JSON object"),
        ('{"frame": 0, "boxes": []}', "holds no event labels"),
    ],
)
def test_bad_labels(tmp_path, line, message):
    (tmp_path / "a.jsonl").write_text(line)
    with pytest.raises(EdgekitError, match=message):
        read_event_labels(tmp_path / "a.jsonl")


def test_labels_on_another_clock_are_refused(tmp_path):
    gen1(tmp_path, rows=ROWS[-1:])
    with pytest.raises(EdgekitError, match="sensor's microseconds"):
        len(open_event_dataset(tmp_path))


@pytest.mark.parametrize(
    ("events", "annotations", "opened"),
    [
        ("Caltech101", "Caltech101_annotations", "."),
        ("Caltech101", "Caltech101_annotations", "Caltech101"),
        ("testing", "annotations", "."),
    ],
)
def test_n_caltech101(tmp_path, events, annotations, opened):
    clip = some_events(3000, 0, 300_000, (240, 180))
    for name in ("Faces_easy", "ant", "BACKGROUND_Google"):
        write_atis(tmp_path / events / name / "image_0001.bin", clip)
    write_caltech_box(tmp_path / annotations / "Faces_easy/annotation_0001.bin", -4, 10, 100, 200)
    write_caltech_box(tmp_path / annotations / "ant/annotation_0001.bin", 5, 6, 55, 46)
    dataset, end_us = open_event_dataset(tmp_path / opened), clip["t"][-1]
    assert (dataset.classes, dataset.size) == (("BACKGROUND_Google", "Faces_easy", "ant"), (240, 180))
    assert summary(dataset) == [(end_us, [("Faces_easy", 0, 10, 100, 169)]), (end_us, [("ant", 5, 6, 50, 40)])]
    assert dataset[1].events.tobytes() == clip[clip["t"] >= end_us - 100_000].tobytes()


def test_pedro_with_yolo_labels(tmp_path):
    np.save(made(tmp_path / "numpy/val/frame1.npy"), columns(EVENTS[:500]))
    made(tmp_path / "yolo/val/frame1.txt").write_text("0 0.5 0.5 0.5 0.25\r\n\r\n")
    for path in (tmp_path, tmp_path / "numpy", tmp_path / "numpy/val", tmp_path / "numpy/val/frame1.npy"):
        assert summary(open_event_dataset(path)) == [(EVENTS["t"][499], [("pedestrian", 86.5, 97.5, 173, 65)])]
    (tmp_path / "yolo/val/frame1.txt").write_text("0 100 100 50 50\n")
    with pytest.raises(EdgekitError, match="not in pixels"):
        open_event_dataset(tmp_path)


def test_real_pedro_labels_agree(shared):
    folder = shared / "data/pedro"
    for training, count in ((True, 2), (False, 3)):
        voc, yolo = (open_event_dataset(folder, folder / kind, training=training) for kind in ("xml", "yolo"))
        assert len(voc) == count and voc.size == (346, 260) and summary(voc) == summary(yolo)
        assert sum(len(sample.boxes) for sample in voc) == (6 if training else 3)


def test_a_folder_of_scans_is_no_data_set(make_scans):
    folder = make_scans([0, 1])
    assert not is_event_dataset(folder) and not is_event_dataset(folder.parent)
    with pytest.raises(EdgekitError, match="set --events"):
        open_event_dataset(folder)
