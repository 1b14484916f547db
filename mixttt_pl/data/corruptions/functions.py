"""The 19 corruptions: noise, blurs, weather, changes of colour, geometry and encoding, and spatter."""

from functools import cache, lru_cache
from importlib.metadata import distribution
from io import BytesIO

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage
from skimage.color import hsv2rgb, rgb2hsv  # The official checksums need its rounding.

from mixttt_pl.data.corruptions.filters import smooth, streak, to_bytes, zoom

FROST_PHOTOGRAPHS = ("frost1.png", "frost2.png", "frost3.png", "frost4.jpg", "frost5.jpg")

WATER = np.array([175, 238, 238]) / 255
MUD = np.array([63, 42, 20]) / 255
EMBOSS = np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]])


def gaussian_noise(x: np.ndarray, rng: Generator, std: float) -> np.ndarray:
    return x + rng.normal(0, std, x.shape)


def shot_noise(x: np.ndarray, rng: Generator, photons: float) -> np.ndarray:
    return rng.poisson(x * photons) / photons


def impulse_noise(x: np.ndarray, rng: Generator, amount: float) -> np.ndarray:
    draw = rng.random(x.shape)
    return np.where(draw < amount, draw < amount / 2, x)


def speckle_noise(x: np.ndarray, rng: Generator, std: float) -> np.ndarray:
    return x + x * rng.normal(0, std, x.shape)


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
