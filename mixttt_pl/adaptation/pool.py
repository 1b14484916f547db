"""The unlabelled source images that test images are mixed with."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from mixttt_pl.adaptation.inputs import check_images, check_memory

MAX_POOL_BYTES = 4 * 2**30


class Pool:
    """Source images, kept as uint8 on the device and turned to floats a batch at a time."""

    def __init__(self, source: Tensor | Dataset, size: int, seed: int, like: Tensor) -> None:
        if not isinstance(source, Tensor | Dataset):
            raise TypeError(f"source must be a tensor or a Dataset, not {type(source).__name__}.")
        if isinstance(source, Tensor) and source.ndim != 4:
            raise ValueError(f"source must be N x C x H x W, not {tuple(source.shape)}.")
        chosen = choose(len(source), size, seed)  # type: ignore[arg-type]
        if not chosen:
            raise ValueError("source holds no images.")
        first = _as_bytes(source[chosen[0]])
        check_pool_size(len(chosen), first.numel())
        self.images = torch.empty(len(chosen), *first.shape, dtype=torch.uint8)
        for row, index in enumerate(chosen):
            image = _as_bytes(source[index])
            if image.shape != first.shape:
                raise ValueError(f"Source images differ in shape: {tuple(first.shape)} and {tuple(image.shape)}.")
            self.images[row] = image
        self.images = self.images.to(like.device)
        self.dtype = torch.promote_types(like.dtype, torch.float32)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Tensor | slice) -> Tensor:
        return self.images[rows].to(self.dtype) / 255

    def batches(self, size: int = 64) -> Iterator[Tensor]:
        return (self[start : start + size] for start in range(0, len(self), size))

    def check_fits(self, images: Tensor) -> None:
        if images.shape[1:] != self.images.shape[1:]:
            own, given = tuple(self.images.shape[1:]), tuple(images.shape[1:])
            raise ValueError(f"The source images are {own} and the test images {given}: give them one shape.")


def choose(available: int, size: int, seed: int) -> list[int]:
    """Which source images make the pool."""
    return np.sort(np.random.default_rng(seed).permutation(available)[:size]).tolist()


def check_pool_size(count: int, values_each: int) -> None:
    check_memory(count * values_each, MAX_POOL_BYTES, f"A pool of {count} images", "Lower pool_size.")


def _as_bytes(item: object) -> Tensor:
    image = item[0] if isinstance(item, tuple | list) else item
    if not isinstance(image, Tensor):
        raise TypeError(f"A source Dataset must give C x H x W tensors, not {type(image).__name__}: add ToTensor().")
    check_images(image[None] / 255 if image.dtype == torch.uint8 else image[None], name="source images")
    return image if image.dtype == torch.uint8 else (image.detach().float() * 255).round().clamp(0, 255).byte()
