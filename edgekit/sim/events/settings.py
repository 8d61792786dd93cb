"""The two kinds of scene, as the ranges and chances in which they differ."""

from typing import NamedTuple

Range = tuple[float, float]


class Setting(NamedTuple):
    car_chances: tuple[float, ...]  # of none, one, two ...
    close_chance: float  # that a person is about as tall as the image, or taller
    person_contrast: float  # relative to the scene's
    backdrop_contrast: float
    girth: Range
    any_heading_chance: float  # otherwise a person walks away from the camera or towards it
    followed_chance: float  # that the camera keeps pace with an object
    shake_px_s: Range
    sideways_shake: float  # relative to the vertical one
    light_chance: float  # that the light changes


STREET = Setting((0.42, 0.42, 0.14, 0.02), 0.2, 1.0, 1.0, (0.85, 1.5), 0.6, 0.25, (18, 95), 1.0, 0.2)
# A camera that is carried behind people: they move little in the image, and are often fainter than their surroundings.
ON_FOOT = Setting((0.88, 0.12), 0.36, 0.55, 1.25, (0.95, 1.65), 0.35, 0.55, (14, 80), 0.6, 0.3)
