"""The stream's latest images, which stay in RAM."""

from collections import deque

import torch
from torch import Tensor

from mixttt_pl.common.tensors import as_bytes, as_floats, in_parts

MOST_BYTES, MOST_IMAGES, FEWEST_IMAGES = 40_000_000, 512, 12


class Recent:
    """The latest images with their predictions, for `health` and `export`. They are never saved.

    It keeps up to 512 as bytes: fewer if they are large, and only those of the latest shape.
    """

    def __init__(self) -> None:
        self._parts: deque[tuple[Tensor, Tensor]] = deque()
        self._count = 0

    def add(self, images: Tensor, classes: Tensor) -> None:
        room, parts = room_for(images.shape[1:]), self._parts
        if parts and parts[0][0].shape[1:] != images.shape[1:]:
            parts.clear()
            self._count = 0
        new = in_parts(images[-room:])
        parts.extend(zip(map(as_bytes, new), classes[-room:].int().split(len(new[0])), strict=True))
        self._count += min(len(images), room)
        while self._count - len(parts[0][1]) >= room:
            self._count -= len(parts.popleft()[1])

    def latest(self, dtype: torch.dtype) -> tuple[Tensor, Tensor] | None:
        """N x C x H x W images in [0, 1] and their predicted classes, oldest first."""
        if not self._parts:
            return None
        images, classes = (torch.cat(column) for column in zip(*self._parts, strict=True))
        room = room_for(images.shape[1:])
        return as_floats(images[-room:], dtype), classes[-room:].long()


def room_for(shape: torch.Size) -> int:
    return max(FEWEST_IMAGES, min(MOST_IMAGES, MOST_BYTES // torch.Size(shape).numel()))
