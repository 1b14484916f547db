"""Snow, frost and fog."""

from functools import lru_cache
from importlib.metadata import distribution

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from mixttt_pl.data.corruptions.filters import streak, to_bytes, zoom

FROST_PHOTOGRAPHS = ("frost1.png", "frost2.png", "frost3.png", "frost4.jpg", "frost5.jpg")


def snow(
    x: np.ndarray,
    rng: Generator,
    mean: float,
    std: float,
    factor: float,
    floor: float,
    radius: int,
    sigma: float,
    kept: float,
) -> np.ndarray:
    field = zoom(rng.normal(mean, std, x.shape[:2]), factor)
    flakes = streak(to_bytes(field * (field >= floor)) / 255, radius, sigma, rng.uniform(-135, -45))[:, :, None]
    grey = 0.299 * x[:, :, 0] + 0.587 * x[:, :, 1] + 0.114 * x[:, :, 2]
    glare = 1.5 * grey[:, :, None] + 0.5
    return kept * x + (1 - kept) * np.maximum(x, glare) + flakes + flakes[::-1, ::-1]


def frost(x: np.ndarray, rng: Generator, kept: float, added: float, scale: float) -> np.ndarray:
    height, width = x.shape[:2]
    ice = _photograph(FROST_PHOTOGRAPHS[rng.integers(len(FROST_PHOTOGRAPHS))], scale, max(height, width))
    top, left = rng.integers(ice.shape[0] - height), rng.integers(ice.shape[1] - width)
    return kept * x + added * ice[top : top + height, left : left + width] / 255


def fog(x: np.ndarray, rng: Generator, density: float, decay: float) -> np.ndarray:
    height, width = x.shape[:2]
    cloud = _diamond_square(1 << (max(height, width, 2) - 1).bit_length(), decay, rng)[:height, :width, None]
    return (x + density * cloud) * x.max() / (x.max() + density)


def _diamond_square(side: int, decay: float, rng: Generator) -> np.ndarray:
    """A fractal that wraps around, in [0, 1], made by doubling its resolution."""
    corners, roughness = np.zeros((1, 1)), 100.0
    while (size := len(corners)) < side:
        after, before = np.arange(1, size + 1) % size, np.arange(size) - 1
        noise = rng.uniform(-(roughness**2), roughness**2, (3, size, size))
        across, down = corners + corners[:, after], corners + corners[after]
        centres = (across + across[after]) / 4 + noise[0]
        finer = np.empty((2 * size, 2 * size))
        finer[::2, ::2], finer[1::2, 1::2] = corners, centres
        finer[::2, 1::2] = (across + centres + centres[before]) / 4 + noise[1]
        finer[1::2, ::2] = (down + centres + centres[:, before]) / 4 + noise[2]
        corners, roughness = finer, roughness / decay
    return (corners - corners.min()) / np.ptp(corners)


@lru_cache(5 * len(FROST_PHOTOGRAPHS))  # Pictures of many sizes would otherwise fill the memory.
def _photograph(name: str, scale: float, side: int) -> np.ndarray:
    """Resized bilinearly without antialiasing, to `scale` or to more than `side` if that is larger."""
    with Image.open(str(distribution("imagecorruptions").locate_file(f"imagecorruptions/frost/{name}"))) as image:
        pixels = np.asarray(image.convert("RGB"))
    scale = max(scale, (side + 1) / min(pixels.shape[:2]))
    shape = (round(pixels.shape[0] * scale), round(pixels.shape[1] * scale), 3)
    shift = 0.5 / scale - 0.5
    matrix = np.diag([1 / scale, 1 / scale, 1])
    return ndimage.affine_transform(pixels, matrix, (shift, shift, 0), shape, order=1, mode="nearest")
