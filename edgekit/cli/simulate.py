"""edgekit simulate"""

from pathlib import Path
from typing import Annotated

import typer

from edgekit_runtime import load_sensor

from .options import DEFAULT_SENSOR, SensorName

MAX_FRAMES = 100_000


def simulate(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The folder to write.")],
    sensor: SensorName = DEFAULT_SENSOR,
    frames: Annotated[int, typer.Option(min=1, max=MAX_FRAMES, metavar="N", help="The number of scans.")] = 50,
    seed: Annotated[int, typer.Option(metavar="N", help="Chooses the street and its traffic.")] = 0,
) -> None:
    """Ray-cast a drive down a random street, and write its scans, poses and labels."""
    from edgekit.sim import write_drive

    write_drive(output, load_sensor(sensor), frames, seed)
    print(f"Wrote {frames} scans to {output / 'scans'}, with poses.txt and labels.jsonl beside them")
