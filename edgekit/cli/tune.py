"""edgekit tune"""

import functools
import sys
import time
from typing import Annotated

import typer

from edgekit_runtime import EdgekitError
from edgekit_runtime.pipeline import MAX_THREADS

from .compile import BoardName, Precision, Settings, Source, Weights, open_samples, weight_files
from .options import DEFAULT_SENSOR, Labels, OptionalLidar, Poses, SensorName, Topics, given_sensor
from .replaying import Place, Tensors
from .unused import warn_unless

MOST_MINUTES = 7 * 24 * 60


def tune(
    source: Source,
    board: BoardName = "host",
    on: Place = "local",
    minutes: Annotated[float, typer.Option(metavar="M", help="The time limit, compiling included.")] = 10,
    threads: Annotated[
        int | None,
        typer.Option(
            min=1, max=MAX_THREADS, metavar="N", help="As the bundle will have.  [default: the board's cores]"
        ),
    ] = None,
    weights: Weights = None,
    settings: Settings = None,
    precision: Precision = "fp32",
    lidar: OptionalLidar = None,
    poses: Poses = None,
    sensor: SensorName = DEFAULT_SENSOR,
    topics: Topics = None,
    labels: Labels = None,
    tensors: Tensors = None,
    tuning: Annotated[
        str | None, typer.Option(metavar="FILE", help="The file to write or add to.  [default: BOARD.tuning.toml]")
    ] = None,
) -> None:
    """Search for faster tiles on the board itself, and write them to a file that later compiles use.

    \b
    Examples:
      edgekit tune lidar --minutes 5
      edgekit tune lidar --board raspberry-pi-5 --on ssh://pi@board
    """
    deadline_s = time.monotonic() + 60 * minutes
    from edgekit.compile import check_job
    from edgekit.replay.places import open_place
    from edgekit.tune import tune_model
    from edgekit.tune.results import results_path

    if not 0 < minutes <= MOST_MINUTES:
        raise EdgekitError(f"--minutes must be above 0 and at most {MOST_MINUTES}, not {minutes:g}")
    say = functools.partial(print, file=sys.stderr, flush=True)
    samples = functools.partial(open_samples, lidar, poses, sensor, topics, labels, tensors)
    job = check_job(source, board, weight_files(weights), settings or (), precision)
    warn_unless(precision != "fp32", "without --precision fp16 or int8", {"--labels": labels})
    warn_unless(job.config, "on an ONNX file", given_sensor(sensor))
    path = results_path(board, job.board, tuning)
    with open_place(on) as place:
        print(*tune_model(job, samples, place, threads, path, deadline_s, say), sep="\n")
