"""One prediction from several views."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from mixttt_pl.adaptation.augment import crop
from mixttt_pl.adaptation.draws import VIEWS
from mixttt_pl.adaptation.stages.base import Predict, Stage

if TYPE_CHECKING:
    from mixttt_pl.adaptation.step import Step


@dataclass
class AverageViews(Stage):
    """The log of the mean probabilities for the images, their mirror images, and then random crops of the two."""

    views: int = 2

    name = "average"
    batchable = True

    def predict(self, step: "Step", images: Tensor, inner: Predict) -> Tensor:
        views = [images.flip(3) if view % 2 else images for view in range(self.views)]
        for view in range(2, self.views):
            views[view] = crop(views[view], step.keyed_draws(step.indices, VIEWS, view), flip=False)
        method = step.method
        if method.learns and len(images) == 1 and method.statistics in ("source", "running") and not method.stages:
            logits = inner(torch.cat(views))[:, None]  # A pass over a single image is mostly overhead.
        else:
            logits = torch.stack([inner(view) for view in views])
        return logits.log_softmax(2).logsumexp(0) - math.log(self.views)
