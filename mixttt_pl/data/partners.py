"""The source images that a run mixes with."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from mixttt_pl.adaptation.pool import check_pool_size, choose
from mixttt_pl.data.images import Selection, readable
from mixttt_pl.data.options import DataOptions
from mixttt_pl.data.source import split_source
from mixttt_pl.preprocessing import Preprocessing


def read_partners(
    options: DataOptions, size: int | Preprocessing, record: Mapping[str, Any], count: int, seed: int
) -> tuple[Tensor, list[str]]:
    """Up to `count` uint8 training images, none of them held out, and what is wrong with any that were unreadable."""
    if options.source is None and options.dataset is None:
        raise ValueError("This method needs source images: give a folder of training images with --data.source.")
    training, _ = split_source(options, size, False, record)
    chosen = choose(len(training), count, seed)
    shape = Preprocessing.of(size).shape
    check_pool_size(len(chosen), math.prod(shape))
    images, problems = readable(Selection(training, chosen))
    if not len(images):
        raise ValueError(f"No source image can be read: {problems[0]}")
    pixels = torch.empty(len(images), *shape, dtype=torch.uint8)
    for row in range(len(images)):
        pixels[row] = images[row][0]
    return pixels, problems
