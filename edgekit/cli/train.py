"""edgekit train"""

from pathlib import Path
from typing import Annotated

import typer

from edgekit_runtime import EdgekitError

from .options import DEFAULT_SENSOR, Labels, OptionalLidar, Poses, SensorName


def train(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A preset, such as lidar, or a pipeline TOML file.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="WEIGHTS", help="The safetensors file to write.")],
    lidar: OptionalLidar = None,
    poses: Poses = None,
    sensor: SensorName = DEFAULT_SENSOR,
    labels: Labels = None,
    init: Annotated[
        Path | None, typer.Option(metavar="WEIGHTS", help="Start from these weights, or from those of a preset.")
    ] = None,
    steps: Annotated[int, typer.Option(min=1, metavar="N", help="The number of batches to learn from.")] = 10_000,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="Chooses all that is random.")] = 0,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the pipeline.")
    ] = None,
) -> None:
    """Train a detector on simulated streets, or on your labelled scans.

    A run that was stopped goes on from its checkpoint when the same command is given again.
    """
    from edgekit.config import PRESETS, load_pipeline
    from edgekit.io import open_recording, read_labels

    config = load_pipeline(source, settings or ())
    if (lidar is None) != (labels is None) or (poses and not lidar):
        raise EdgekitError("training on a recording needs both --lidar and --labels; give neither to simulate")
    if init and not init.exists() and (PRESETS / f"{init}.safetensors").is_file():
        init = PRESETS / f"{init}.safetensors"
    if lidar and labels:
        recording = open_recording(lidar, poses, sensor)
        truth = read_labels(labels, recording)
        names = {box.label for frame in truth for box in (*frame.boxes, *frame.ignored)}
        if not names & {name.lower() for name in config.detector.classes}:
            raise EdgekitError(f"{labels}: has no box of the detector's classes ({', '.join(config.detector.classes)})")

    from edgekit.train.loop import train_detector
    from edgekit.train.sources import LabelledScans, Simulation

    data = LabelledScans(config, recording, truth) if lidar else Simulation(config)
    train_detector(config, data, output, steps, seed, init, lambda line: print(line, flush=True))
    print(f"Wrote {output}; give it to edgekit compile as --weights detector={output}")
