"""What Python callers give as `source=`, beyond a tensor or a Dataset."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mixttt_pl.adaptation.inputs import check_images
from mixttt_pl.adaptation.pool import check_pool_size, choose
from mixttt_pl.data.folder import FolderImages
from mixttt_pl.data.images import Images, Selection, readable
from mixttt_pl.data.loaders import Normalisation, denormalised, find_normalisation, fixed_draws, sampled, split_batch
from mixttt_pl.preprocessing import Preprocessing


def folder_source(path: str | PathLike[str], size: Preprocessing | Sequence[int], count: int, seed: int) -> Images:
    """A Dataset of up to `count` readable uint8 images below a folder. `size` may be channels, height and width."""
    if not isinstance(size, Preprocessing):
        size = Preprocessing(size[1], size[2], channels=size[0])
    folder = FolderImages(Path(path).expanduser(), size)
    images, problems = readable(Selection(folder, choose(len(folder), count, seed)))
    if not len(images):
        raise ValueError(f"No source image can be read: {problems[0]}")
    return images


def loader_source(loader: Any, count: int, seed: int, normalisation: Normalisation | None = None) -> Tensor:
    """Up to `count` of a DataLoader's images as N x C x H x W uint8, with its normalisation undone."""
    normalisation = normalisation or find_normalisation(loader)
    with fixed_draws():
        return gathered(
            (denormalised(split_batch(batch)[0], normalisation) for batch in sampled(loader, count, seed)),
            count,
            normalisation is not None,
        )


def gathered(batches: Iterable[Tensor], count: int, clip: bool) -> Tensor:
    """The first `count` images of batches in [0, 1], as bytes. With `clip` they may overshoot, as erased ones do."""
    parts: list[Tensor] = []
    for pixels in batches:
        if not clip:
            check_images(pixels, name="source images")
        if parts and pixels.shape[1:] != parts[0].shape[1:]:
            raise ValueError(
                f"Source images differ in shape: {tuple(parts[0].shape[1:])} and {tuple(pixels.shape[1:])}."
            )
        parts.append((pixels * 255).round().clamp(0, 255).byte())
        check_pool_size(total := sum(map(len, parts)), pixels[0].numel())
        if total >= count:
            break
    if not parts:
        raise ValueError("The source loader gives no images.")
    return torch.cat(parts)[:count]
