"""The unlabelled source images: read as they are needed, or kept for test images to be mixed with."""

import hashlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from mixttt_pl.common.checks import check_images, check_memory, check_same_shape
from mixttt_pl.common.draws import choose
from mixttt_pl.common.tensors import as_bytes, as_floats
from mixttt_pl.data.loaders.batches import IMAGE_KEYS, parts_of

MAX_POOL_BYTES = 4 * 2**30


class Reader:
    """Up to `size` of the source images, chosen by the seed. It holds none, and reads them again for each pass."""

    def __init__(self, source: Tensor | Dataset, size: int, seed: int, like: Tensor) -> None:
        check_source_type(source)
        self._source, self._chosen = source, choose(len(source), size, seed)  # type: ignore[arg-type]
        if not self._chosen:
            raise ValueError("source holds no images.")
        self.shape = image_of(source[self._chosen[0]]).shape
        self.device, self.dtype = like.device, torch.promote_types(like.dtype, torch.float32)

    def __len__(self) -> int:
        return len(self._chosen)

    def __getitem__(self, rows: Any) -> Tensor:
        """N x C x H x W floats in [0, 1], for a slice."""
        return as_floats(self._bytes(rows).to(self.device), self.dtype)

    def batches(self, size: int = 64) -> Iterator[Tensor]:
        return (self[start : start + size] for start in range(0, len(self), size))

    def check_fits(self, images: Tensor) -> None:
        if images.shape[1:] != self.shape:
            own, given = tuple(self.shape), tuple(images.shape[1:])
            raise ValueError(f"The source images are {own} and the test images {given}: give them one shape.")

    def digest(self) -> str:
        """A SHA-256 of the images' bytes."""
        digest = hashlib.sha256()
        for row in range(len(self)):
            digest.update(self._bytes(slice(row, row + 1)).cpu().contiguous().numpy().data)
        return digest.hexdigest()

    def _bytes(self, rows: Any) -> Tensor:
        indices = self._chosen[rows]
        images = torch.empty(len(indices), *self.shape, dtype=torch.uint8)
        for row, index in enumerate(indices):
            image = image_of(self._source[index])
            check_same_shape(self.shape, image.shape)
            images[row] = image
        return images


class Pool(Reader):
    """Source images, kept as uint8 on the device. A slice or a tensor of rows gives them as floats."""

    def __init__(self, source: Tensor | Dataset, size: int, seed: int, like: Tensor) -> None:
        super().__init__(source, size, seed, like)
        check_pool_size(len(self), self.shape.numel())
        self.images = super()._bytes(slice(None)).to(self.device)
        del self._source

    def _bytes(self, rows: Any) -> Tensor:
        return self.images[rows]


def stacked(images: list[Tensor]) -> Tensor:
    for image in images:
        check_same_shape(images[0].shape, image.shape)
    return torch.stack([image.cpu() for image in images])


def check_source_type(source: object) -> None:
    if not isinstance(source, Tensor | Dataset):
        raise TypeError(f"source must be a tensor or a Dataset, not {type(source).__name__}.")
    if isinstance(source, Tensor) and source.ndim != 4:
        raise ValueError(f"source must be N x C x H x W, not {tuple(source.shape)}.")


def check_pool_size(count: int, values_each: int) -> None:
    check_memory(count * values_each, MAX_POOL_BYTES, f"A pool of {count} images", "Lower pool_size.")


def image_of(item: object) -> Tensor:
    """The C x H x W uint8 image in an item of a Dataset."""
    image, _ = parts_of(item)
    if image is None:
        raise TypeError(f"A source Dataset's dictionaries need the image under one of {', '.join(IMAGE_KEYS)}.")
    if not isinstance(image, Tensor):
        raise TypeError(f"A source Dataset must give C x H x W tensors, not {type(image).__name__}: add ToTensor().")
    check_images(image[None] / 255 if image.dtype == torch.uint8 else image[None], name="source images")
    return image if image.dtype == torch.uint8 else as_bytes(image.float())
