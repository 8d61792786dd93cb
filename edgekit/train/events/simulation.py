"""Simulated clips, passed through the deployed front end."""

import numpy as np

from edgekit.event_config import EventsConfig
from edgekit.sim.events import CLASSES, simulate_clip
from edgekit.sim.events.clip import STEP_US
from edgekit_runtime import EdgekitError
from edgekit_runtime.cameras import Camera
from edgekit_runtime.event_stages import EventFilter

from .clips import ABSENT, IGNORED, Clip, clip_events, corners

CAMERA = Camera(346, 260)
CLIP_US = 640_000
# Simulating costs about as much as learning, so a clip is used several times.
NEW_CLIPS_PER_STEP = 0.5
FIRST_CLIPS, POOL_CLIPS = 8, 1500
POOL_EVENTS = 200_000_000  # without a front end, a clip is far larger
COLD_FRONT_END_CHANCE = 0.3  # that a short cut starts where its clip does


class Simulation:
    identity = "simulation"

    def __init__(self, config: EventsConfig, seed: int, camera: Camera = CAMERA) -> None:
        names = [name.lower() for name in config.classes]
        if not set(names) & set(CLASSES):
            raise EdgekitError(
                f"the simulator has none of the detector's classes, only {', '.join(CLASSES)}; give --events"
            )
        self._classes = np.array([names.index(name) if name in names else ABSENT for name in CLASSES])
        self._filter, self._seed = EventFilter(camera, config.front_end.settings()), seed
        self._camera, self._window_us = camera, round(config.window_ms * 1000)
        self._clip_us = max(CLIP_US, (self._window_us // STEP_US + 2) * STEP_US)
        self._pool: dict[int, Clip] = {}
        self.size = self._filter.size

    def clip(self, rng: np.random.Generator, step: int, duration_us: int) -> Clip:
        clip = self._pooled(rng, step)
        latest_us = 0 if rng.random() < COLD_FRONT_END_CHANCE else max(clip.duration_us - duration_us, 0)
        return clip.cut(int(rng.integers(latest_us + 1)), duration_us)

    def window(self, rng: np.random.Generator, step: int, index: int) -> Clip:
        clip = self._pooled(rng, step)
        end_us = int(rng.choice(clip.label_times_us[clip.label_times_us >= self._window_us]))
        return clip.cut(end_us - self._window_us, self._window_us + 1)

    def _pooled(self, rng: np.random.Generator, step: int) -> Clip:
        end = FIRST_CLIPS + int(step * NEW_CLIPS_PER_STEP)
        index = int(rng.integers(max(end - POOL_CLIPS, 0), end))
        if index in self._pool:
            return self._pool[index]
        clip = self._pool[index] = self._simulate(index)
        while len(self._pool) > POOL_CLIPS or sum(len(kept.events) for kept in self._pool.values()) > POOL_EVENTS:
            del self._pool[min(self._pool)]
        return clip

    def _simulate(self, index: int) -> Clip:
        # The offset keeps these scenes apart from those of small seeds, which are left for evaluation.
        scene = simulate_clip((self._seed + 1) * 2**32 + index, self._clip_us, self._camera.size)
        self._filter.reset()
        events = clip_events(self._filter.push(scene.events))
        classes = np.broadcast_to(self._classes[scene.classes], scene.ignored.shape)
        classes = np.where(scene.ignored & (classes != ABSENT), IGNORED, classes)
        classes = np.where(np.isnan(scene.boxes[..., 0]), ABSENT, classes).astype(np.int16)
        boxes = corners(np.nan_to_num(scene.boxes)) / self._filter.downscale
        return Clip(events, self.size, self._clip_us, scene.label_times_us, boxes, classes, STEP_US)
