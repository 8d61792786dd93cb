"""A random scene, filmed step by step."""

from collections.abc import Iterator

import numpy as np

from .backdrop import paint_backdrop, show_backdrop
from .cars import Car
from .clip import CAR, PEDESTRIAN, STEP_US, EventClip, join_clips
from .clutter import Prop
from .labels import RECENT_STEPS, count_events, count_pixels, label
from .motion import ENTRY_S, Actor, Body, View, Wobble
from .people import Person
from .sensor import Sensor
from .settings import STREET, Setting
from .shapes import NOBODY
from .textures import log_uniform

DEFAULT_SIZE = (346, 260)
PIECE_US = 1_000_000
WARM_UP_STEPS = 3  # filmed before time 0, so that a clip looks cut from a longer recording
PROP = 2


def simulate_clip(
    seed: int,
    duration_us: int,
    size: tuple[int, int] = DEFAULT_SIZE,
    heights_px: tuple[float, float] | None = None,
    clutter: float | None = None,
    setting: Setting = STREET,
    age_s: float = 0.0,
) -> EventClip:
    """Films a random scene from time 0, for a duration that is rounded up to whole steps.

    `heights_px` bounds the heights at which people and cars appear; by default they reach from a ninth of the image
    to more than all of it. `clutter` is from 0, a bare scene, to 1, and random by default. At time 0
    the scene has run for `age_s`, unfilmed; after a few seconds its objects come and go.
    """
    return join_clips(list(simulate_pieces(seed, duration_us, size, heights_px, clutter, setting, age_s)))


def simulate_pieces(
    seed: int,
    duration_us: int,
    size: tuple[int, int] = DEFAULT_SIZE,
    heights_px: tuple[float, float] | None = None,
    clutter: float | None = None,
    setting: Setting = STREET,
    age_s: float = 0.0,
) -> Iterator[EventClip]:
    """The same as `simulate_clip`, a second at a time."""
    scene = _Scene(np.random.default_rng(seed), size, heights_px, clutter, setting)
    scene.skip(age_s)
    for start_us in range(0, duration_us, PIECE_US):
        yield scene.film(start_us, -(-min(duration_us - start_us, PIECE_US) // STEP_US))


class _Scene:
    def __init__(
        self,
        rng: np.random.Generator,
        size: tuple[int, int],
        heights_px: tuple[float, float] | None,
        clutter: float | None,
        setting: Setting,
    ) -> None:
        self._rng, self._size, self._heights_px, self._setting = rng, size, heights_px, setting
        clutter = rng.random() if clutter is None else clutter
        self._view = View(rng, size, setting)
        self._sensor = Sensor(rng.spawn(1)[0], size)
        self._contrast = log_uniform(rng, 0.75, 1.4)
        backdrop_contrast = self._contrast * setting.backdrop_contrast * rng.uniform(0.3, 0.55 + 0.5 * clutter)
        self._painting = paint_backdrop(rng, backdrop_contrast, 40 * clutter)
        self._light = Wobble(rng, log_uniform(rng, 0.15, 1.2) * (rng.random() < setting.light_chance), 0.3, 3)
        cars, people = (
            rng.choice(len(setting.car_chances), p=setting.car_chances),
            rng.choice(6, p=(0.12, 0.33, 0.3, 0.16, 0.07, 0.02)),
        )
        self._classes = np.repeat([CAR, PEDESTRIAN], [cars, people])
        self._kinds = [*self._classes, *[PROP] * rng.poisson(1.5 * clutter)]
        self._actors: list[Actor] = []
        for kind in self._kinds:
            self._actors.append(self._cast(kind, 0.0))
        self._image, self._owners = np.empty(size[::-1], np.float32), np.empty(size[::-1], np.int8)
        self._earlier_owners = np.empty_like(self._owners)
        self._event_counts = np.zeros((RECENT_STEPS, len(self._kinds)))
        self._age_s = 0.0

    def skip(self, age_s: float) -> None:
        """Comes before filming. Nothing is painted, so an object's sides are known only roughly."""
        self._age_s = age_s
        for now_s in np.arange(PIECE_US, age_s * 1e6, PIECE_US) / 1e6:
            self._replace_the_gone(np.array([actor.sides(now_s) for actor in self._actors]), now_s)

    def film(self, start_us: int, steps: int) -> EventClip:
        first = 1 if start_us else -WARM_UP_STEPS
        times_us = start_us + STEP_US * np.arange(first, steps + 1)
        times_s = self._age_s + times_us / 1e6
        backdrop, light = self._view.backdrop(times_s), self._light(times_s)
        order = sorted(enumerate(self._actors), key=lambda pair: pair[1].nearness)
        cast = [(index, actor.body.figure(times_s - actor.birth_s), actor.places(times_s)) for index, actor in order]
        bounds = np.empty((len(times_us), len(cast), 4))
        drawn, seen, recent = np.zeros((3, len(times_us), len(cast)))
        for step, t_us in enumerate(times_us.tolist()):
            show_backdrop(self._image, self._painting, backdrop[step])
            self._owners, self._earlier_owners = self._earlier_owners, self._owners
            self._owners.fill(NOBODY)
            for index, figure, places in cast:
                bounds[step, index] = figure.paint(self._image, self._owners, index, step, places[step])
                drawn[step, index] = count_pixels(self._owners, index, bounds[step, index])
            for index in range(len(self._classes)):
                seen[step, index] = count_pixels(self._owners, index, bounds[step, index])
            if t_us == -WARM_UP_STEPS * STEP_US:
                self._sensor.start(self._image + light[step])
            else:
                counts = self._event_counts[t_us // STEP_US % RECENT_STEPS]
                counts.fill(0)
                count_events(
                    self._sensor.see(self._image, light[step], t_us), self._owners, self._earlier_owners, counts
                )
                recent[step] = self._event_counts.sum(0)
        end_us = int(times_us[-1])
        events = self._sensor.read(start_us, end_us)
        self._replace_the_gone(bounds[-1, :, ::2], times_s[-1])
        labelled = np.s_[-steps:, : len(self._classes)]
        boxes, ignored = label(
            bounds[labelled], seen[labelled] / np.maximum(drawn[labelled], 1), recent[labelled], self._size
        )
        return EventClip(events, self._size, times_us[-steps:], boxes, self._classes, ignored)

    def _replace_the_gone(self, sides: np.ndarray, now_s: float) -> None:
        for index, (left, right) in enumerate(sides):
            if (right < 0 or left > self._size[0]) and now_s - self._actors[index].birth_s > ENTRY_S:
                self._actors[index] = self._cast(self._kinds[index], now_s)

    def _cast(self, kind: int, birth_s: float) -> Actor:
        rng, (width, rows) = self._rng, self._size
        low, high = self._heights_px or (0.11 * rows, 0.8 * rows)
        body: Body
        if kind == CAR:
            body, height_px, height_m = Car(rng, self._contrast), low * (high / low) ** rng.beta(1.2, 2.2), 1.5
        elif kind == PEDESTRIAN:
            close = self._heights_px is None and rng.random() < self._setting.close_chance
            height_px = log_uniform(rng, 0.7 * rows, 1.4 * rows) if close else rng.uniform(low, high)
            body, height_m = Person(rng, self._contrast, self._setting), 1.7
        else:
            body, height_px = Prop(rng, 0.7 * self._contrast), rows * rng.uniform(0.15, 0.7)
            height_m = log_uniform(rng, 2.5, 25)
        # The roomiest of a few spots, or a crowd would hide most of its members.
        margin = min(0.3 * body.width * height_px, width / 2)
        spots = rng.uniform(margin, width - margin, rng.integers(1, 9) if kind != PROP else 1)
        x = max(spots, key=lambda spot: min((actor.gap(spot) for actor in self._actors), default=0))
        return Actor(rng, self._view, body, x, height_px, height_m, birth_s)
