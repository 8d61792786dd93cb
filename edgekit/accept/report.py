"""A finished acceptance test, and its files for programs: JSON, JUnit XML and a Perfetto trace."""

import dataclasses
import functools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from edgekit.io import Recording
from edgekit.replay import Replayer
from edgekit_runtime.atomic import LISTING

from .gates import Gate, Verdict, overall
from .machine import describe_machine, describe_versions
from .percentile import frames_needed
from .quality import Quality
from .timing import Timing

FORMAT, FORMAT_VERSION = "edgekit-report", 1
JSON, JUNIT, TRACE = "report.json", "junit.xml", "trace.json"
_PIPELINE_TRACK, _QUEUE_TRACK = 1, 2


@dataclass(frozen=True)
class Report:
    replayer: Replayer
    inputs: Mapping[str, str]
    recording: Recording | None
    budget_ms: float
    percentile: float
    gates: Sequence[Gate]
    timing: Timing
    quality: Quality

    @property
    def verdict(self) -> Verdict:
        return overall(self.gates)

    @functools.cached_property
    def facts(self) -> dict[str, Any]:
        """The content of report.json."""
        replayer, manifest, accuracy = self.replayer, self.replayer.manifest, self.quality.accuracy
        described = ("source", "kind", "precision", "library", "edgekit_version")
        return {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "verdict": self.verdict,
            "gates": [dataclasses.asdict(gate) for gate in self.gates],
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "bundle": {"path": str(replayer.bundle)} | {key: manifest[key] for key in described},
            "board": manifest["board"]["name"],
            "machine": describe_machine(),
            "versions": describe_versions(),
            "inputs": {**self.inputs, **({"scans": len(self.recording)} if self.recording else {})},
            "settings": {
                "frame_budget_ms": self.budget_ms,
                "percentile": self.percentile,
                "frames_needed": frames_needed(self.percentile),
                "threads": replayer.threads,
                "on": replayer.place,
            },
            "timing": self.timing.summary(),
            "agreement": dataclasses.asdict(self.quality.agreement),
            "accuracy": dataclasses.asdict(accuracy) if accuracy else None,
        }


def is_report(folder: Path) -> bool:
    # Other programs write a report.json too, but not the listing.
    return (folder / LISTING).is_file() and JSON.encode() in (folder / LISTING).read_bytes().splitlines()


def write_json(folder: Path, report: Report) -> None:
    (folder / JSON).write_text(json.dumps(_finite(report.facts), indent=2) + "\n", encoding="utf-8")


def _finite(value: Any) -> Any:
    """JSON has no infinity, so it becomes null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_junit(folder: Path, report: Report) -> None:
    tags = {Verdict.FAIL: "failure", Verdict.INCONCLUSIVE: "skipped"}
    verdicts = [gate.verdict for gate in report.gates]
    counts = {
        "tests": str(len(verdicts)),
        "failures": str(verdicts.count(Verdict.FAIL)),
        "errors": "0",
        "skipped": str(verdicts.count(Verdict.INCONCLUSIVE)),
    }
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", counts, name="edgekit accept")
    for gate in report.gates:
        case = ElementTree.SubElement(suite, "testcase", classname="edgekit.accept", name=gate.name)
        message = re.sub(r"[\x00-\x1f]", " ", gate.message)  # a tensor's name may hold what XML cannot
        if gate.verdict in tags:
            ElementTree.SubElement(case, tags[gate.verdict], message=message)
        ElementTree.SubElement(case, "system-out").text = message
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(folder / JUNIT, encoding="utf-8", xml_declaration=True)


def write_trace(folder: Path, report: Report) -> None:
    """An event at a time, since a long run has millions."""
    with (folder / TRACE).open("w", encoding="utf-8") as file:
        file.write('{"displayTimeUnit": "ms", "traceEvents": [')
        for index, event in enumerate(_trace_events(report.timing)):
            file.write((",\n" if index else "\n") + json.dumps({"pid": 1, **event}))
        file.write("\n]}\n")


def _trace_events(timing: Timing) -> Iterator[dict[str, Any]]:
    def span(name: str, track: int, start_ms: float, end_ms: float) -> dict[str, Any]:
        # Whole microseconds, so that rounding cannot make a step stick out of its frame.
        start_us, end_us = round(start_ms * 1000), round(end_ms * 1000)
        return {"name": name, "ph": "X", "tid": track, "ts": start_us, "dur": end_us - start_us}

    yield {"name": "process_name", "ph": "M", "args": {"name": "edgekit-run"}}
    for track, name in ((_PIPELINE_TRACK, "frames"), (_QUEUE_TRACK, "queue")):
        yield {"name": "thread_name", "ph": "M", "tid": track, "args": {"name": name}}
    for index, sample in enumerate(timing.samples):
        details = {"args": {"frame": index, "status": sample.status}}
        if sample.status == "dropped":
            yield {"name": "dropped", "ph": "i", "tid": _QUEUE_TRACK, "ts": round(sample.arrival_ms * 1000)} | details
            continue
        at_ms, end_ms = sample.arrival_ms + sample.stage_ms[0], sample.arrival_ms + sample.latency_ms
        yield span("waiting", _QUEUE_TRACK, sample.arrival_ms, at_ms) | details
        yield span("frame", _PIPELINE_TRACK, at_ms, end_ms) | details
        for step, step_ms in zip(timing.steps, sample.stage_ms[1:], strict=True):
            if step_ms:
                yield span(step, _PIPELINE_TRACK, at_ms, at_ms := min(at_ms + step_ms, end_ms))
