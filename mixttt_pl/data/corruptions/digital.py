"""Changes of colour, geometry and encoding."""

from io import BytesIO

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage
from skimage.color import hsv2rgb, rgb2hsv  # The official checksums need its rounding.

from mixttt_pl.data.corruptions.filters import smooth, to_bytes


def brightness(x: np.ndarray, rng: Generator, offset: float) -> np.ndarray:
    return _adjust_hsv(x, 2, 1, offset)


def saturate(x: np.ndarray, rng: Generator, factor: float, offset: float) -> np.ndarray:
    return _adjust_hsv(x, 1, factor, offset)


def contrast(x: np.ndarray, rng: Generator, factor: float) -> np.ndarray:
    mean = x.mean((0, 1))
    return (x - mean) * factor + mean


def elastic_transform(x: np.ndarray, rng: Generator, strength: float, sigma: float, shift: float) -> np.ndarray:
    shape = np.array(x.shape[:2])
    anchors = shape // 2 + max(1, shape.min() // 3) * np.array([[1, 1], [-1, 1], [-1, -1]])
    grid = np.indices(x.shape[:2])
    warped = _affine(grid, anchors + rng.uniform(-shift, shift, (3, 2)), anchors)
    noise = rng.uniform(-1, 1, grid.shape)
    fields = np.stack([smooth(plane, sigma, "reflect", radius=int(3 * sigma + 0.5)) for plane in noise])
    return _resample(_resample(x, warped, "mirror"), grid + strength * fields, "reflect")


def pixelate(x: np.ndarray, rng: Generator, factor: float) -> np.ndarray:
    image = Image.fromarray(to_bytes(x))
    small = image.resize((max(1, int(image.width * factor)), max(1, int(image.height * factor))), Image.Resampling.BOX)
    return np.asarray(small.resize(image.size, Image.Resampling.BOX)) / 255


def jpeg_compression(x: np.ndarray, rng: Generator, quality: int) -> np.ndarray:
    Image.fromarray(to_bytes(x)).save(encoded := BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(encoded)) / 255


def _adjust_hsv(x: np.ndarray, channel: int, factor: float, offset: float) -> np.ndarray:
    hsv = rgb2hsv(x)
    hsv[:, :, channel] = (hsv[:, :, channel] * factor + offset).clip(0, 1)
    return hsv2rgb(hsv)


def _affine(grid: np.ndarray, corners: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Applies to a 2 x H x W grid the affine map that takes three corners to three targets, by Cramer's rule."""
    (a, b), (c, d) = corners[1:] - corners[0]
    rows, columns = grid - corners[0][:, None, None]
    along_first, along_second = (rows * d - columns * c) / (a * d - b * c), (columns * a - rows * b) / (a * d - b * c)
    origin, first, second = targets[:, :, None, None]
    return origin + along_first * (first - origin) + along_second * (second - origin)


def _resample(x: np.ndarray, places: np.ndarray, mode: str) -> np.ndarray:
    return np.dstack([ndimage.map_coordinates(plane, places, order=1, mode=mode) for plane in x.transpose(2, 0, 1)])
