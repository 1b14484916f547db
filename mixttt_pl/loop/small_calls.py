"""Batch statistics for calls of a few images, whose own statistics would take the error to that of guessing."""

import torch
from torch import Tensor

from mixttt_pl.models.norms import PRIOR_IMAGES, Affine, NormLayer, channel_moments

LATEST_IMAGES = 64
"""The most images that the earlier calls count as."""
NOTED_IMAGES = 32
"""A large call is noted by so many of its images, which keeps its cost as published."""
Noted = dict[str, Tensor | int]
"""The `count` of images, and by each BatchNorm's key 2 x C: the mean and the variance of its input."""


class LatestStatistics:
    """The correction of one step. It notes the statistics of the step's first pass in `noted`.

    Args:
        earlier: What the steps before have noted. At first the stored statistics stand in, as 16 images.
        small: Whether to normalise by the earlier statistics and the pass's own, in proportion to their images.
    """

    def __init__(self, earlier: Noted, images: int, small: bool) -> None:
        self._earlier, self._small = earlier, small
        count = int(earlier.get("count", PRIOR_IMAGES))
        self._share = images / (images + count)
        self.noted: Noted = {"count": min(LATEST_IMAGES, count + images)}

    def __call__(self, norm: NormLayer, values: Tensor) -> Affine | None:
        if not norm.stores_statistics or (norm.key in self.noted and not self._small):
            return None
        mean, variance = channel_moments(values if self._small else values.detach()[-NOTED_IMAGES:])
        old = self._earlier.get(norm.key)
        old_mean, old_variance = old if isinstance(old, Tensor) else (norm.layer.running_mean, norm.layer.running_var)
        gap = mean - old_mean
        variance = old_variance.to(variance.dtype).lerp(variance, self._share)
        variance = variance + self._share * (1 - self._share) * gap.square()
        mean = old_mean + self._share * gap
        self.noted.setdefault(norm.key, torch.stack([mean, variance]).detach())
        return norm.normalising_by(mean, variance) if self._small else None
