"""A bank of tiling textures, and random draws that the whole simulator uses."""

import math
from functools import cache

import numpy as np

TEXTURE_COUNT = 96
TEXTURE_SIDE = 128  # a power of two, so that a mask wraps a coordinate


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


@cache
def texture_bank() -> np.ndarray:
    """(count, side, side), each with mean 0 and spread 1: clouds, patches, streaks, veins and specks."""
    rng = np.random.default_rng(0)
    down, across = np.meshgrid(np.fft.fftfreq(TEXTURE_SIDE), np.fft.rfftfreq(TEXTURE_SIDE), indexing="ij")
    bank = np.empty((TEXTURE_COUNT, TEXTURE_SIDE, TEXTURE_SIDE), np.float32)
    for index in range(TEXTURE_COUNT):
        stretch = math.sqrt(log_uniform(rng, 0.06, 16.0)) if rng.random() < 0.5 else 1.0
        frequency = np.hypot(down * stretch, across / stretch)
        spectrum = np.exp(-((frequency / 0.25) ** 2)) / (frequency + 0.02) ** rng.uniform(0.7, 2.2)
        field = _standardise(np.fft.irfft2(spectrum * np.fft.rfft2(rng.standard_normal(bank.shape[1:]))))
        patches = np.tanh(5 * (field - rng.uniform(-1, 1)))
        veins = np.exp(-12 * field**2)
        specks = np.tanh(4 * (field - 1.5))
        bank[index] = _standardise((field, field, patches, patches + 0.4 * field, veins, specks)[index % 6])
    return bank


def _standardise(field: np.ndarray) -> np.ndarray:
    return (field - field.mean()) / field.std()
