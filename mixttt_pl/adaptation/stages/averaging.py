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
        logs = []
        for view in range(self.views):
            rows = images.flip(3) if view % 2 else images
            if view >= 2:
                rows = crop(rows, step.keyed_draws(step.indices, VIEWS, view), flip=False)
            logs.append(inner(rows).log_softmax(1))
        return torch.stack(logs).logsumexp(0) - math.log(self.views)
