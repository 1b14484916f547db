"""A frozen correction, and the pure functions that fit its parts."""

from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from mixttt_pl.methods.auto import constants
from mixttt_pl.methods.auto.settings import FilterSettings
from mixttt_pl.methods.auto.sums import Sums
from mixttt_pl.models.norms import Affine
from mixttt_pl.source.summary import Summary


@dataclass(frozen=True)
class Filter:
    """Gives images the source's spectrum: it damps noise, sharpens blur and restores contrast and colour.

    The idea is that of spatio-temporal Monge alignment (arXiv 2407.14303).

    Args:
        gain: C x h x w, for cells of DCT coefficients.
        offset: For each channel.
    """

    gain: Tensor
    offset: Tensor


@dataclass(frozen=True)
class Correction:
    """All that a static model needs. The default changes nothing.

    Args:
        layers: By the key of a BatchNorm or GroupNorm, the map for its input.
        weights: The learnt weights as one vector.
    """

    filter: Filter | None = None
    layers: dict[str, Affine] = field(default_factory=dict)
    weights: Tensor | None = None


def spectral_gap(signatures: np.ndarray, summary: Summary) -> tuple[float, float]:
    """The mean signature's distance from the source beyond what chance and any classes explain, and its share."""
    if not summary.count:
        return 0.0, 0.0
    explained = 1 / len(signatures) + 1 / summary.count + constants.CAUTION * float(summary.pixels["between"].mean())
    unexplained = max(0.0, float(np.square(signatures.mean(0)).mean()) - explained)
    return unexplained, unexplained / (unexplained + explained)


def fit_filter(sums: Sums, share: float, summary: Summary, settings: FilterSettings) -> Filter | None:
    """Undoes a `share` of the difference in power and colour. None if that is nothing."""
    if sums.power is None or sums.colour is None or share * settings.strength == 0:
        return None
    gain = sums.power.pow(-share * settings.strength / 2).clamp_(max=settings.limit)
    return Filter(gain, share * (summary.pixels["colour"] - sums.colour))


def towards(reference: Tensor, measured: Tensor, share: Tensor) -> Affine:
    """The map that undoes a share of the difference. Both hold the channels' means, then their mean squares."""
    (mean, square), (own_mean, own_square) = reference.chunk(2, -1), measured.chunk(2, -1)
    variance, own_variance = square.addcmul(mean, mean, value=-1), own_square.addcmul(own_mean, own_mean, value=-1)
    # A channel that is dead on one side must not be scaled without bound.
    floor = variance.relu_().mean().mul_(1e-3).add_(1e-12)
    scale = (variance + floor).div(variance.lerp(own_variance.relu_(), share).add_(floor)).sqrt_()
    return scale, mean.addcmul(scale, mean.lerp(own_mean, share), value=-1)
