"""Conversions of tensors."""

import hashlib

import numpy as np
import torch
from torch import Tensor

VALUES_FOR_A_THREAD = 2**20


def precise(values: Tensor) -> Tensor:
    """The values in float32, or in float64 if they are so already."""
    return values if values.dtype in (torch.float32, torch.float64) else values.float()


def full_precision(values: Tensor) -> torch.autocast:
    """A region without autocast on the values' device."""
    return torch.autocast(values.device.type, enabled=False)


def as_floats(images: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Pixels in [0, 1]."""
    return images.to(dtype) / 255 if images.dtype == torch.uint8 else images.to(dtype)


def evenly(count: int, most: int) -> list[int]:
    """Up to `most` evenly spaced rows of `count`."""
    return [row * count // min(count, most) for row in range(min(count, most))]


def in_parts(images: Tensor) -> tuple[Tensor, ...]:
    """On a CPU, a few large images at a time. Work on more leaves the cache, and needs fresh pages each time."""
    size = max(1, torch.get_num_threads() * VALUES_FOR_A_THREAD // images[0].numel())
    return images.split(size) if images.is_cpu and len(images) > size else (images,)


def content_key(image: Tensor) -> bytes:
    """A hash of one image's pixels, the same for floats as for their bytes."""
    return hashlib.sha256(as_bytes(image).cpu().contiguous().numpy().data).digest()


def as_bytes(images: Tensor) -> Tensor:
    """Pixels in [0, 1] as uint8."""
    return images if images.dtype == torch.uint8 else (images.detach() * 255).round_().clamp_(0, 255).byte()


def on_host(values: Tensor) -> np.ndarray:
    """In float64, which not every device has. Each call waits for the device."""
    return values.cpu().numpy().astype(np.float64)


def product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of matrices, on torch's threads. NumPy's own go on spinning for 0.1 s, which halves the next pass's speed."""
    return torch.from_numpy(first).mm(torch.from_numpy(second)).numpy()
