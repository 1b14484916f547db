"""Agreement between two views of an image (SimCLR), as TTT++ uses it."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mixttt_pl.common.augment import simclr
from mixttt_pl.common.checks import bounded
from mixttt_pl.common.draws import Draws
from mixttt_pl.common.tensors import full_precision, precise
from mixttt_pl.loop.objective import Mix, Objective, Views

# TTT++ multiplies NT-Xent by temperature / 0.07, in training and at test time. Its rates assume that.
BASE_TEMPERATURE = 0.07


@dataclass
class Contrastive(Objective):
    """Pick each view's partner out of the batch. The second view is the mixed one.

    Args:
        temperature: Divides the cosine similarities.
        flip: Mirror half the views. Turn it off for digits and text.
    """

    temperature: float = bounded(0.5, low=1e-3)
    flip: bool = True

    head = "projection"
    batchable = False
    any_task = True

    def rows(self, images: int) -> int:
        return 2 * images

    def views(self, images: Tensor, mix: Mix, rng: Draws) -> Views:
        return simclr(images, rng, self.flip), mix(simclr(images, rng, self.flip))

    def loss(self, model: Any, *views: Tensor) -> Tensor:
        return self.agreement(model.heads["projection"](model.encoder(torch.cat(views))))

    def agreement(self, projections: Tensor) -> Tensor:
        """The loss of 2B x D projections, in which rows i and i + B are views of one image."""
        with full_precision(projections):
            unit = F.normalize(precise(projections))
            rows = torch.arange(len(unit), device=unit.device)
            similarity = (unit @ unit.T / self.temperature).masked_fill(rows[:, None] == rows, -torch.inf)
            return self.temperature / BASE_TEMPERATURE * F.cross_entropy(similarity, rows.roll(len(unit) // 2))
