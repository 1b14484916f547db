"""ROID: Universal Test-time Adaptation through Weight Ensembling, Diversity Weighting, and Prior Correction
(Marsden, Döbler and Yang, 2024)."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mixttt_pl.common.checks import bounded
from mixttt_pl.common.draws import Draws
from mixttt_pl.loop.objective import Mix, Objective, Views
from mixttt_pl.loop.stage import Stage
from mixttt_pl.loop.step import Step
from mixttt_pl.methods.shared import published_optimizer, strong, symmetric_cross_entropy
from mixttt_pl.methods.tent import entropy


@dataclass
class RoidLoss(Objective):
    """A soft likelihood ratio and agreement with one augmentation, weighted by certainty and diversity.

    Args:
        temperature: Divides the product of certainty and diversity in the weights' exponent.
        flip: Mirror half the augmented batches. Turn it off for digits and text.
    """

    temperature: float = bounded(1 / 3, low=0.02)
    flip: bool = True

    batchable = False
    shares_pass = True

    def optimizer_for(self, classes: int) -> tuple[str, float]:
        return published_optimizer(classes)

    def rows(self, images: int) -> int:
        return 2 * images

    def views(self, images: Tensor, mix: Mix, rng: Draws) -> Views:
        images = mix(images)
        return images, strong(images, rng, self.flip, degrade=False)

    def loss(self, model: Any, *views: Tensor) -> Tensor:
        logits = model(views[0])
        probabilities = logits.detach().softmax(1)
        recent = self.memory.get("recent", torch.full_like(probabilities[0], 1 / logits.shape[1]))
        diversity = _rescaled(1 - F.cosine_similarity(probabilities, recent[None]))
        weights = torch.exp(diversity * _rescaled(-entropy(logits.detach())) / self.temperature)
        kept = ~(diversity < diversity.mean())
        if probabilities.isfinite().all():
            self.memory["recent"] = recent.lerp(probabilities.mean(0), 0.1)
        self.memory["batch_size"] = max(self.memory.get("batch_size", 0), len(logits))
        clipped = logits[kept].softmax(1).clamp(max=0.99)
        ratio = -(clipped * (clipped / (1 - clipped) + 1e-5).log()).sum(1)
        agreement = symmetric_cross_entropy(logits[kept], model(views[1][kept]))
        return (weights[kept] * (ratio + agreement)).sum() / self.memory["batch_size"]


@dataclass
class WeightEnsemble(Stage):
    """After each update, moves the weights back towards the source's.

    Args:
        rate: The share of the way.
    """

    rate: float = bounded(0.01, low=0, high=1)

    name = "ensemble"
    touches_pixels = False

    def after_update(self, step: Step) -> None:
        step.weights.lerp_(step.source_weights, self.rate)


@dataclass
class RoidPrior(Stage):
    """Multiplies the logits, as the authors' code does, by the batch's smoothed mean prediction."""

    name = "prior"
    touches_pixels = False

    def filter_output(self, step: Step, logits: Tensor) -> Tensor:
        prior = logits.softmax(1).mean(0)
        smoothing = 1 / min(logits.shape) / prior.max()
        return logits * (prior + smoothing) / (1 + smoothing * logits.shape[1])


def _rescaled(values: Tensor) -> Tensor:
    """To [0, 1]. Equal values, such as those of a batch of one, become 0."""
    return (values - values.min()) / (values.max() - values.min()).clamp(min=1e-30)
