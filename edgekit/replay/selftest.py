"""A bundle's self-test through its edgekit-run, at any place."""

from collections.abc import Iterable
from pathlib import Path

from edgekit.io import Scan
from edgekit_runtime import Camera, load_sensor
from edgekit_runtime.bundle import EVENT_SELF_TEST
from edgekit_runtime.selftest import SELF_TESTS, Arrays, Check, compare
from edgekit_runtime.tensors import checked_inputs

from .events import EventReplay, EventRequest, Tick
from .replayer import Replayer, Request


def replay_self_test(replayer: Replayer, files: Iterable[str] = SELF_TESTS) -> list[Check]:
    manifest = replayer.manifest

    def engine(file: str, inputs: Arrays) -> Arrays:
        if file == EVENT_SELF_TEST:
            events = inputs["events"]
            request = EventRequest(events, [Tick(int(events["t"][-1]), len(events))], wants_head=True)
            [tick] = EventReplay(replayer, Camera(*inputs["size"].tolist())).results([request])
            return {} if tick.error else {"event_head": tick.head}
        if manifest["kind"] == "onnx":
            [result] = replayer.replay([Request(checked_inputs(manifest["inputs"], inputs), wants_outputs=True)])
        else:
            scan = Scan(0, Path(file), inputs["points"], None, 0)
            [result] = replayer.replay([Request(scan, wants_outputs=True)], load_sensor("hdl64e"))
        return result.outputs

    return compare(replayer.bundle, manifest, engine, files)
