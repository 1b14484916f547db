"""Undoes a split into clusters that has sorted the images by their content, and not by their shifts."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mixttt_pl.adaptation.align.filter import SpectrumFilter
from mixttt_pl.adaptation.align.moments import MomentAlignment
from mixttt_pl.adaptation.align.window import ShiftWindow
from mixttt_pl.adaptation.inputs import check_range
from mixttt_pl.adaptation.stages.base import Stage
from mixttt_pl.adaptation.step import Step


@dataclass
class ClusterPooling(Stage):
    """Corrects the window as one cluster, where that makes the predictions say more than its clusters do.

    Signatures cannot tell mixed shifts from one varied style, in which grey elephants lie far from yellow giraffes.
    Correcting such clusters apart takes away what tells their classes apart. It must follow the stages that measure.

    Args:
        margin: By how many standard errors the one cluster must lead.
    """

    margin: float = 1.0

    name = "pooling"
    uses_source = True

    def __post_init__(self) -> None:
        check_range("pooling.margin", self.margin, 0)

    def observe(self, step: Step) -> None:
        window = step.stage(ShiftWindow)
        if window is None or len(step.notes.get("groups", ())) < 2:
            return
        measuring = [stage for kind in (SpectrumFilter, MomentAlignment) if (stage := step.stage(kind))]
        split, groups = [(stage, dict(stage.memory)) for stage in (window, *measuring)], step.notes["groups"]
        whole = window.whole(step)
        assert whole is not None
        apart = _information(step.with_images(whole.images))
        window.sort(step, together=True)
        for stage in measuring:
            stage.observe(step)
        lead = _information(step.with_images(whole.images)) - apart
        if lead.mean() <= self.margin * lead.std() / len(lead) ** 0.5:
            step.notes["groups"] = groups
            for stage, memory in split:
                stage.memory = memory


def _information(step: Step) -> Tensor:
    """For each image, how far its corrected prediction lies from the mean one. Their mean is the mutual information."""
    moments = step.stage(MomentAlignment)
    shares = (step.logits(step.filtered) + (moments.logit_shift(step) if moments else 0)).softmax(1)
    return (torch.xlogy(shares, shares) - torch.xlogy(shares, shares.mean(0))).sum(1)
