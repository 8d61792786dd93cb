"""report.html: one file that needs no network and no scripts."""

from pathlib import Path

import jinja2

from . import plots
from .report import Report

PAGE = "report.html"


def write_page(folder: Path, report: Report) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["figure"] = lambda value, spec: "\N{EN DASH}" if value is None else format(value, spec)
    scene, classes = report.quality.scene, report.replayer.manifest["classes"]
    html = environment.get_template("report.html.jinja").render(
        report.facts,
        plots=plots,
        scene=scene,
        colors=plots.class_colors(classes),
        birds_eye=scene and plots.birds_eye(scene, classes),
        distribution=plots.latency_distribution(report.timing, report.budget_ms),
        timeline=plots.latency_timeline(report.timing, report.budget_ms),
    )
    (folder / PAGE).write_text(html, encoding="utf-8", errors="backslashreplace")  # file names may be any bytes
