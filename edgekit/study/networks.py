"""The backbones under study: their weights, and a bundle for each input."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgekit.compile import compile_bundle
from edgekit.config import PipelineConfig, SweepMode, load_pipeline
from edgekit.train.sources import Source
from edgekit_runtime import EdgekitError
from edgekit_runtime.errors import unknown_name

PLAIN, EVENT_AWARE = "plain", "event-aware"
FULL: SweepMode = "NF"
NEWEST_FULL: SweepMode = "1F+(N-1)T"
MODES: tuple[SweepMode, ...] = (FULL, "NR", "NT", NEWEST_FULL)
TRAINED_MODES = (NEWEST_FULL, FULL, NEWEST_FULL, "NT", NEWEST_FULL, FULL, NEWEST_FULL, "NR")


@dataclass(frozen=True)
class Backbone:
    name: str
    source: str
    settings: tuple[str, ...]
    config: PipelineConfig

    def parameters(self) -> int:
        from edgekit.models.centerpoint import CenterPoint

        return sum(tensor.numel() for tensor in CenterPoint(self.config.detector).parameters())

    def train(self, data: Source, folder: Path, steps: int, seed: int, report: Callable[[str], None]) -> Path:
        """The file's name tells its recipe, so a study finds its own weights again and never replaces others."""
        from edgekit.train.loop import train_detector  # PyTorch takes seconds to import, so input checks go first

        settings = self.config.model_dump_json(exclude={"budget": True, "lidar": {"weights"}})
        digest = hashlib.sha256(repr((settings, data.identity, steps, seed)).encode()).hexdigest()
        path = folder / f"{self.name}-{digest[:12]}.safetensors"
        if path.exists():
            report(f"{self.name}: already trained, as {path}")
        else:
            train_detector(self.config, data, path, steps, seed, report=lambda line: report(f"{self.name}: {line}"))
        return path

    def compile(self, weights: Path, bundle: Path, settings: Sequence[str]) -> None:
        compile_bundle(self.source, bundle, weights={"detector": weights}, settings=[*self.settings, *settings])


def find_backbones(source: str, settings: Sequence[str], given: Mapping[str, Path]) -> list[Backbone]:
    """The plain one, and the event-aware one if the pipeline has it. `given` are the weights not to be trained."""
    config = load_pipeline(source, settings)
    if config.completion or config.events:
        raise EdgekitError(f"{source}: the study takes a pipeline with a LiDAR detector and no other stage")
    if config.window.sweeps < 2:
        raise EdgekitError(f"{source}: the study compares windows, so window.sweeps must be 2 or more")
    if not config.detector.stages or any(path.suffix.lower() == ".onnx" for path in given.values()):
        raise EdgekitError(f"{source}: the study takes networks that a pipeline describes, not ONNX files")
    variants: dict[str, list[str]] = {PLAIN: []}
    if config.detector.voxels and config.detector.voxels.event_aware_levels:
        variants = {PLAIN: ["detector.voxels.event_aware=false"], EVENT_AWARE: ["detector.voxels.event_aware=true"]}
    for name, path in given.items():
        if name not in variants:
            raise EdgekitError(f"{source}: --weights: {unknown_name('backbone', name, variants)}")
        if not path.is_file():
            raise EdgekitError(f"{path}: no such file")
    backbones = []
    for name, variant in variants.items():
        changes = (*settings, *variant, f"window.trained_modes={json.dumps(TRAINED_MODES)}")
        backbones.append(Backbone(name, source, changes, load_pipeline(source, changes)))
    return backbones


def input_name(mode: SweepMode, sweeps: int) -> str:
    """As the paper writes it, such as 1F+9T."""
    return mode.replace("(N-1)", str(sweeps - 1)).replace("N", str(sweeps))
