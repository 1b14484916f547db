"""Batch statistics for calls of a few images, whose own statistics would take the error to that of guessing."""

import torch
from torch import Tensor

from mixttt_pl.models.norms import PRIOR_IMAGES, Affine, NormLayer, channel_moments

LATEST_IMAGES = 64
"""The most images that the earlier calls count as."""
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
        if norm.stores_statistics and self._small:
            return norm.normalising_by(*self._pooled(norm, *channel_moments(values)))
        if norm.stores_statistics:  # In every pass, since gradient checkpointing must find the layer as it was.
            norm.report_moments(values, lambda *moments: norm.key in self.noted or self._pooled(norm, *moments))
        return None

    def _pooled(self, norm: NormLayer, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        old = self._earlier.get(norm.key)
        old_mean, old_variance = old if isinstance(old, Tensor) else (norm.layer.running_mean, norm.layer.running_var)
        gap = mean - old_mean
        variance = old_variance.to(variance.dtype).lerp(variance, self._share)
        variance = variance + self._share * (1 - self._share) * gap.square()
        mean = old_mean + self._share * gap
        self.noted.setdefault(norm.key, torch.stack([mean, variance]).detach())
        return mean, variance
