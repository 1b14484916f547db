"""Corrupts images by name."""

import hashlib

import numpy as np
from PIL import Image

from mixttt_pl.data.corruptions import functions
from mixttt_pl.data.corruptions.filters import to_bytes
from mixttt_pl.data.corruptions.names import ALL, LARGE, LARGEST_SMALL_SIDE, SMALL
from mixttt_pl.data.images import Images, Relabelled, rounded_to_bytes


def corrupt(pixels: np.ndarray, name: str, severity: int, seed: int, index: int) -> np.ndarray:
    """One H x W x C uint8 image, corrupted. The other arguments key its randomness."""
    if pixels.shape[2] == 1:
        coloured = corrupt(pixels.repeat(3, 2), name, severity, seed, index)
        return np.atleast_3d(np.asarray(Image.fromarray(coloured).convert("L")))
    arguments = (SMALL if min(pixels.shape[:2]) <= LARGEST_SMALL_SIDE else LARGE)[name][severity - 1]
    arguments = arguments if isinstance(arguments, tuple) else [arguments]
    rng = np.random.default_rng([seed, ALL.index(name), severity, index])
    pixels = np.ascontiguousarray(pixels)  # The layout sets the order of sums, and so a few truncated values.
    try:
        return to_bytes(getattr(functions, name)(pixels / 255, rng, *arguments))
    except ModuleNotFoundError as error:
        raise ValueError(f"{name} needs the extra: install mixttt-pl with [corrupt]. ({error})") from error


class Corrupted(Relabelled):
    """Corrupts another set's images as they are read."""

    def __init__(self, images: Images, name: str, severity: int) -> None:
        super().__init__(images, images.labels, images.classes)
        self.key = (name, severity, 0)

    def read(self, index: int) -> np.ndarray:
        return corrupt(rounded_to_bytes(self.images.read(index)), *self.key, index)

    def digest(self) -> str:
        return hashlib.sha256(f"{self.images.digest()}{self.key}".encode()).hexdigest()
