"""Running means over a shift's images, a frozen correction, and the pure functions that fit it to them."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from mixttt_pl.common.spectrum import Spectrum, gain_at
from mixttt_pl.methods.auto import constants
from mixttt_pl.methods.auto.frames import Frames
from mixttt_pl.methods.auto.settings import FilterSettings
from mixttt_pl.models.norms import Affine
from mixttt_pl.source.summary import Summary


@dataclass(frozen=True)
class Weight:
    """How a call's images enter a running mean. Image number i has weight i, so that a poor start is soon forgotten.

    Args:
        rate: Their share of the new mean.
        count: How many equally weighted images would give a mean as precise.
    """

    rate: float
    count: float

    @classmethod
    def of(cls, earlier: int, new: int) -> "Weight":
        total = earlier + new
        return cls(1 - earlier * (earlier + 1) / (total * (total + 1)), max(new, 0.75 * total))

    def blend(self, old: Any, new: Any) -> Any:
        return new if old is None else old + self.rate * (new - old)


@dataclass(frozen=True)
class Sums:
    """Of the pixels of `count` images.

    Args:
        power: C x h x w; their power over the source's, in cells of frequencies. No image can be rebuilt from it.
        colour: Their mean colour.
    """

    count: int = 0
    power: Tensor | None = None
    colour: Tensor | None = None

    def with_frames(self, frames: Frames, summary: Summary) -> tuple["Sums", Weight]:
        weight, count = Weight.of(self.count, len(frames)), self.count + len(frames)
        if not summary.count:
            return Sums(count), weight
        power = _relative_power(frames.coefficients, summary)
        if self.power is not None and self.power.shape != power.shape:  # Images of another size have other cells.
            power = F.adaptive_avg_pool2d(power, (self.power.shape[1], self.power.shape[2]))
        power = weight.blend(self.power, power)
        return Sums(count, power, weight.blend(self.colour, frames.images.mean((0, 2, 3)))), weight


def _relative_power(coefficients: Tensor, summary: Summary) -> Tensor:
    power = coefficients.square().mean(0)
    ratio = (power + constants.POWER_FLOOR) / (summary.pixels["power"] + constants.POWER_FLOOR)
    ratio[:, 0, 0] = ratio.flatten(1)[:, 1]  # The mean colour must not leak into its neighbours.
    cell = max(constants.SMALLEST_CELL, math.ceil(max(summary.shape[1:]) / constants.GAIN_CELLS))
    return F.avg_pool2d(ratio, [min(cell, side) for side in summary.shape[1:]], ceil_mode=True)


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

    def apply(self, spectrum: Spectrum, coefficients: Tensor) -> Tensor:
        """The filtered images, from their coefficients."""
        return spectrum.filter(coefficients, gain_at(self.gain, list(coefficients.shape[2:])), self.offset)

    def beyond_scenes(self) -> "Filter":
        """Without the small changes that the content of the images could cause."""
        gain = _beyond(self.gain.log(), constants.SCENE_GAIN).exp()
        return Filter(gain, _beyond(self.offset, constants.SCENE_COLOUR))


def _beyond(values: Tensor, explained: float) -> Tensor:
    """The non-negative garrote: 0 for values up to the `explained` size, and nearly all of much larger ones."""
    return values * (1 - (explained / values).square()).relu()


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
    floor = variance.relu_().sum(-1, keepdim=True).mul_(1e-3 / mean.shape[-1]).add_(1e-12)
    scale = (variance + floor).div(variance.lerp(own_variance.relu_(), share).add_(floor)).sqrt_()
    return scale, mean.addcmul(scale, mean.lerp(own_mean, share), value=-1)
