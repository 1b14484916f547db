"""Gives shifted images the source's spectrum: it damps noise, sharpens blur and restores contrast.

The idea is that of spatio-temporal Monge alignment (arXiv 2407.14303).
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from mixttt_pl.adaptation.align.gate import group_share, single_share
from mixttt_pl.adaptation.align.window import ALONE, Group, ShiftWindow, clusters, coefficients, signatures
from mixttt_pl.adaptation.inputs import check_range
from mixttt_pl.adaptation.stages.base import Stage
from mixttt_pl.adaptation.step import Step

if TYPE_CHECKING:
    from mixttt_pl.adaptation.static import Frozen

FLOOR = 1e-5  # Several times the power of rounding to bytes, which is not worth amplifying.
Filter = tuple[Tensor, Tensor]
"""A C x H x W gain for the coefficients, and an offset for each channel."""


@dataclass
class SpectrumFilter(Stage):
    """Multiplies each frequency by the root of the ratio of the source's mean power to that of the image's cluster.

    Args:
        strength: The exponent of that gain.
        limit: The largest gain.
        single: The exponent for an image alone, whose signature is moved to within half a deviation of the source's.
    """

    strength: float = 1.0
    limit: float = 8.0
    single: float = 0.85

    name = "filter"
    uses_source = True
    batchable = True
    outlives_weights = True
    in_place = False

    def __post_init__(self) -> None:
        check_range("filter.strength", self.strength, 0, 2)
        check_range("filter.limit", self.limit, 1)
        check_range("filter.single", self.single, 0, 2)

    def observe(self, step: Step) -> None:
        if "groups" in step.notes:
            groups = step.notes["groups"]
            self.memory["filters"] = [self.measure(step, group) for group in groups]
            step.notes["groups"] = [
                self.apply(step, *pair) for pair in zip(groups, self.memory["filters"], strict=True)
            ]

    def filter_input(self, step: Step, images: Tensor) -> Tensor:
        summary = step.source.summary
        numbers, present = clusters(step)
        if not summary.count:
            return images
        spectra = coefficients(step) if images is step.images else summary.spectrum(images)
        if present != [ALONE] and len(present) == 1:
            found = self.memory["filters"][present[0]]
            return images if found is None else summary.spectrum.filter(spectra, *found)
        images = images.clone()
        for number in present:
            rows = numbers == number
            found = self._alone(step, signatures(step)[rows]) if number == ALONE else self.memory["filters"][number]
            if found is not None:
                images[rows] = summary.spectrum.filter(spectra[rows], *found)
        return images

    def export(self, step: Step, frozen: "Frozen") -> None:
        window = step.stage(ShiftWindow)
        if window and (group := window.whole(step)) and (found := self.measure(step, group)):
            frozen.filter = {"axes": step.source.summary.pixels["axes"], "gain": found[0], "offset": found[1]}
            step.notes["whole"] = self.apply(step, group, found)

    def measure(self, step: Step, group: Group) -> Filter | None:
        """None where the group's spectrum is the source's."""
        summary, count = step.source.summary, len(group.images)
        if not summary.count:
            return None
        share = group_share(
            step, group.signatures.mean(0), 1 / count + 1 / summary.count, summary.pixels["between"].mean()
        )
        if share * self.strength == 0:
            return None
        powers = [summary.pixels["power"].clone(), summary.spectrum(group.images).square().mean(0)]
        for power in powers:
            power[:, 0, 0] = power.flatten(1)[:, 1]  # The mean colour must not leak into its neighbours.
        ratio = (powers[0] + FLOOR).log() - (powers[1] + FLOOR).log()
        side = 3 if min(ratio.shape[1:]) <= 64 else 5
        ratio = F.avg_pool2d(F.pad(ratio, [side // 2] * 4, "replicate"), side, 1)
        ratio[:, 0, 0] = 0
        gain = (share * self.strength * ratio / 2).clamp(max=math.log(self.limit)).exp()
        return gain, share * (summary.pixels["colour"] - group.images.mean((0, 2, 3)))

    def apply(self, step: Step, group: Group, found: Filter | None) -> Group:
        if found is None:
            return group
        spectrum = step.source.summary.spectrum
        return group._replace(images=spectrum.filter(spectrum(group.images), *found), unfiltered=group.images)

    def withdraw(self, cluster: int) -> None:
        """Leaves that cluster's images as they come, until the next measurement."""
        self.memory["filters"][cluster] = None

    def _alone(self, step: Step, whitened: Tensor) -> Filter:
        summary = step.source.summary
        moved = (whitened.clamp(-0.5, 0.5) - whitened) * single_share(step, whitened)[:, None]
        ratio = summary.spectrum.spread(moved * summary.pixels["deviations"] @ summary.pixels["components"].T)
        gain = (self.single * ratio / 2).clamp(max=math.log(self.limit)).exp()
        return gain, torch.zeros_like(summary.pixels["colour"])
