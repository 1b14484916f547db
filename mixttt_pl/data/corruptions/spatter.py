"""Drops of water or mud."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from mixttt_pl.data.corruptions.filters import smooth

WATER = np.array([175, 238, 238]) / 255
MUD = np.array([63, 42, 20]) / 255
EMBOSS = np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]])


def spatter(
    x: np.ndarray, rng: Generator, mean: float, std: float, sigma: float, floor: float, strength: float, mud: bool
) -> np.ndarray:
    field = smooth(rng.normal(mean, std, x.shape[:2]), sigma)
    if mud:
        cover = smooth((field > floor).astype(float), strength)[:, :, None]
        cover *= cover >= 0.8
        return (1 - cover) * x + cover * MUD
    depth = (field * (field >= floor) * 255).astype(int) % 256  # The official cast to 8 bits wraps around.
    shine = depth * _relief(canny(depth))
    return x + strength * (shine / max(shine.max(), 1))[:, :, None] * WATER


def canny(image: np.ndarray, low: int = 50, high: int = 150) -> np.ndarray:
    """Edges as OpenCV finds them: unsmoothed Sobel gradients, their L1 size, and four directions."""
    dy, dx = (ndimage.sobel(image, axis, mode="nearest") for axis in (0, 1))
    size = abs(dx) + abs(dy)
    padded = np.pad(size, 1)
    rows, columns = np.indices(size.shape) + 1
    flat, steep = abs(dy) < abs(dx) * (2**0.5 - 1), abs(dy) > abs(dx) * (2**0.5 + 1)
    down, right = np.where(flat, 0, 1), np.where(flat, 1, np.where(steep, 0, np.sign(dx * dy)))
    behind, ahead = padded[rows - down, columns - right], padded[rows + down, columns + right]
    ridge = (size > low) & (size > behind) & (size > ahead - (flat | steep))
    return ndimage.binary_propagation(ridge & (size > high), np.ones((3, 3)), ridge)


def _relief(edges: np.ndarray) -> np.ndarray:
    distance = np.minimum(ndimage.distance_transform_edt(~edges), 20) if edges.any() else np.full(edges.shape, 20.0)
    levels = (ndimage.uniform_filter(distance, 3, mode="mirror") + 1e-6).astype(int)
    above_lowest = np.bincount(levels.ravel()).cumsum() - (levels == levels.min()).sum()
    equalised = np.round(255 * above_lowest[levels] / above_lowest[-1]) if above_lowest[-1] else levels
    embossed = ndimage.correlate(equalised.astype(float), EMBOSS, mode="mirror").clip(0, 255)
    return np.round(ndimage.uniform_filter(embossed, 3, mode="mirror"))
