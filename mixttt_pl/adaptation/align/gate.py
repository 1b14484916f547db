"""Keeps the corrections to what chance and the classes do not explain."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mixttt_pl.adaptation.inputs import check_range
from mixttt_pl.adaptation.stages.base import Stage
from mixttt_pl.adaptation.step import Step


@dataclass
class ChanceGate(Stage):
    """Shrinks each correction of the filter and the moments, so that an unshifted stream stays as it is.

    Args:
        caution: Multiplies the difference that an uneven mix of classes is expected to make.
        single: An image alone is corrected if the mean square of its whitened signature is above this.
        least: A cluster is corrected if its shift is larger than this, and fully from three times this.
    """

    caution: float = 2.0
    single: float = 1.5
    least: float = 0.01

    name = "gate"
    batchable = True
    touches_pixels = False

    def __post_init__(self) -> None:
        check_range("gate.caution", self.caution, 0)
        check_range("gate.single", self.single, 0)
        check_range("gate.least", self.least, 0)


def group_share(step: Step, difference: Tensor, sampling: Tensor | float, classes: Tensor | float) -> Tensor:
    """How much of a mean's difference from the source's to correct, given the variance expected from both causes."""
    gate = step.stage(ChanceGate)
    return _share(difference, sampling + gate.caution * classes) if gate else difference.new_ones(())


def single_share(step: Step, signatures: Tensor) -> Tensor:
    """For each of N x D whitened signatures: 0 while a source image could well have it, rising to 1 at twice that."""
    gate, distance = step.stage(ChanceGate), signatures.square().mean(1)
    return (distance / gate.single - 1).clamp(0, 1) if gate and gate.single else torch.ones_like(distance)


def weight_of(step: Step, shift: float) -> float:
    """From 0 for a shift too small to be sure of, to 1."""
    gate = step.stage(ChanceGate)
    return min(1.0, max(0.0, (shift / gate.least - 1) / 2)) if gate and gate.least else 1.0


def _share(difference: Tensor, chance: Tensor | float) -> Tensor:
    """1 - 1 / excess, where the excess is the mean squared difference in units of chance."""
    chance = torch.as_tensor(chance).to(difference)
    excess = (difference.square() / (chance + 1e-3 * chance.median() + 1e-12)).mean(-1)
    return (1 - 1 / excess).clamp(min=0)
