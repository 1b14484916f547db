"""Tells an uneven mix of classes from a shift: both move a stream's statistics away from the source's."""

import math
from typing import NamedTuple

from torch import Tensor

from mixttt_pl.adaptation.summary import UNKNOWN_CLASS_SHARE, Summary

MIX_DOUBT = 0.1
"""The share of a mix's effect that is still allowed for after the reference has followed it."""
Gaps = dict[str, tuple[Tensor, Tensor]]
"""By layer: the moments' difference from their reference, and their variance between images."""


class Classes(NamedTuple):
    """What a pass assumes of its images' classes.

    Args:
        mix: Their shares less the source's. The reference follows it where the summary has each class's statistics.
        skew: How much of the variance between classes a mean may show by chance, where it does not.
        doubt: The same where it does.
    """

    mix: Tensor
    skew: float
    doubt: float


def class_mix(logits: Tensor, prior: Tensor) -> tuple[Tensor, float]:
    """The predicted classes' shares less the source's, and their skew.

    The skew is the squared length of that difference beyond chance: 0 for the source's mix, near 1 for a single class.
    """
    shares = logits.softmax(1)
    mix = shares.mean(0) - prior
    return mix, max(0.0, float(mix.square().sum() - shares.var(0, correction=0).sum() / max(1, len(shares) - 1)))


def unexplained(gaps: Gaps, summary: Summary, mix: Tensor, skew: float, count: int) -> float:
    """The size of a shift: the squared difference of the moments that neither chance nor the mix of classes explains.

    It is a mean over channels and layers, in units of the variance between images.
    """
    sizes = []
    for key, (gap, variance) in gaps.items():
        offsets = summary.layers[key].get("offsets")
        rest, explained = (gap, UNKNOWN_CLASS_SHARE * skew) if offsets is None else (gap - mix @ offsets, 0)
        sizes.append(float((rest.square() / (variance + 1e-3 * variance.median() + 1e-12)).mean()) - explained)
    return max(0.0, sum(sizes) / max(1, len(sizes)) - 1.5 / count)


def belief_in(mix: Tensor, skew: float, count: int, shift: float | None) -> float:
    """How far to follow a mix that was predicted from so many images, from 0 to 1.

    A shift skews the predictions too, so the larger it is, the more uneven the mix must be. An ordered stream's is
    believed more readily: give None for its shift.
    """
    beyond_chance = max(float(mix.abs().sum()) / 2 - 0.4 * math.sqrt(len(mix) / count), math.sqrt(skew) - 0.15)
    distrust = 0.0 if shift is None else 0.12 + 0.4 * min(shift, 0.5)
    return min(1.0, max(0.0, (beyond_chance - distrust) / 0.2))
