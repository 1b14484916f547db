"""Self-training, for models without BatchNorm or GroupNorm. With those, aligning leaves little to gain.

Training on views raises the agreement between views whether or not it helps, so it cannot stand in the trial. The
frozen model decides instead: learning starts where that has lost much of its agreement, and ends for good if it
overturns what that is sure of.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mixttt_pl.common.augment import each, erase
from mixttt_pl.common.draws import Draws
from mixttt_pl.loop.budget import step_bytes
from mixttt_pl.loop.objective import Mix, Objective, Views
from mixttt_pl.loop.optimiser import AdaptedWeights
from mixttt_pl.loop.step import Step
from mixttt_pl.methods.auto import constants
from mixttt_pl.methods.auto.correction import Correction
from mixttt_pl.methods.auto.passes import Passes
from mixttt_pl.methods.auto.settings import TeacherSettings
from mixttt_pl.methods.shared import soft_cross_entropy
from mixttt_pl.models.private import PrivateModel


@dataclass
class SelfTraining(Objective):
    """Give a partly erased view the target logits that `Auto` supplies for its image.

    The view moves no pixel. A crop would shift the blocks of JPEG or pixelation against a transformer's patches, and
    so train it for another shift than the stream's.
    """

    batchable = False
    optional = True
    any_task = True

    def views(self, images: Tensor, mix: Mix, rng: Draws) -> Views:
        return (mix(erase(images, rng)),)

    def loss(self, model: Any, *views: Tensor) -> Tensor:
        images, target = views
        return soft_cross_entropy(model(images), target).mean()


def learning_pays(model: PrivateModel) -> bool:
    """It has been shown to pay for classifiers alone."""
    return bool(model.adapted) and model.task.one_label and not (model.norms or model.scripted)


def can_learn(step: Step) -> bool:
    if not (step.parts.learns and learning_pays(step.model)):
        return False
    rows = min(len(step.images), constants.UPDATE_IMAGES)
    fits = step_bytes(step.model, step.images, rows) <= step.parts.hardware.memory_limit * 2**30
    return fits and step.model.reaches_weights(step.images)


def overshoot(shares: Tensor, frozen: Tensor, prior: Tensor) -> Tensor:
    """The log ratio by which each class's share lies outside the range between the frozen model's and the source's.

    Taking it from the targets keeps learning from a collapse. Within the range nothing is pushed, since either end may
    be right: a pull to the source's shares would teach a model of 1,000 classes to avoid the few that its stream holds.
    """
    allowed, floor = shares.clamp(frozen.minimum(prior), frozen.maximum(prior)), 0.1 / len(prior)
    return ((shares + floor) / (allowed + floor)).log()


@dataclass(frozen=True)
class Learner:
    """One shift's weights.

    Args:
        usual: 2 x classes; the running means of its predictions, and of the frozen model's.
        gradient: The sum over the `pending` images since the last update, which therefore need not be kept.
        sure: The images on which the frozen model was sure, with old ones fading.
        broken: Those of them that these weights classify otherwise.
    """

    weights: Tensor
    usual: Tensor
    gradient: Tensor
    optimizer: dict[str, Tensor] = field(default_factory=dict)
    pending: int = 0
    updates: int = 0
    sure: float = 0.0
    broken: float = 0.0

    @classmethod
    def start(cls, step: Step) -> "Learner":
        return cls(step.source_weights, step.source.summary.prior.repeat(2, 1), torch.zeros_like(step.source_weights))

    @property
    def vetoed(self) -> bool:
        return self.broken > constants.MOST_BROKEN * self.sure + 3

    def advanced(
        self, step: Step, passes: Passes, images: Tensor, novel: np.ndarray, frozen: Tensor, settings: TeacherSettings
    ) -> tuple["Learner", Tensor]:
        """Predicts filtered images a few at a time, and learns from the novel ones. `frozen` has logits for each."""
        learner, answers = self, []
        for start in range(0, len(images), constants.UPDATE_IMAGES):
            rows = slice(start, start + constants.UPDATE_IMAGES)
            answers.append(passes.run(images[rows], Correction(weights=learner.weights)).logits)
            if (new := novel[rows]).any():
                learner = learner._taught(step, images[rows][new], answers[-1][new], frozen[rows][new], settings)
        return learner, torch.cat(answers)

    def checked(self, logits: Tensor, frozen: Tensor) -> "Learner":
        """With its own and the frozen model's logits for some more images."""
        confidence, classes = frozen.softmax(1).max(1)
        sure = confidence > constants.SURE
        kept = (1 - 1 / constants.TRIAL_IMAGES) ** len(logits)
        broken = int((sure & (classes != logits.argmax(1))).sum())
        return replace(self, sure=kept * self.sure + int(sure.sum()), broken=kept * self.broken + broken)

    def _taught(
        self, step: Step, images: Tensor, logits: Tensor, frozen: Tensor, settings: TeacherSettings
    ) -> "Learner":
        """After these filtered images, for which it and the frozen model gave these logits."""
        objective, prior = step.parts.objective, step.source.summary.prior
        assert objective is not None
        shares = torch.stack([logits, frozen]).softmax(2).mean(1)
        usual = self.usual.lerp(shares, len(images) / constants.USUAL_IMAGES)
        targets = (logits - overshoot(usual[0], usual[1], prior)) / settings.temperature
        rng = step.draws(f"teacher {self.updates} {self.pending}")
        if settings.mixing and (pool := step.source.pool) is not None:
            partners = pool[rng.integers(len(pool), len(images))]
            images = images.lerp(partners, each(rng.uniform(len(images), high=settings.mixing)).to(images.dtype))
        views = (*objective.views(images, step.mixer(self.updates), rng), targets)
        gradient = step.gradient(lambda model: objective.loss(model, *views), self.weights)
        total = self.gradient if gradient is None else self.gradient + len(images) * gradient
        learner = replace(self, usual=usual, gradient=total, pending=self.pending + len(images))
        return learner._updated(step, settings.decay) if learner.pending >= constants.UPDATE_IMAGES else learner

    def _updated(self, step: Step, decay: float) -> "Learner":
        adapted = AdaptedWeights(step.model, replace(step.parts.optimiser, betas=constants.BETAS), step.parts.objective)
        adapted.weights.copy_(self.weights)
        adapted.optimizer = {name: value.clone() for name, value in self.optimizer.items()}
        zero = self.gradient.new_zeros(())
        adapted.update(zero, self.gradient / self.pending, wanted=zero == 0)
        weights = adapted.weights.lerp(step.source_weights, decay)
        cleared: Any = {"gradient": torch.zeros_like(weights), "pending": 0}
        return replace(self, weights=weights, optimizer=adapted.optimizer, updates=self.updates + 1, **cleared)
