"""The files that the manual's examples take for granted: see docs/README.md."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from edgekit.compile import compile_bundle
from edgekit.io import open_events, open_recording
from edgekit.sim.events import write_scene
from tests.bags import PERIOD_NS, START_NS, Messages, as_records
from tests.event_files import write_dat, write_gen1_boxes
from tests.evt_streams import evt2_words, evt3_words
from tests.kitti_data import write_frames
from tests.nuscenes_data import DataSet
from tests.onnx_models import Model
from tests.ssla_weights import seeded_model


def share(source, destination):
    """Large files are only ever replaced, never written to, so a link will do."""
    (os.link if Path(source).stat().st_size > 2**20 else shutil.copy2)(source, destination)


def write_scans(folder, drive):
    shutil.copytree(drive, folder / "drive", copy_function=share)
    messages, recording = Messages(), open_recording(drive)
    for scan in recording:
        t_ns = START_NS + scan.frame * PERIOD_NS
        messages.cloud("/top/points", t_ns, as_records(scan.points)).tf("/tf", t_ns, "odom", "lidar", scan.pose)
    messages.write(folder)
    write_frames(folder / "kitti", frames=2)
    nuscenes = DataSet(scenes=1, samples=2, objects=20)
    nuscenes.write(folder / "nuscenes", points=np.float32([[9, 0, 0, 0, 0]]))
    (folder / "val.txt").write_text(nuscenes.tables["scene"][0]["name"])


def write_events(folder):
    write_scene(folder / "scene", 300_000, 3, (346, 260))
    events = np.concatenate(list(open_events(folder / "scene/events.dat").chunks()))
    (folder / "street.raw").write_bytes(b"% evt 2.0\n% geometry 346x260\n% end\n" + evt2_words(events).tobytes())
    shutil.copy(folder / "scene/labels.jsonl", folder / "street.jsonl")
    np.asarray(evt3_words(events[:3000]), "<u2").tofile(folder / "camera.evt3")
    write_dat(folder / "gen1/train/a_td.dat", events[(events["x"] < 304) & (events["y"] < 240)])
    write_gen1_boxes(folder / "gen1/train/a_bbox.npy", [(200_000, 40, 96, 62, 38, 0)])
    torch.save({"state_dict": seeded_model("S").state_dict()}, folder / "published.ckpt")


def write_model(folder):
    model = Model()
    image = model.input((2, 3, 64, 64), "batch")
    model.output(model.op("GlobalAveragePool", model.conv(model.conv(image, 3, 16, strides=(4, 4)), 16, 16)))
    proto = model.proto()
    proto.graph.input[0].name = proto.graph.node[0].input[0] = "image"
    onnx.save(proto, folder / "model.onnx")
    np.savez(folder / "inputs.npz", image=model.feeds[image])
    compile_bundle(folder / "model.onnx", folder / "model-bundle")


@pytest.fixture(scope="session")
def example_files(tmp_path_factory, short_drive, full_bundle):
    folder = tmp_path_factory.mktemp("examples")
    write_scans(folder, short_drive)
    write_events(folder)
    write_model(folder)
    shutil.copytree(full_bundle, folder / "bundle", symlinks=True, copy_function=share)
    for name in ("front", "rear"):
        (folder / name).symlink_to(full_bundle)
    return folder


@pytest.fixture
def readers_folder(example_files, tmp_path, monkeypatch):
    """The working folder, with this environment activated."""
    monkeypatch.chdir(shutil.copytree(example_files, tmp_path / "reader", symlinks=True, copy_function=share))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
