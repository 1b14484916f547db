"""CoTTA: Continual Test-Time Domain Adaptation (Wang et al., 2022)."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mixttt_pl.common.checks import bounded
from mixttt_pl.loop.objective import Objective, Views
from mixttt_pl.loop.stage import Predict, Stage
from mixttt_pl.loop.step import Step
from mixttt_pl.methods.shared import (
    AveragedTeacher,
    published,
    published_optimizer,
    soft_cross_entropy,
    strong,
    symmetric_cross_entropy,
)

# As published for segmentation.
PIXEL_CONFIDENCE, SCALES = 0.69, (0.5, 0.75, 1, 1.25, 1.5, 1.75, 2)


@dataclass
class CottaConsistency(Objective):
    """Agree with the teacher on the batch: in one direction with CIFAR's settings, in both with ImageNet's."""

    batchable = False
    any_task = True

    def optimizer_for(self, classes: int) -> tuple[str, float]:
        return published_optimizer(classes, imagenet_lr=0.01)

    def loss(self, model: Any, *views: Tensor) -> Tensor:
        images, target = views
        loss = published(target.shape[1], soft_cross_entropy, soft_cross_entropy, symmetric_cross_entropy)
        return loss(model(images), target).mean()


@dataclass
class CottaTeacher(AveragedTeacher):
    """Its logits are both the target and the prediction. On a doubtful batch they are a mean over augmentations.

    For masks, each doubtful pixel takes the mean over scales and flips.

    Args:
        confidence: A batch is doubtful if the source model's mean top probability is lower. By default as published.
        views: The augmentations.
        flip: Mirror half of them. Turn it off for digits and text.
    """

    confidence: float | None = bounded(None, low=0, high=1)
    views: int = bounded(32, low=1)
    flip: bool = True

    name = "teacher"
    any_task = True

    def predict(self, step: Step, images: Tensor, inner: Predict) -> Tensor:
        usual = PIXEL_CONFIDENCE if step.task.spatial else published(step.classes, 0.92, 0.72, 0.1)
        limit = usual if self.confidence is None else self.confidence
        confidence = step.logits(images, step.source_weights).softmax(1).amax(1, keepdim=True)
        if step.task.spatial:
            logits = step.logits(images, self.weights(step))
            logits = logits.where(confidence > limit, self._over_scales(step, images, logits.shape[2:]))
        elif confidence.mean() < limit:
            rng = step.draws(self.name)
            views = (strong(images, rng, self.flip) for _ in range(self.views))
            logits = torch.stack([step.logits(view, self.weights(step)) for view in views]).mean(0)
        else:
            logits = step.logits(images, self.weights(step))
        step.notes[self.name] = logits
        return logits

    def targets(self, step: Step, images: Tensor) -> Views:
        if self.name not in step.notes:
            self.predict(step, images, step.logits)
        return (step.notes.pop(self.name),)

    def _over_scales(self, step: Step, images: Tensor, size: torch.Size) -> Tensor:
        """The log of the mean probabilities at each scale, with and without a flip. Sides are multiples of 32."""
        total, flips = images.new_zeros(()), [False, True][: 1 + self.flip]
        for scale, flip in product(SCALES, flips):
            sides = [side if scale == 1 else 32 * max(1, round(side * scale / 32)) for side in images.shape[2:]]
            view = F.interpolate(images.flip(3) if flip else images, sides, mode="bilinear")
            logits = F.interpolate(step.logits(view, self.weights(step)), size, mode="bilinear")
            total = total + (logits.flip(3) if flip else logits).softmax(1)
        return (total / (len(SCALES) * len(flips)) + 1e-30).log()


@dataclass
class StochasticRestore(Stage):
    """After each update, each weight returns to the source's with a small chance.

    Args:
        rate: That chance. By default the published one.
    """

    rate: float | None = bounded(None, low=0, high=1)

    name = "restore"
    any_task = True
    touches_pixels = False

    def after_update(self, step: Step) -> None:
        rate = published(step.classes, 0.01, 0.01, 0.001) if self.rate is None else self.rate
        restored = step.draws(self.name).uniform(len(step.weights)) < rate
        step.weights.copy_(torch.where(restored, step.source_weights, step.weights))
