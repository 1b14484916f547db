"""Candidates compete on how well each one's prediction for an image agrees with its prediction for a second view.

The task says how agreement is scored: for classes it is Cohen's kappa, and for masks the mean IoU.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from mixttt_pl.methods.auto import constants
from mixttt_pl.tasks.task import Task


@dataclass(frozen=True)
class Trial:
    """Sums over `count` images, for each candidate. The first candidate is no correction.

    Args:
        agreement: Candidates x 3 x classes; of the task's `agreement`.
        matches: Of the share of each image's places that got the same class in both views.
        influence: Of each image's first-order effect on the score.
        products: Candidates x candidates; of the products of those effects, which give paired standard errors.
        scores: The task's, for the mean agreement.
        enough: The images from which the margin no longer narrows.
        credit: The share of its score that no correction is credited with.
    """

    count: float
    agreement: np.ndarray
    matches: np.ndarray
    influence: np.ndarray
    products: np.ndarray
    scores: np.ndarray
    enough: int
    credit: float = 1.0

    def against(self, rate: float, prior: np.ndarray) -> "Trial":
        """Credits an unadapted classifier with the share that it has kept of the source's `rate` of matches.

        A shifted classifier makes the same mistakes in both views. With corrected statistics they differ, so at the
        same accuracy it agrees less. But statistics can ruin a stream of uneven classes that the model gets right.
        Its predictions then stray from the source's `prior`, and it keeps its whole score.
        """
        kept = min(1.0, float(self.matches[0]) / self.count / rate)
        return self if self.skewed(prior) else replace(self, credit=kept)

    def skewed(self, prior: np.ndarray) -> bool:
        """Whether an unadapted classifier's predictions stray from this label distribution."""
        return bool(np.square(self.agreement[0, 1] / self.count - prior).sum() > constants.SKEW_OF_A_SHIFT)

    def leads(self) -> tuple[np.ndarray, np.ndarray]:
        """Each candidate's score less the credited one of no correction, and the standard error of that difference."""
        covariance = (self.products - np.outer(self.influence, self.influence) / self.count) / max(self.count - 1, 1)
        contrasts = np.eye(len(self.scores))
        contrasts[:, 0] = -self.credit
        contrasts[0] = 0
        variances = (contrasts @ covariance * contrasts).sum(1)
        return contrasts @ self.scores, np.sqrt(variances.clip(0) / self.count)

    def winner(self) -> int:
        """The best of the candidates with a clear lead, or else the first."""
        if self.count < constants.FEWEST_FOR_A_LEAD:
            return 0
        leads, errors = self.leads()
        margins = constants.SMALLEST_LEAD + constants.LEAD * max(1, self.enough / self.count) ** 0.25 * errors
        return int(np.argmax(np.where(leads > margins, leads, 0)))

    def matches_below(self, share: float | None, candidate: int = 0) -> bool:
        """Whether a candidate's two views get the same class clearly less often than this."""
        if share is None or self.count < constants.FEWEST_FOR_A_RATE:
            return False
        rate = self.matches[candidate] / self.count
        return bool(rate + (rate * (1 - rate) / self.count) ** 0.5 < share)

    def faded(self, count: float) -> "Trial":
        """The same means, with the weight of at most `count` images."""
        sums = "count", "agreement", "matches", "influence", "products"
        return replace(self, **{name: min(1.0, count / self.count) * getattr(self, name) for name in sums})


def compared(task: Task, first: Tensor, second: Tensor) -> Tensor:
    """From the logits of two views, a row an image: its share of matching places, and then its flat `agreement`."""
    matches = (task.predictions(first) == task.predictions(second)).reshape(len(first), -1)
    return torch.cat([matches.to(first.dtype).mean(1, keepdim=True), task.agreement(first, second).flatten(1)], 1)


def extended(trial: Trial | None, task: Task, rows: np.ndarray) -> Trial:
    """With the next images' `compared` rows for each candidate. A row that is not finite agrees with nothing."""
    rows, zeros = np.nan_to_num(rows), np.zeros(len(rows))
    agreement = rows[:, :, 1:].reshape(*rows.shape[:2], 3, -1)
    enough = constants.MASKS_FOR_A_TRIAL if task.spatial else constants.TRIAL_IMAGES
    old = trial or Trial(0.0, np.zeros_like(agreement[:, 0]), zeros, zeros, np.diag(zeros), zeros, enough)
    count, sums = old.count + rows.shape[1], old.agreement + agreement.sum(1)
    with torch.enable_grad():
        means = torch.from_numpy(sums / count).requires_grad_()
        scores = task.agreement_score(means)
        (slopes,) = torch.autograd.grad(scores.sum(), means)
    influence = np.einsum("cnvk,cvk->cn", agreement - sums[:, None] / count, slopes.numpy())
    effects = old.influence + influence.sum(1), old.products + influence @ influence.T
    return Trial(count, sums, old.matches + rows[:, :, 0].sum(1), *effects, scores.detach().numpy(), enough)
