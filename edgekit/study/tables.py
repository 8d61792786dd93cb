"""A study as Markdown, with the columns lined up so that it also reads well on a terminal."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

Row = Mapping[str, Any]
KEPT_TITLES = ("moving objects", "still objects", "background", "all")


def as_markdown(study: Row) -> str:
    sweeps, eventifier = study["pipeline"]["window"]["sweeps"], study["pipeline"]["eventifier"]
    full, thinned = f"{sweeps}F", f"1F+{sweeps - 1}T"
    mark = " (simulated)" if study["simulated"] else ""
    cells = "voxels" if "voxels" in study["pipeline"]["detector"] else "pillars"
    blocks = [
        f"# Event-LiDAR study of `{study['source']}`",
        _paragraph(study["data"], *(_origin(name, facts) for name, facts in study["backbones"].items())),
        _paragraph(
            f"Latency is the median on one thread of {study['machine']['cpu']}.",
            "mAP is by nuScenes' rules, in points of 100, and ± gives the 95% interval of a change.",
            f"The eventifier has the {eventifier['model']} model and a threshold of {eventifier['threshold_m']:g} m.",
        ),
        *(_paragraph("Note:", note) for note in study["notes"]),
    ]

    def section(title: str, titles: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        if rows:
            blocks.extend((f"## {title}", table(titles, rows)))

    section(
        f"Inputs{mark}",
        ["backbone", "input", cells, *_run_titles(full)],
        [[row["backbone"], row["input"], f"{row['cells']:,}", *_run(row, full)] for row in study["inputs"]],
    )
    section(
        f"The event-aware backbone against the plain one{mark}",
        ["input", "time", "mAP"],
        [[row["input"], f"{row['time_change']:+.0%}", _change(row)] for row in study["event_aware"]],
    )
    section(
        f"Points kept, by surface model{mark}",
        ["model", *KEPT_TITLES],
        [[row["model"], *_kept(row)] for row in study["models"]],
    )
    section(
        f"Points kept and the plain backbone's mAP, by pose noise{mark}",
        ["noise", *KEPT_TITLES, f"mAP {full}", f"mAP {thinned}", f"against {full}"],
        [
            [
                f"{row['sigma_m']:g} m, {row['sigma_deg']:g} deg",
                *_kept(row),
                *_maps(row, "map_full", "map"),
                _change(row),
            ]
            for row in study["pose_noise"]
        ],
    )
    section(
        f"Points kept, by the beams of the reference scan{mark}",
        ["beams", *KEPT_TITLES],
        [[str(row["beams"]), *_kept(row)] for row in study["thinned_reference"]],
    )
    waymo_full = study["waymo"][0]["input"]
    section(
        "The Waymo setting, with the plain backbone (simulated)",
        ["input", *_run_titles(waymo_full)],
        [[row["input"], *_run(row, waymo_full)] for row in study["waymo"]],
    )
    return "\n\n".join(blocks) + "\n"


def table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    first, *widths = (max(3, *map(len, column)) for column in zip(titles, *rows, strict=True))
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in widths)]
    lines = ([name.ljust(first), *map(str.rjust, cells, widths)] for name, *cells in (titles, rule, *rows))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _paragraph(*sentences: str) -> str:
    return textwrap.fill(" ".join(sentences), 120, break_long_words=False, break_on_hyphens=False)


def _origin(name: str, facts: Row) -> str:
    trained = facts["training"]
    how = f"learnt from all four inputs for {trained['steps']:,} steps" if trained else f"is `{facts['weights']}`"
    return f"The {name} network, of {facts['parameters']:,} parameters, {how}."


def _run_titles(baseline: str) -> list[str]:
    return ["points", "dropped", "latency, ms", "gain", "mAP", f"against {baseline}"]


def _run(row: Row, baseline: str) -> list[str]:
    cells = [f"{row['points']:,}", _cell(row["dropped"], ".1%"), f"{row['latency_ms']:.1f}", f"{row['gain']:.2f}x"]
    return [*cells, *_maps(row, "map"), "" if row["input"] == baseline else _change(row)]


def _maps(row: Row, *keys: str) -> list[str]:
    return [_cell(row[key], ".1f") for key in keys]


def _kept(row: Row) -> list[str]:
    return [_cell(share, ".1%") for share in row["kept"].values()]


def _change(row: Row) -> str:
    return _cell(row["map_change"], "+z.1f") + ("" if row["map_margin"] is None else f" ± {row['map_margin']:.1f}")


def _cell(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)
