"""Filters that several corruptions share."""

import math
from functools import cache

import numpy as np
from scipy import ndimage


def to_bytes(x: np.ndarray) -> np.ndarray:
    """Truncates, as the official generator does. Every k / 255 comes back as k."""
    return (np.clip(x, 0, 1) * 255).astype(np.uint8)


def smooth(x: np.ndarray, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(x, sigma, mode="nearest", axes=(0, 1))


def streak(x: np.ndarray, radius: int, sigma: float, degrees: float) -> np.ndarray:
    """ImageMagick's one-sided motion blur, rounded to 16 bits and then cut to 8, as it does."""
    taps = np.arange(2 * radius + 1)
    weights = np.exp(-(taps**2) / (2 * sigma**2))
    angle, reach, (height, width) = math.radians(degrees), 2 * radius, x.shape[:2]
    tops, lefts = (np.ceil(taps * step - 0.5).astype(int) + reach for step in (math.sin(angle), math.cos(angle)))
    padded = np.pad(x, [(reach, reach)] * 2 + [(0, 0)] * (x.ndim - 2), mode="edge")
    total = sum(w * padded[t : t + height, u : u + width] for w, t, u in zip(weights, tops, lefts, strict=True))
    return np.round(total / weights.sum() * 65535) // 257 / 255


def zoom(planes: np.ndarray, factor: float) -> np.ndarray:
    """Enlarges the centre of the last two axes, keeping their size."""
    return _zoom_matrix(planes.shape[-2], factor) @ planes @ _zoom_matrix(planes.shape[-1], factor).T


@cache
def _zoom_matrix(side: int, factor: float) -> np.ndarray:
    kept = math.ceil(side / factor)
    start = (side - kept) // 2
    enlarged = ndimage.zoom(np.eye(side)[start : start + kept], (factor, 1), order=1, mode="nearest")
    start = (len(enlarged) - side) // 2
    return enlarged[start : start + side]
