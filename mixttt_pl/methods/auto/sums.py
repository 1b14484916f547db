"""Running means over a shift's images. Image number i has weight i, so that a poor start is soon forgotten."""

import math
from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from mixttt_pl.methods.auto import constants
from mixttt_pl.methods.auto.frames import Frames
from mixttt_pl.source.summary import Summary


@dataclass(frozen=True)
class Weight:
    """How a call's images enter a running mean.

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
