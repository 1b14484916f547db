"""The latest images of a stream with their predictions, which `health` and `export` work from."""

from typing import Any

import torch
from torch import Tensor

MOST_BYTES, MOST_IMAGES, FEWEST_IMAGES = 40_000_000, 512, 32


class Recent:
    """Keeps up to 512 images as bytes: fewer if they are large, and only those of the latest shape."""

    def __init__(self) -> None:
        self.memory: dict[str, Any] = {}

    def add(self, images: Tensor, logits: Tensor) -> None:
        room, parts = room_for(images.shape[1:]), self.memory.get("parts", [])
        parts = [part for part in parts if part[0].shape[1:] == images.shape[1:]]
        parts.append((as_bytes(images[-room:]), logits[-room:].argmax(1).to(images.device)))
        count = sum(len(part[1]) for part in parts)
        while count - len(parts[0][1]) >= room:
            count -= len(parts.pop(0)[1])
        self.memory = {"parts": parts}

    def latest(self, dtype: torch.dtype) -> tuple[Tensor, Tensor] | None:
        """N x C x H x W images in [0, 1] and their predicted classes, oldest first."""
        if not self.memory:
            return None
        images, classes = (torch.cat(column) for column in zip(*self.memory["parts"], strict=True))
        room = room_for(images.shape[1:])
        return images[-room:].to(dtype) / 255, classes[-room:]


def room_for(shape: torch.Size) -> int:
    return max(FEWEST_IMAGES, min(MOST_IMAGES, MOST_BYTES // torch.Size(shape).numel()))


def as_bytes(images: Tensor) -> Tensor:
    return (images * 255).round_().clamp_(0, 255).byte()


def evenly(count: int, most: int) -> list[int]:
    """Up to `most` evenly spaced rows of `count`."""
    return [row * count // min(count, most) for row in range(min(count, most))]
