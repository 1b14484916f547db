"""Blurs."""

from functools import cache

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from mixttt_pl.data.corruptions.filters import smooth, streak, to_bytes, zoom


def gaussian_blur(x: np.ndarray, rng: Generator, sigma: float) -> np.ndarray:
    return smooth(x, sigma)


def defocus_blur(x: np.ndarray, rng: Generator, radius: float, sigma: float) -> np.ndarray:
    return ndimage.correlate(x, _lens(radius, sigma)[:, :, None], mode="mirror")


def glass_blur(x: np.ndarray, rng: Generator, sigma: float, reach: int, passes: int) -> np.ndarray:
    height, width = x.shape[:2]
    visited = np.arange(height * width).reshape(height, width)[height - reach : reach : -1, width - reach : reach : -1]
    targets = np.tile(visited.ravel(), passes)
    donors = targets + rng.integers(-reach, reach, (len(targets), 2)) @ (width, 1)
    origin = list(range(height * width))
    for target, donor in zip(targets.tolist(), donors.tolist(), strict=True):
        origin[target] = origin[donor]  # A copy: the official "swap" acts as one on colour images.
    return smooth(to_bytes(smooth(x, sigma)).reshape(-1, 3)[origin].reshape(x.shape) / 255, sigma)


def motion_blur(x: np.ndarray, rng: Generator, radius: int, sigma: float) -> np.ndarray:
    return streak(x, radius, sigma, rng.uniform(-45, 45))


def zoom_blur(x: np.ndarray, rng: Generator, count: int, step: float) -> np.ndarray:
    planes = np.ascontiguousarray(x.transpose(2, 0, 1), np.float32)
    # The official factors come from arange, whose rounding decides some of the zoomed sizes.
    factors = np.arange(1, 2, step)[:count].tolist()
    total = sum(zoom(planes, factor).astype(np.float32) for factor in factors)
    return ((planes + total) / (count + 1)).transpose(1, 2, 0)


@cache
def _lens(radius: float, sigma: float) -> np.ndarray:
    half = min(int(radius) + 2, max(8, int(radius)))  # The official grid, less its empty rim.
    rows, columns = np.ogrid[-half : half + 1, -half : half + 1]
    disc = rows**2 + columns**2 <= radius**2
    kernel = smooth(disc / disc.sum(), sigma, "mirror", radius=1 if radius <= 8 else 2)
    return kernel.astype(np.float32)
