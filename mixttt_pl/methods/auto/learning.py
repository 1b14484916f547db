"""Self-training, for models without BatchNorm or GroupNorm. With those, aligning leaves little to gain.

Training on views raises the agreement between views whether or not it helps, so it cannot stand in the trial. The
frozen model decides instead: learning starts where that has lost much of its agreement, and ends for good if it
overturns what that is sure of, or tells the images apart less well than that does.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.special import entr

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
        """Has the gradient of the cross-entropy, less what all recent images pull alike, which it adds to `drift`.

        That common part only feeds the commonest prediction. Under a heavy shift this is mostly a mistake.
        """
        images, target, drift = views
        logits = model(images)
        pull = logits.detach().softmax(1) - target.softmax(1)
        drift.lerp_(pull.mean(0), len(images) / constants.DRIFT_IMAGES)
        return ((pull - drift) * logits).sum(1).mean()


def learning_pays(model: PrivateModel) -> bool:
    """It has been shown to pay for classifiers alone."""
    return bool(model.adapted) and model.task.one_label and not (model.norms or model.scripted)


def can_learn(step: Step) -> bool:
    if not (step.parts.learns and learning_pays(step.model)):
        return False
    rows = min(len(step.images), constants.UPDATE_IMAGES)
    fits = step_bytes(step.model, step.images, rows) <= step.parts.hardware.memory_limit * 2**30
    return fits and step.model.reaches_weights(step.images)


@dataclass(frozen=True)
class Learner:
    """One shift's weights.

    Args:
        usual: 2 x classes; the sums of its predictions and of the frozen model's, with old images fading.
        gradient: The sum over the `pending` images since the last update, which therefore need not be kept.
        drift: For each class, the running mean of the views' probabilities less their targets.
        doubt: Like `usual`, the two sums of the predictions' entropies.
        informative: Its predictions' mutual information with the images, as a share of the frozen model's.
        sure: The images on which the frozen model was sure, fading likewise.
        broken: Those of them that these weights classify otherwise.
    """

    weights: Tensor
    usual: Tensor
    gradient: Tensor
    optimizer: dict[str, Tensor] = field(default_factory=dict)
    pending: int = 0
    updates: int = 0
    drift: Tensor | float = 0.0
    doubt: Tensor | float = 0.0
    informative: float = 1.0
    sure: float = 0.0
    broken: float = 0.0

    @classmethod
    def start(cls, step: Step) -> "Learner":
        nothing = torch.zeros_like(step.source.summary.prior).repeat(2, 1)
        return cls(step.source_weights, nothing, torch.zeros_like(step.source_weights))

    @property
    def vetoed(self) -> bool:
        return self.broken > constants.MOST_BROKEN * self.sure + 3 or self.informative < constants.LEAST_INFORMATIVE

    def advanced(
        self, step: Step, passes: Passes, images: Tensor, novel: np.ndarray, settings: TeacherSettings
    ) -> tuple["Learner", Tensor]:
        """Predicts filtered images a few at a time, and learns from the novel ones."""
        learner, answers = self, []
        for start in range(0, len(images), constants.UPDATE_IMAGES):
            rows = slice(start, start + constants.UPDATE_IMAGES)
            answers.append(passes.run(images[rows], Correction(weights=learner.weights)).logits)
            if (new := novel[rows]).any():
                learner = learner._taught(step, images[rows][new], answers[-1][new], settings)
        return learner, torch.cat(answers)

    def checked(self, logits: Tensor, frozen: Tensor) -> "Learner":
        """With its own and the frozen model's logits for some more images."""
        both, kept = torch.stack([logits, frozen]).softmax(2), (1 - 1 / constants.TRIAL_IMAGES) ** len(logits)
        confidence, classes = both[1].max(1)
        confident = confidence > constants.SURE
        sure = kept * self.sure + int(confident.sum())
        broken = kept * self.broken + int((confident & (classes != logits.argmax(1))).sum())
        usual, doubt = kept * self.usual + both.sum(1), kept * self.doubt + entr(both).sum((1, 2))
        count = float(usual[1].sum())
        own, frozens = (entr(usual / count).sum(1) - doubt / count).tolist()
        informative = own / frozens if count >= constants.FEWEST_FOR_A_LEAD and frozens > 0 else 1.0
        return replace(self, usual=usual, doubt=doubt, informative=informative, sure=sure, broken=broken)

    def _taught(self, step: Step, images: Tensor, logits: Tensor, settings: TeacherSettings) -> "Learner":
        """After these filtered images, for which it gave these logits."""
        objective, targets = step.parts.objective, logits / settings.temperature
        assert objective is not None
        rng = step.draws(f"teacher {self.updates} {self.pending}")
        if settings.mixing and (pool := step.source.pool) is not None:
            partners = pool[rng.integers(len(pool), len(images))]
            images = images.lerp(partners, each(rng.uniform(len(images), high=settings.mixing)).to(images.dtype))
        drift = torch.zeros_like(logits[0]) + self.drift
        views = (*objective.views(images, step.mixer(self.updates), rng), targets, drift)
        gradient = step.gradient(lambda model: objective.loss(model, *views), self.weights)
        total = self.gradient if gradient is None else self.gradient + len(images) * gradient
        learner = replace(self, drift=drift, gradient=total, pending=self.pending + len(images))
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
