"""Keyed random numbers."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

# Each use of randomness has a stream of its own, so that mixing leaves the augmentations as they were.
VIEWS, MIXING, PARTNERS, ORDER = range(4)


class Draws:
    """Random numbers for one or more episodes, each from the generator that its key names.

    A draw's rows are shared equally among the episodes, in order, so an episode gets the same numbers alone as in
    company. They are drawn on the host, so they are also the same on every device.
    """

    def __init__(self, keys: Sequence[Sequence[int]], device: torch.device) -> None:
        self.generators = [np.random.default_rng(key) for key in keys]
        self.device = device

    @property
    def episodes(self) -> int:
        return len(self.generators)

    def uniform(self, *shape: int, low: float = 0.0, high: float = 1.0) -> Tensor:
        """Float32 values in [low, high]."""
        return self._join([g.uniform(low, high, self._share(shape)).astype(np.float32) for g in self.generators])

    def normal(self, *shape: int) -> Tensor:
        """Float32 values of mean 0 and standard deviation 1."""
        return self._join([g.standard_normal(self._share(shape), np.float32) for g in self.generators])

    def integers(self, high: int, *shape: int) -> Tensor:
        """Int64 values from 0 to high - 1."""
        return self._join([g.integers(high, size=self._share(shape)) for g in self.generators])

    def permutation(self, count: int) -> Tensor:
        """An order of `count` items for each episode."""
        return self._join([g.permutation(count) for g in self.generators])

    def _share(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0] // self.episodes, *shape[1:])

    def _join(self, parts: list[np.ndarray]) -> Tensor:
        # A copy that does not block is safe from pageable memory on CUDA alone.
        return torch.from_numpy(np.concatenate(parts)).to(self.device, non_blocking=self.device.type == "cuda")


def choose(available: int, size: int, seed: int) -> list[int]:
    """Up to `size` of so many items, in their order."""
    return np.sort(np.random.default_rng(seed).permutation(available)[:size]).tolist()
