"""The bundles that are timed. Those among a benchmark's parameters are compiled before any timing starts."""

import dataclasses
import functools
import re
from collections.abc import Callable
from unittest import mock

import numpy as np
import onnx

from edgekit.compile import calibration, compile_bundle, selftest
from edgekit.compile.samples import Samples
from edgekit.config import load_pipeline
from edgekit.event_config import EventsConfig
from edgekit.io import open_recording
from edgekit.models.rapidlidar_weights import write_completion_weights
from edgekit.models.ssla_weights import write_event_weights
from tests import rapidlidar_weights, ssla_weights
from tests.benchmarks import convolutions, zoo
from tests.benchmarks.builds import BOARD, built
from tests.benchmarks.drives import kitti_paths, kitti_scans, middle_cloud
from tests.detectors import seeded_detector

SEEDED = "seeded.safetensors"


@dataclasses.dataclass(frozen=True)
class Recipe:
    name: str  # as the tables show it
    source: str = ""  # a preset
    settings: tuple[str, ...] = ()
    precision: str = "fp32"
    # Gives an ONNX model and its inputs, in place of a preset.
    model: Callable | None = dataclasses.field(default=None, compare=False)
    seed: Callable | None = None  # takes the pipeline's settings and a path, and writes weights there
    base: "Recipe | None" = None  # whose weights, traces and kernels it shares
    every_layer: bool = False  # takes the precision, with no calibration or check

    @property
    def slug(self):
        return re.sub(r"\W+", "-", self.name).strip("-")

    @property
    def urgency(self):
        """Variants wait for their base, and the small ONNX models fill the cores at the end."""
        return not self.model, not self.base, self.is_full_size, self.precision == "int8"

    @property
    def is_full_size(self):
        return bool(self.seed) and self.source != "events"

    @property
    def config(self):
        return load_pipeline(self.source, self.settings)

    @property
    def stage(self):
        return self.source if self.source in ("completion", "events") else "detector"

    @property
    def bundle(self):
        return built(self) / "bundle"

    @property
    def weights(self):
        return built(self.base or self) / SEEDED if self.seed else getattr(self.config, self.stage).weights

    @property
    def feeds(self):
        return dict(np.load(built(self) / "feeds.npz"))

    @property
    def proto(self):
        return onnx.load(built(self) / "model.onnx")

    def variant(self, label, *settings, **changes):
        changes |= {"name": f"{self.name}, {label}", "settings": self.settings + settings, "base": self}
        return dataclasses.replace(self, **changes)

    def reduced(self, precision):
        return self.variant(precision, precision=precision)

    def place(self, store):
        return store / re.sub(r"\W+", "-", BOARD) / self.slug

    def prepare(self, folder):
        """Writes what is to be compiled, and returns the call that compiles it."""
        source, weights, samples = self.source, {}, None
        if self.model:
            model, feeds = self.model()
            onnx.save(model, source := folder / "model.onnx")
            np.savez(folder / "feeds.npz", **feeds)
            samples = Samples(tensors=folder / "feeds.npz")
        elif self.seed:
            weights = {self.stage: folder.with_name((self.base or self).slug) / SEEDED}
            if not self.base:
                self.seed(self.config, weights[self.stage])
            elif self.is_full_size:
                samples = Samples(open_recording(*kitti_paths()))
        if self.every_layer:  # for the rest of this process, which ends with the build
            mock.patch.object(calibration, "search", lambda forms, _: ({n: f[0] for n, f in forms.items()}, [])).start()
            mock.patch.object(selftest, "run_self_test").start()
        options = {"precision": self.precision, "samples": None if self.precision == "fp32" else samples}
        return functools.partial(compile_bundle, source, folder / "bundle", BOARD, weights, self.settings, **options)


def seed_detector(config, path, candidates=100):
    seeded_detector(config, middle_cloud(config, kitti_scans()), candidates, path)


def seed_busy_detector(config, path):
    seed_detector(config, path, 1000)


def seed_completion(_config, path):
    """With the full displacement, seeded weights would pin all queries to the box, and in cache."""
    config = rapidlidar_weights.changed(rapidlidar_weights.PAPER, s_max_m=2)
    write_completion_weights(path, rapidlidar_weights.seeded_model(config))


def seed_events(config, path):
    """Stream mode with no front end."""
    plain = EventsConfig(size=config.events.size, front_end={"rows": 0, "fire": 0, "max_rate_hz": 0})
    write_event_weights(path, ssla_weights.seeded_model(plain.size), plain)


def _preset(source, **fields):
    return Recipe(f"`{source}`", source, **fields)


def _onnx(models):
    return [Recipe(name, model=model) for name, model in models.items()]


LIDAR, VOXEL, PTV3, COMPLETION, EVENTS, FULL = map(
    _preset, ["lidar", "lidar-voxel", "lidar-ptv3", "completion", "events", "full"]
)
FRAME_PRESETS = [LIDAR, VOXEL, PTV3, COMPLETION]
BIG_PILLAR, BIG_VOXEL, BIG_PTV3 = (
    _preset(source, seed=seed_detector)
    for source in ("centerpoint-nuscenes", "centerpoint-voxel-nuscenes", "ptv3-nuscenes")
)
BIG_COMPLETION = Recipe("RapidLiDAR at its published size", "completion", seed=seed_completion)
FULL_SIZE = [BIG_PILLAR, BIG_VOXEL, BIG_PTV3, BIG_COMPLETION]
# The least that a pipeline can have after its sparse backbone.
_NO_HEAD = "stages=[{width=16, stride=1, convs=1}]", "neck_width=16", "head_width=16", "head=joint", "groups=[['car']]"
BACKBONE = Recipe(
    "CenterPoint's sparse backbone", BIG_VOXEL.source, tuple(f"detector.{s}" for s in _NO_HEAD), seed=seed_detector
)
SSLA = {size: Recipe(f"SSLA-{size}", "events", (f"events.size={size}",), seed=seed_events) for size in "SBML"}
CONVOLUTIONS, RESIZED, ZOO = map(_onnx, [convolutions.MODELS, convolutions.RESIZED, zoo.MODELS])
RESNET, PLAIN = CONVOLUTIONS[1], CONVOLUTIONS[3]
BUSY_PILLAR = dataclasses.replace(BIG_PILLAR, name=f"{BIG_PILLAR.name}, all candidates", seed=seed_busy_detector)
INT8_PILLAR = BIG_PILLAR.variant("int8 in every layer", precision="int8", every_layer=True)


def on_full_sweeps(recipe):
    return recipe.variant("10F", "window.mode=NF")


def roomy(recipe):
    """With capacities for ten times the points."""
    voxels = ["detector.voxels.max_voxels=600000"] if recipe in (VOXEL, PTV3) else []
    return recipe.variant("roomy", "window.max_scan_points=1300000", "window.max_points=13000000", *voxels)
