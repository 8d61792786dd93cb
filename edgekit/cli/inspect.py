"""edgekit inspect"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from edgekit.io import is_event_dataset, is_event_file, open_events, open_recording
from edgekit.io.event_facts import describe_dataset, describe_event_files, describe_events
from edgekit.io.events.formats import FORMATS as EVENT_FORMATS
from edgekit.io.events.formats import event_files_in
from edgekit.io.scans import FORMATS as SCAN_FORMATS
from edgekit_runtime import EdgekitError
from edgekit_runtime.bundle import MANIFEST, read_manifest


def inspect(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="Scans, events, a data set's folder, or a bundle.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show what a recording or a bundle holds."""
    folder = path.parent if path.name == MANIFEST else path
    facts = read_manifest(folder) if (folder / MANIFEST).is_file() else _describe(path)
    if as_json:
        print(json.dumps(facts, indent=2))
    else:
        _print_facts(_without_frames(facts) if facts.get("kind") == "events" else facts)


def _without_frames(manifest: dict[str, Any]) -> dict[str, Any]:
    """The manifest of a bundle for events alone, less what concerns scans and tensors."""
    facts = {key: value for key, value in manifest.items() if value != [] and key != "classes"}
    return facts | {"budget": {"event_us": manifest["budget"]["event_us"]}}


def _describe(path: Path) -> dict[str, Any]:
    if is_event_file(path):
        return describe_events(open_events(path))
    if is_event_dataset(path):
        return describe_dataset(path)
    if path.is_dir() and (files := event_files_in(path)):
        return describe_event_files(files)
    scan_suffixes = tuple(entry.suffix for entry in SCAN_FORMATS)
    if path.is_file() and not path.name.lower().endswith(scan_suffixes):
        raise EdgekitError(
            f"{path}: unknown format; set PATH to scans ({', '.join(scan_suffixes)}), as for --lidar, or to events "
            f"({', '.join(EVENT_FORMATS)}), as for --events"
        )
    return _describe_scans(path)


def _describe_scans(path: Path) -> dict[str, Any]:
    recording = open_recording(path)
    counts, timeline = recording.point_counts(), recording.timeline
    facts = {
        "frames": len(recording),
        "points": sum(counts),
        "points_per_frame": {"min": min(counts), "max": max(counts)},
        "first_scan": timeline.paths[0].name,
        "last_scan": timeline.paths[-1].name,
    }
    if timeline.has_clock:
        facts |= {"t_first_us": timeline.times_us[0], "t_last_us": timeline.times_us[-1]}
    return facts


def _print_facts(facts: dict[str, Any], indent: str = "") -> None:
    for key, value in facts.items():
        if isinstance(value, dict) and value:
            print(f"{indent}{key}:")
            _print_facts(value, indent + "  ")
        elif key == "notes":
            for note in value:
                print(f"{indent}note: {note}")
        else:
            print(f"{indent}{key}: {value if isinstance(value, str) else json.dumps(value)}")
