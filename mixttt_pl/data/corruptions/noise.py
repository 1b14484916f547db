"""Noise, drawn for each channel of each pixel."""

import numpy as np
from numpy.random import Generator


def gaussian_noise(x: np.ndarray, rng: Generator, std: float) -> np.ndarray:
    return x + rng.normal(0, std, x.shape)


def shot_noise(x: np.ndarray, rng: Generator, photons: float) -> np.ndarray:
    return rng.poisson(x * photons) / photons


def impulse_noise(x: np.ndarray, rng: Generator, amount: float) -> np.ndarray:
    draw = rng.random(x.shape)
    return np.where(draw < amount, draw < amount / 2, x)


def speckle_noise(x: np.ndarray, rng: Generator, std: float) -> np.ndarray:
    return x + x * rng.normal(0, std, x.shape)
