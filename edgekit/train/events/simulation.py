"""Simulated clips, passed through the deployed front end."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edgekit.event_config import EventsConfig
from edgekit.sim.events import CLASSES, ON_FOOT, STREET, simulate_clip
from edgekit.sim.events.clip import STEP_US
from edgekit.sim.events.textures import log_uniform
from edgekit_runtime import EdgekitError
from edgekit_runtime.cameras import Camera
from edgekit_runtime.event_stages import EventFilter

from .clips import ABSENT, CLIP_EVENT, IGNORED, Clip, clip_events, corners


class _Shape(NamedTuple):
    """Of a pool. Since simulating a scene costs more than learning from it, each is used several times."""

    duration_us: int
    per_step: float  # new scenes
    kept: int
    aged_chance: float  # that a scene is cut from a long one, whose objects come and go at speed
    on_foot_chance: float


CAMERA = Camera(346, 260)
# Variety comes cheapest from short scenes.
SHORT_POOL, LONG_POOL = _Shape(150_000, 1.0, 500, 0.45, 0.45), _Shape(600_000, 0.14, 80, 0.9, 0.15)
AGES_S = (4.0, 16.0)
FIRST_SCENES = 4
# Scenes get harder: first clutter is brought in, and late in a long run the faint people of ON_FOOT.
CLUTTER_STEPS, ON_FOOT_STEP = 1500, 17_000
REVERSED_CHANCE = 0.3
NOISE_CHANCE, NOISE_HZ = 0.02, (0.1, 8.0)  # of a clip that holds nothing else, and for each of its pixels


class _Pool:
    """The latest scenes of a numbered series, in the sensor's pixels. Each is simulated when it is first drawn."""

    def __init__(self, shape: _Shape, first_seed: int, camera: Camera, classes: np.ndarray, skipped_steps: int) -> None:
        self.duration_us, self._shape, self._skipped_steps = shape.duration_us, shape, skipped_steps
        self._first_seed, self._camera, self._classes = first_seed, camera, classes
        self._scenes: dict[int, Clip] = {}

    def draw(self, rng: np.random.Generator, step: int) -> Clip:
        end = FIRST_SCENES + int(step * self._shape.per_step)
        index = int(rng.integers(max(end - self._shape.kept, 0), end))
        if index not in self._scenes:
            if len(self._scenes) > self._shape.kept:
                del self._scenes[min(self._scenes)]
            self._scenes[index] = self._simulate(index)
        return self._scenes[index]

    def _simulate(self, index: int) -> Clip:
        rng, step = np.random.default_rng(index), self._skipped_steps + index / self._shape.per_step
        clutter = rng.random() * min(0.3 + step / CLUTTER_STEPS, 1)
        setting = ON_FOOT if step >= ON_FOOT_STEP and rng.random() < self._shape.on_foot_chance else STREET
        age_s = rng.uniform(*AGES_S) if rng.random() < self._shape.aged_chance else 0.0
        seed = self._first_seed + index
        scene = simulate_clip(seed, self.duration_us, self._camera.size, None, clutter, setting, age_s)
        classes = np.broadcast_to(self._classes[scene.classes], scene.ignored.shape)
        classes = np.where(scene.ignored & (classes != ABSENT), IGNORED, classes)
        classes = np.where(np.isnan(scene.boxes[..., 0]), ABSENT, classes).astype(np.int16)
        events, boxes = clip_events(scene.events), corners(np.nan_to_num(scene.boxes))
        return Clip(events, scene.size, self.duration_us, scene.label_times_us, boxes, classes, STEP_US)


class Simulation:
    identity = "simulation"

    def __init__(self, config: EventsConfig, seed: int, camera: Camera = CAMERA, fine_tuning: bool = False) -> None:
        """Fine-tuning leaves out the easy start."""
        names = [name.lower() for name in config.classes]
        if not set(names) & set(CLASSES):
            raise EdgekitError(
                f"the simulator has none of the detector's classes, only {', '.join(CLASSES)}; give --events"
            )
        classes = np.array([names.index(name) if name in names else ABSENT for name in CLASSES])
        self._filter = EventFilter(camera, config.front_end.settings())
        self._window_us = round(config.window_ms * 1000)
        shapes = [SHORT_POOL, LONG_POOL]
        if self._window_us >= LONG_POOL.duration_us:
            shapes.append(LONG_POOL._replace(duration_us=(self._window_us // STEP_US + 2) * STEP_US, kept=FIRST_SCENES))
        # Seeds below 2**32 are left for evaluation.
        self._pools = [
            _Pool(shape, (seed + 1) * 2**32 + n * 2**30, camera, classes, ON_FOOT_STEP * fine_tuning)
            for n, shape in enumerate(shapes)
        ]
        self.size = self._filter.size

    def clip(self, rng: np.random.Generator, step: int, duration_us: int) -> Clip:
        scene = self._draw(rng, step, duration_us)
        clip = scene.cut(int(rng.integers(scene.duration_us - duration_us + 1)), duration_us)
        if rng.random() < NOISE_CHANCE:
            clip = _noise_only(clip, rng)
        return self._filtered(clip.reversed() if rng.random() < REVERSED_CHANCE else clip)

    def window(self, rng: np.random.Generator, step: int, index: int) -> Clip:
        scene = self._draw(rng, step, self._window_us + 1)
        end_us = int(rng.choice(scene.label_times_us[scene.label_times_us >= self._window_us]))
        return self._filtered(scene.cut(end_us - self._window_us, self._window_us + 1))

    def _draw(self, rng: np.random.Generator, step: int, duration_us: int) -> Clip:
        return next(pool for pool in self._pools if pool.duration_us >= duration_us).draw(rng, step)

    def _filtered(self, clip: Clip) -> Clip:
        self._filter.reset()
        events = clip_events(self._filter.push(clip.events))
        return replace(clip, events=events, size=self.size, boxes=clip.boxes / self._filter.downscale)


def _noise_only(clip: Clip, rng: np.random.Generator) -> Clip:
    (width, height), duration_s = clip.size, clip.duration_us / 1e6
    count = round(log_uniform(rng, *NOISE_HZ) * width * height * duration_s)
    events = np.empty(count, CLIP_EVENT)
    events["t"] = np.sort(rng.integers(clip.duration_us, size=count))
    events["x"], events["y"] = rng.integers(width, size=count), rng.integers(height, size=count)
    events["p"] = np.where(rng.random(count) < rng.uniform(0.3, 0.9), 1, -1)
    return replace(clip, events=events, classes=np.full_like(clip.classes, ABSENT))
