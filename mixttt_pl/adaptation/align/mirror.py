"""Averages with the mirror image, where the source says that it means the same."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from mixttt_pl.adaptation.inputs import check_range
from mixttt_pl.adaptation.stages.base import Predict, Stage
from mixttt_pl.adaptation.step import Step

if TYPE_CHECKING:
    from mixttt_pl.adaptation.static import Frozen


@dataclass
class MirrorAverage(Stage):
    """The log of the mean probabilities for the image and its mirror image. Digits and text are left alone.

    Args:
        agreement: It is on if at least this share of the source images keep their class in the mirror.
    """

    agreement: float = 0.7

    name = "mirror"
    uses_source = True
    batchable = True

    def __post_init__(self) -> None:
        check_range("mirror.agreement", self.agreement, 0, 2)

    def is_on(self, step: Step) -> bool:
        return step.source.summary.mirror_agreement >= self.agreement

    def predict(self, step: Step, images: Tensor, inner: Predict) -> Tensor:
        if not self.is_on(step):
            return inner(images)
        return torch.logaddexp(inner(images).log_softmax(1), inner(images.flip(3)).log_softmax(1)) - math.log(2)

    def export(self, step: Step, frozen: "Frozen") -> None:
        frozen.mirror = self.is_on(step)
