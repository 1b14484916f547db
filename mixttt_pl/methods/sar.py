"""Sharpness-aware and reliable entropy minimisation: SAR (Niu et al., 2023)."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mixttt_pl.common.checks import bounded
from mixttt_pl.common.draws import Draws
from mixttt_pl.loop.objective import Differentiate, Gradient, Mix, Objective, Views
from mixttt_pl.methods.tent import entropy

RESETS_IN_A_ROW = 3


@dataclass
class ReliableEntropy(Objective):
    """Lower the entropy of the confident images or pixels, by the gradient at the worst weights nearby.

    Args:
        margin: An image counts if its entropy is below this share of the largest possible.
        radius: How far away the worst weights lie.
        reset_below: Return to the source weights when the loss's moving average falls below this.
    """

    margin: float = bounded(0.4, low=0)
    radius: float = bounded(0.05, low=0)
    reset_below: float = bounded(0.2, low=0)

    batchable = False
    shares_pass = True
    any_task = True
    touches_pixels = False

    def views(self, images: Tensor, mix: Mix, rng: Draws) -> Views:
        return mix(images), torch.ones((), dtype=torch.bool, device=images.device)

    def loss(self, model: Any, *views: Tensor) -> Tensor:
        images, eligible = views
        logits = model(images)
        entropies = entropy(logits)
        self._reliable = eligible & (entropies < self.margin * math.log(logits.shape[1]))
        return (entropies * self._reliable).sum() / self._reliable.sum().clamp(min=1)

    def gradient(self, differentiate: Differentiate, weights: Tensor, views: Views) -> Gradient:
        _, slope = differentiate(weights, views)
        assert slope is not None
        worst = weights.detach() + self.radius * slope / (slope.norm() + 1e-12)
        loss, gradient = differentiate(worst.requires_grad_(), (views[0], self._reliable))
        if self._reliable.any() and loss.isfinite():
            self.memory["average"] = 0.9 * self.memory.get("average", loss.item()) + 0.1 * loss.item()
        return loss, gradient

    def wants_reset(self) -> bool:
        # As in the authors' code, the average outlives the reset.
        wanted = self.memory.get("average", math.inf) < self.reset_below
        self.memory["resets_in_a_row"] = (self.memory.get("resets_in_a_row", 0) + 1) * wanted
        if self.memory["resets_in_a_row"] == RESETS_IN_A_ROW and not getattr(self, "_warned", False):
            self._warned = True
            warnings.warn(
                "SAR returns to the source weights after every batch, so it learns nothing. Its reset_below of "
                f"{self.reset_below} is meant for 1,000 classes: with fewer, lower it or set it to 0.",
                stacklevel=2,
            )
        return wanted
