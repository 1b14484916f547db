"""Batch statistics for calls of a few images, whose own statistics would take the error to that of guessing."""

from collections.abc import Iterable

import torch
from torch import Tensor

from mixttt_pl.models.norms import PRIOR_IMAGES, Affine, NormLayer, channel_moments

LATEST_IMAGES = 64
"""The most images that the earlier calls count as."""
Noted = dict[str, Tensor | int]
"""The `count` of images, and by each BatchNorm's key 2 x C: the mean and the variance of its input."""
Measured = tuple[list[NormLayer], Tensor] | None
"""Layers, and 2 x all their channels: the means and the variances of their inputs in one pass."""


class LatestStatistics:
    """The correction of one step. It measures the step's first pass, and pools that with the earlier ones in `noted`.

    Measuring is apart from noting, since a CUDA graph can hold only the first.

    Args:
        earlier: What the steps before have noted. At first the stored statistics stand in, as 16 images.
        small: Whether to normalise by the earlier statistics and the pass's own, in proportion to their images.
    """

    def __init__(self, earlier: Noted, images: int, small: bool) -> None:
        self._earlier, self.small = earlier, small
        count = int(earlier.get("count", PRIOR_IMAGES))
        self._share = images / (images + count)
        self._moments: dict[NormLayer, tuple[Tensor, Tensor]] = {}
        self.noted: Noted = {"count": min(LATEST_IMAGES, count + images)}

    def __call__(self, norm: NormLayer, values: Tensor) -> Affine | None:
        if norm.stores_statistics and self.small:
            self._moments.setdefault(norm, moments := channel_moments(values))
            return norm.normalising_by(*self._pooled(*self._before(norm), *moments))
        if norm.stores_statistics:  # In every pass, since gradient checkpointing must find the layer as it was.
            norm.report_moments(values, lambda *moments: self._moments.setdefault(norm, moments))
        return None

    def measured(self) -> Measured:
        """Each layer's first since this was last asked."""
        moments, self._moments = self._moments, {}
        return (list(moments), _joined(moments.values()).detach()) if moments else None

    def note(self, measured: Measured) -> None:
        """Only a layer's first in the step counts."""
        if measured and any(norm.key not in self.noted for norm in measured[0]):
            norms, moments = measured
            pooled = torch.stack(self._pooled(*_joined(map(self._before, norms)), *moments))
            parts = pooled.split([len(norm.layer.running_mean) for norm in norms], 1)
            self.noted = {norm.key: part for norm, part in zip(norms, parts, strict=True)} | self.noted

    def _before(self, norm: NormLayer) -> tuple[Tensor, Tensor]:
        old = self._earlier.get(norm.key)
        return (old[0], old[1]) if isinstance(old, Tensor) else (norm.layer.running_mean, norm.layer.running_var)

    def _pooled(self, old_mean: Tensor, old_variance: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        gap = mean - old_mean
        variance = old_variance.to(variance.dtype).lerp(variance, self._share)
        return old_mean + self._share * gap, variance + self._share * (1 - self._share) * gap.square()


def _joined(pairs: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    means, variances = zip(*pairs, strict=True)
    return torch.cat([*means, *variances]).view(2, -1)
