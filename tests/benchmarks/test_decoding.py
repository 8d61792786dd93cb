"""EVT3 decoding against the libraries, on the real sample and on a long file made of it. All give t, x, y and p."""

import importlib.util

import numpy as np
import pytest

from edgekit import EventDecoder
from edgekit.io import open_events
from tests.benchmarks.figures import against
from tests.benchmarks.timing import QUICK, race

REPEATS = {"sample": 1} | ({} if QUICK else {"long": 10})


@pytest.fixture(scope="module", params=REPEATS)
def recording(request, shared, tmp_path_factory):
    """The file, its words and its number of events."""
    sample = shared / "data/events_prophesee/evt3_sample.raw"
    header, _, data = sample.read_bytes().partition(b"% system_ID 48\n")
    words = np.frombuffer(data, "<u2").copy()
    is_high, copies = words >> 12 == 8, []
    for _ in range(REPEATS[request.param]):
        copies.append(words.tobytes())
        words[is_high] += 3  # the periods of 4,096 us that the sample spans
    path = tmp_path_factory.mktemp("evt3") / "street.raw"
    path.write_bytes(header + b"% geometry 1280x720\n" + b"".join(copies))
    return path, b"".join(copies), len(copies) * len(open_events(sample).read())


def installed(peers, count):
    """Each callable gives the number of events that it decoded."""
    found = {name: call for name, call in peers.items() if importlib.util.find_spec(name)}
    if not found:
        pytest.skip("no peer is installed")
    assert {name: call() for name, call in found.items()} == dict.fromkeys(found, count)
    return found


def compare(record, how, count, ours, peers):
    cells, ratio = against(race({"edgekit": ours, **peers}, 0.3))
    record("decoding", {"EVT3": how, "Events": f"{count:,}"}, cells)
    record.goal(f"Decoding {count:,} events of EVT3 against the fastest library: {how.lower()}", ratio, 1, 2)


def library(name):
    return importlib.import_module(name)


def faery_packets(path):
    with library("faery").extension.evt.Decoder(path, None, None) as decoder:
        yield from (packet["events"] for packet in decoder if "events" in packet)


def test_bytes_in_memory(record, recording):
    _, data, count = recording
    peers = installed({"evt3": lambda: len(library("evt3").decode_bytes(data))}, count)
    assert len(EventDecoder("evt3").decode(data)) == count
    compare(record, "Bytes in memory", count, lambda: EventDecoder("evt3").decode(data), peers)


def test_whole_file(record, recording):
    path, _, count = recording
    peers = {
        "evt3": lambda: len(library("evt3").decode_file(str(path))),
        "faery": lambda: len(np.concatenate(list(faery_packets(path)))),
        "evlib": lambda: len(library("evlib").load_events(str(path), sort=False).collect()),
    }
    compare(record, "Whole file", count, lambda: open_events(path).read(), installed(peers, count))


def test_streamed_file(record, recording):
    path, _, count = recording
    peers = {
        "evt3": lambda: sum(map(len, library("evt3").decode_file_batches(str(path), batch_bytes=2**17))),
        "faery": lambda: sum(map(len, faery_packets(path))),
    }
    compare(record, "Streamed", count, lambda: sum(map(len, open_events(path).chunks())), installed(peers, count))
