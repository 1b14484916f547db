"""Saves the steps on images that the model is sure of."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor

from mixttt_pl.adaptation.stages.base import Stage

if TYPE_CHECKING:
    from mixttt_pl.adaptation.step import Step


@dataclass
class SkipConfident(Stage):
    """Leaves unadapted the images whose top probability reaches `confidence`."""

    confidence: float = 0.9

    name = "skip"
    batchable = True
    touches_pixels = False

    def skips(self, step: "Step") -> Tensor:
        return ~(step.unadapted.softmax(1).amax(1) < self.confidence)
