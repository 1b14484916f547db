"""EATA: Efficient Test-Time Model Adaptation without Forgetting (Niu et al., 2022)."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mixttt_pl.common.checks import bounded
from mixttt_pl.loop.objective import Objective
from mixttt_pl.loop.stage import Stage
from mixttt_pl.loop.step import Step
from mixttt_pl.methods.shared import published, published_optimizer
from mixttt_pl.methods.tent import entropy


@dataclass
class EataEntropy(Objective):
    """Lower the entropy of the confident images whose predictions are unlike the recent ones.

    Args:
        margin: An image counts if its entropy is below this share of the largest possible.
        similarity: And if its cosine with the recent mean prediction is below this. By default the published value.
    """

    margin: float = bounded(0.4, low=0)
    similarity: float | None = bounded(None, low=0)

    batchable = False
    shares_pass = True
    touches_pixels = False

    def optimizer_for(self, classes: int) -> tuple[str, float]:
        return published_optimizer(classes)

    def loss(self, model: Any, *views: Tensor) -> Tensor:
        logits = model(views[0])
        classes, entropies, probabilities = logits.shape[1], entropy(logits), logits.detach().softmax(1)
        limit, recent = self.margin * math.log(classes), self.memory.get("recent")
        kept = entropies < limit
        if recent is not None:
            similarity = published(classes, 0.4, 0.1, 0.05) if self.similarity is None else self.similarity
            kept &= F.cosine_similarity(probabilities, recent[None]) < similarity
        if not kept.any():
            return logits.new_zeros(())
        mean = probabilities[kept].mean(0)
        self.memory["recent"] = mean if recent is None else recent.lerp(mean, 0.1)
        return (entropies * (limit - entropies.detach()).exp())[kept].mean()


@dataclass
class FisherPenalty(Stage):
    """Adds the gradient of strength x sum F (weights - source weights)^2, with F measured on the source images.

    Args:
        strength: By default the published value. F's scale depends on the batch size, which is the first batch's.
    """

    strength: float | None = bounded(None, low=0)

    name = "fisher"
    needs_source = True
    touches_pixels = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._by_batch_size: dict[int, Tensor] = {}

    def observe(self, step: Step) -> None:
        self.memory.setdefault("batch_size", len(step.images))

    def filter_gradient(self, step: Step, gradient: Tensor) -> Tensor:
        size, pool = self.memory["batch_size"], step.source.pool
        assert pool is not None
        if size not in self._by_batch_size:
            order = step.keyed_draws([0], 0, 0).permutation(len(pool))  # The pool may be sorted by class.
            batches, total = order.split(size), torch.zeros_like(gradient)
            for rows in batches:
                if (slope := step.gradient(partial(_own_label_loss, pool[rows]), step.source_weights)) is not None:
                    total += slope.square()
            self._by_batch_size[size] = total / len(batches)
        strength = published(step.classes, 1, 1, 2000) if self.strength is None else self.strength
        drift = step.weights - step.source_weights
        return torch.addcmul(gradient, self._by_batch_size[size], drift, value=2 * strength)


def _own_label_loss(images: Tensor, model: Any) -> Tensor:
    logits = model(images)
    return F.cross_entropy(logits, logits.argmax(1))
