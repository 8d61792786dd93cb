"""A finished acceptance test, and its files for programs: JSON and JUnit XML."""

import dataclasses
import functools
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from edgekit.replay import Replayer
from edgekit_runtime.atomic import LISTING

from .events.session import EventTest
from .frames import FrameTest
from .gates import Gate, Verdict, overall
from .machine import describe_machine, describe_versions
from .percentile import frames_needed

FORMAT, FORMAT_VERSION = "edgekit-report", 1
JSON, JUNIT = "report.json", "junit.xml"


@dataclass(frozen=True)
class Report:
    replayer: Replayer
    inputs: Mapping[str, str]
    percentile: float
    frames: FrameTest | None  # of scans or tensors
    events: EventTest | None

    @property
    def gates(self) -> list[Gate]:
        return [gate for test in (self.frames, self.events) if test for gate in test.gates]

    @property
    def verdict(self) -> Verdict:
        return overall(self.gates)

    @functools.cached_property
    def facts(self) -> dict[str, Any]:
        """The content of report.json."""
        replayer, manifest, frames = self.replayer, self.replayer.manifest, self.frames
        accuracy = frames.quality.accuracy if frames else None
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
            "inputs": {**self.inputs, **({"scans": len(frames.recording)} if frames and frames.recording else {})},
            "settings": {
                "frame_budget_ms": frames and frames.budget_ms,
                "percentile": self.percentile,
                "frames_needed": frames_needed(self.percentile),
                "threads": replayer.threads,
                "on": replayer.place,
            },
            "timing": frames and frames.timing.summary(),
            "agreement": frames and dataclasses.asdict(frames.quality.agreement),
            "accuracy": dataclasses.asdict(accuracy) if accuracy else None,
            "completion": frames and frames.completion and frames.completion.facts(),
            "events": self.events and self.events.facts(manifest),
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
