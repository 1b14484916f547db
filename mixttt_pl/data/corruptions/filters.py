"""Filters that several corruptions share."""

import math
from decimal import Context, Decimal
from functools import cache

import numpy as np
from scipy import ndimage


def to_bytes(x: np.ndarray) -> np.ndarray:
    """Truncates, as the official generator does. Every k / 255 comes back as k."""
    return (np.clip(x, 0, 1) * 255).astype(np.uint8)


def smooth(x: np.ndarray, sigma: float, mode: str = "nearest", radius: int | None = None) -> np.ndarray:
    """SciPy's Gaussian filter over the first two axes, with weights that are the same on every CPU."""
    if not sigma:
        return x
    weights = _gaussian_weights(sigma, int(4 * sigma + 0.5) if radius is None else radius)
    return ndimage.correlate1d(ndimage.correlate1d(x, weights, 0, mode=mode), weights, 1, mode=mode)


def streak(x: np.ndarray, radius: int, sigma: float, degrees: float) -> np.ndarray:
    """ImageMagick's one-sided motion blur, rounded to 16 bits and then cut to 8, as it does."""
    taps = np.arange(2 * radius + 1)
    weights = _streak_weights(sigma, radius)
    angle, reach, (height, width) = math.radians(degrees), 2 * radius, x.shape[:2]
    tops, lefts = (np.ceil(taps * step - 0.5).astype(int) + reach for step in (math.sin(angle), math.cos(angle)))
    padded = np.pad(x, [(reach, reach)] * 2 + [(0, 0)] * (x.ndim - 2), mode="edge")
    total = sum(w * padded[t : t + height, u : u + width] for w, t, u in zip(weights, tops, lefts, strict=True))
    return np.round(total / weights.sum() * 65535) // 257 / 255


def zoom(planes: np.ndarray, factor: float) -> np.ndarray:
    """Enlarges the centre of the last two axes bilinearly, keeping their size."""
    (above, below), (upper, lower) = _zoom_taps(planes.shape[-2], factor)
    rows = planes[..., above, :] * upper[:, None] + planes[..., below, :] * lower[:, None]
    (left, right), (first, second) = _zoom_taps(planes.shape[-1], factor)
    return rows[..., left] * first + rows[..., right] * second


@cache
def _zoom_taps(side: int, factor: float) -> tuple[np.ndarray, np.ndarray]:
    """The two pixels that each enlarged pixel lies between, and their weights: both 2 x side."""
    if side == 1:
        return np.zeros((2, 1), int), np.full((2, 1), 0.5)
    kept = math.ceil(side / factor)
    start = (side - kept) // 2
    enlarged = ndimage.zoom(np.eye(side)[start : start + kept], (factor, 1), order=1, mode="nearest")
    start = (len(enlarged) - side) // 2
    matrix = enlarged[start : start + side]
    pixels = matrix.argsort(1, kind="stable")[:, -2:]
    return pixels.T, np.take_along_axis(matrix, pixels, 1).T


def _exp(exponents: np.ndarray) -> np.ndarray:
    """exp, correctly rounded. NumPy's and the C library's differ in the last bit from one CPU to another."""
    return np.array([float(Decimal(exponent).exp(Context(prec=40))) for exponent in exponents.tolist()])


@cache
def _gaussian_weights(sigma: float, radius: int) -> np.ndarray:
    weights = _exp(-0.5 / (sigma * sigma) * np.arange(-radius, radius + 1) ** 2)
    return weights / weights.sum()


@cache
def _streak_weights(sigma: float, radius: int) -> np.ndarray:
    return _exp(-(np.arange(2 * radius + 1) ** 2) / (2 * sigma * sigma))
