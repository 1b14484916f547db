"""From logits to a mask at a picture's own size, and to its file."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from mixttt_pl.storage.files import replacing

ENLARGED_AT_ONCE, PALETTE_SIZE = 2**22, 256


def enlarged(logits: Tensor, size: tuple[int, ...]) -> Tensor:
    """N x K x H x W logits at another height and width."""
    return logits if logits.shape[2:] == size else F.interpolate(logits, size, mode="bilinear")


def decode(logits: Tensor, size: tuple[int, int]) -> np.ndarray:
    """One image's K x H x W logits as a mask of this size. It enlarges a few classes at a time."""
    best = logits.new_full(size, -torch.inf)
    mask, step = torch.zeros_like(best, dtype=torch.int64), max(1, ENLARGED_AT_ONCE // best.numel())
    for first in range(0, len(logits), step):
        values, classes = enlarged(logits[None, first : first + step], size)[0].max(0)
        mask, best = (classes + first).where(values > best, mask), best.maximum(values)
    return mask.cpu().numpy()


def palette(classes: int) -> np.ndarray:
    """A uint8 RGB colour for each class: black and white for two, and else those of PASCAL VOC."""
    if classes == 2:
        return np.array([[0, 0, 0], [255, 255, 255]], np.uint8)
    bits = np.arange(classes)[:, None] >> np.arange(24) & 1
    return (bits.reshape(classes, 8, 3) << np.arange(7, -1, -1)[:, None]).sum(1).astype(np.uint8)


def write_mask(mask: np.ndarray, classes: int, path: Path) -> None:
    """A PNG of class numbers: with a palette, or of 16 bits where the classes are too many for one."""
    image = Image.fromarray(mask.astype(np.uint8 if classes <= PALETTE_SIZE else np.uint16))
    if classes <= PALETTE_SIZE:
        image.putpalette(palette(classes).tobytes())
    with replacing(path) as scratch:
        image.save(scratch, "PNG", bits=8)
