"""Sets of images that are read one at a time."""

import hashlib
import logging
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from mixttt_pl.common.tensors import as_bytes
from mixttt_pl.storage.identity import array_digest

UNLABELLED = -1
log = logging.getLogger(__name__)


class UnreadableImageError(ValueError):
    """One image cannot be decoded. A run notes it and goes on."""


class Images(Dataset):
    """Gives C x H x W images with their labels, which index `classes`.

    Pixels are uint8. Only a data module whose pixels are not whole bytes gives float32, in [0, 1].
    """

    labels: np.ndarray
    classes: list[str]
    sorted_by_class = False
    order: np.ndarray | None = None
    """The indices in file order, where that is not their own: 2.png has a higher index than 10.png, and comes first."""
    unmatched: dict[str, list[str]] | None = None
    """What was passed over, by kind, such as the pictures that have no row in a table of labels."""
    deep_range: tuple[float, float] | None = None
    """The values of black and white in files of more than 8 bits, where those are known."""

    @abstractmethod
    def read(self, index: int) -> np.ndarray:
        """One H x W x C image."""

    @abstractmethod
    def digest(self) -> str:
        """A SHA-256 that changes when the images do."""

    def path(self, index: int) -> str:
        return ""

    def size_of(self, index: int) -> tuple[int, int]:
        """The picture's height and width as a viewer shows it, before any resizing."""
        height, width, _ = self.read(index).shape
        return height, width

    def content(self, index: int) -> bytes:
        """One image's file, which takes no decoding, or else its pixels. Empty if the file cannot be read."""
        try:
            return Path(path).read_bytes() if (path := self.path(index)) else self.read(index).tobytes()
        except OSError:  # Decoding will report it.
            return b""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return torch.from_numpy(self.read(index).transpose(2, 0, 1).copy()), int(self.labels[index])


class ArrayImages(Images):
    """An N x H x W x 3 uint8 array, which may be memory-mapped."""

    def __init__(self, pixels: np.ndarray, labels: np.ndarray, classes: list[str]) -> None:
        self.pixels, self.labels, self.classes = pixels, np.asarray(labels, np.int64), classes
        self.sorted_by_class = bool((np.diff(self.labels) >= 0).all())

    def read(self, index: int) -> np.ndarray:
        return self.pixels[index]

    def digest(self) -> str:
        return array_digest(self.pixels)


class Selection(Images):
    """Some of another set's images, in a given order."""

    def __init__(self, images: Images, indices: Sequence[int] | np.ndarray) -> None:
        self.images, self.indices = images, np.asarray(indices, np.int64)
        self.labels, self.classes, self.deep_range = images.labels[self.indices], images.classes, images.deep_range

    def read(self, index: int) -> np.ndarray:
        return self.images.read(int(self.indices[index]))

    def path(self, index: int) -> str:
        return self.images.path(int(self.indices[index]))

    def size_of(self, index: int) -> tuple[int, int]:
        return self.images.size_of(int(self.indices[index]))

    def digest(self) -> str:
        return hashlib.sha256(self.images.digest().encode() + self.indices.tobytes()).hexdigest()


class Relabelled(Selection):
    """All of another set's images, under other labels."""

    def __init__(self, images: Images, labels: np.ndarray, classes: list[str]) -> None:
        super().__init__(images, np.arange(len(images)))
        self.labels, self.classes = labels, classes
        self.sorted_by_class, self.order, self.unmatched = images.sorted_by_class, images.order, images.unmatched

    def digest(self) -> str:
        return self.images.digest()


@dataclass(frozen=True)
class Truth:
    """What a set's images are scored against, where that is more than one class each."""

    stored: Mapping[int, Path] | np.ndarray
    decode: Callable[[Any], np.ndarray]
    digest: str

    def read(self, index: int) -> np.ndarray:
        """int64: H x W class numbers at the picture's own size, or 0 or 1 for each class. UNLABELLED is not scored."""
        return self.decode(self.stored[index])


def shuffled(images: Images, seed: int = 0) -> Images:
    return Selection(images, np.random.default_rng(seed).permutation(len(images)))


def rounded_to_bytes(pixels: np.ndarray) -> np.ndarray:
    """Pixels in [0, 1] as uint8."""
    return as_bytes(torch.tensor(np.ascontiguousarray(pixels))).numpy()


def readable(images: Images, warn: bool = True) -> tuple[Images, list[str]]:
    """The images that can be decoded, and what is wrong with each of the others."""
    good, problems = [], []
    for index in range(len(images)):
        try:
            images.read(index)
            good.append(index)
        except UnreadableImageError as error:
            if warn:
                log.warning("Skipping %s", error)
            problems.append(str(error))
    return Selection(images, good), problems
