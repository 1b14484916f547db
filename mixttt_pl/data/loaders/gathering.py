"""Gathers source images from other people's loaders, without holding them in memory."""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import TensorDataset

from mixttt_pl.common.checks import check_images, check_same_shape
from mixttt_pl.common.tensors import as_bytes
from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.data.loaders.batches import (
    Batch,
    Normalisation,
    are_pixels,
    denormalised,
    find_normalisation,
    first_images,
    fixed_draws,
    sampled,
    split_batch,
)
from mixttt_pl.data.order import comes_by_class

MOST_READ = 100_000
"""Of a source that cannot be indexed, which may have no end."""


def labelled_source(loader: Any, count: int, seed: int, normalisation: Normalisation | None = None) -> TensorDataset:
    """Up to `count` of a DataLoader's images as uint8, with its normalisation undone, and their labels.

    Args:
        normalisation: Assumed for images outside [0, 1], if the loader does not show its own.
    """
    with fixed_draws():
        first, batches = first_images(map(split_batch, sampled(loader, count, seed)))
        return gathered(
            batches, count, seed, find_normalisation(first, loader) or (None if are_pixels(first) else normalisation)
        )


def gathered(batches: Iterable[Batch], count: int, seed: int, normalisation: Normalisation | None) -> TensorDataset:
    """An even sample of `count` images from all the batches, as bytes in a temporary file, and their labels.

    With a `normalisation` undone they may overshoot [0, 1], as erased ones do.
    """
    rng, shape = np.random.default_rng(seed), None
    labels: list[int] = []
    all_labels = []
    with tempfile.TemporaryFile() as file:
        for seen, (image, label) in enumerate(islice(_as_bytes(batches, normalisation), max(count, MOST_READ))):
            check_same_shape(shape := shape or image.shape, image.shape)
            all_labels.append(label)
            place = seen if seen < count else int(rng.integers(seen + 1))  # Reservoir sampling.
            if place < count:
                file.seek(place * image.numel())
                file.write(image.contiguous().numpy().data)
                labels[place : place + 1] = [label]
        if len(all_labels) == MOST_READ > count and len({*all_labels}) > 1 and comes_by_class(all_labels):
            raise ValueError(
                f"The source gives one class after another, and only its first {MOST_READ:,} images are read. "
                "Shuffle it, or give a Dataset that can be indexed."
            )
        assert shape is not None
        file.flush()
        images = torch.from_numpy(np.memmap(file, np.uint8, "r+", shape=(len(labels), *shape)))
    return TensorDataset(images, torch.tensor(labels))


def _as_bytes(batches: Iterable[Batch], normalisation: Normalisation | None) -> Iterator[tuple[Tensor, int]]:
    for images, labels in batches:
        pixels = denormalised(images, normalisation)
        if normalisation is None:
            check_images(pixels, name="source images")
        numbers = [UNLABELLED] * len(pixels) if labels is None else labels.tolist()
        yield from zip(as_bytes(pixels), numbers, strict=True)
