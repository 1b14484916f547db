"""The source images that a run mixes with."""

import logging
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from mixttt_pl.common.draws import choose
from mixttt_pl.data.images import Images, Selection, UnreadableImageError
from mixttt_pl.data.options import DataOptions
from mixttt_pl.data.preprocessing import Preprocessing
from mixttt_pl.data.training_images import split_source
from mixttt_pl.source.pool import check_pool_size

log = logging.getLogger(__name__)


def read_partners(
    options: DataOptions, size: int | Preprocessing, record: Mapping[str, Any], count: int, seed: int
) -> tuple[Tensor, list[str]]:
    """Up to `count` uint8 training images, none of them held out, and what is wrong with any that were unreadable."""
    chosen, shape = chosen_partners(options, size, record, count, seed), Preprocessing.of(size).shape
    check_pool_size(len(chosen), math.prod(shape))
    pixels, read, problems = torch.empty(len(chosen), *shape, dtype=torch.uint8), 0, []
    for row in range(len(chosen)):
        try:
            pixels[read] = chosen[row][0]
            read += 1
        except UnreadableImageError as error:
            log.warning("Skipping %s", error)
            problems.append(str(error))
    if not read:
        raise ValueError(f"No source image can be read: {problems[0]}")
    return pixels[:read], problems


def chosen_partners(
    options: DataOptions, size: int | Preprocessing, record: Mapping[str, Any], count: int, seed: int
) -> Images:
    """Those images, not yet read."""
    if options.source is None and options.dataset is None:
        raise ValueError("This method needs source images: give a folder of training images with --data.source.")
    training, _ = split_source(options, size, False, record)
    return Selection(training, choose(len(training), count, seed))
