"""Candidates compete on how well each one's prediction for an image agrees with its prediction for a second view.

With a and b the two rows of probabilities, the score is Cohen's kappa, which a collapse to one class cannot raise:

    chance = mean(a) . mean(b)        score = (mean(a . b) - chance) / (1 - chance)
"""

from dataclasses import dataclass

import numpy as np

from mixttt_pl.adaptation.auto import constants


@dataclass(frozen=True)
class Trial:
    """Sums over `count` images, for each candidate. The first candidate is no correction.

    Args:
        shares: Candidates x 2 x classes; of the probabilities for both views.
        agreement: Of their products.
        matches: Of the images whose two views got the same class.
        influence: Of each image's first-order effect on the score.
        products: Candidates x candidates; of the products of those effects, which give paired standard errors.
    """

    count: float
    shares: np.ndarray
    agreement: np.ndarray
    matches: np.ndarray
    influence: np.ndarray
    products: np.ndarray

    @property
    def chance(self) -> np.ndarray:
        return (self.shares[:, 0] * self.shares[:, 1]).sum(1) / self.count**2

    @property
    def scores(self) -> np.ndarray:
        return (self.agreement / self.count - self.chance) / (1 - self.chance + 1e-6)

    def leads(self) -> tuple[np.ndarray, np.ndarray]:
        """Each candidate's score less that of no correction, and the standard error of that difference."""
        covariance = (self.products - np.outer(self.influence, self.influence) / self.count) / max(self.count - 1, 1)
        variances = covariance.diagonal() + covariance[0, 0] - 2 * covariance[0]
        return self.scores - self.scores[0], np.sqrt(variances.clip(0) / self.count)

    def winner(self) -> int:
        """The best of the candidates with a clear lead, or else the first."""
        if self.count < constants.FEWEST_FOR_A_LEAD:
            return 0
        leads, errors = self.leads()
        margins = (
            constants.SMALLEST_LEAD + constants.LEAD * max(1, constants.TRIAL_IMAGES / self.count) ** 0.25 * errors
        )
        return int(np.argmax(np.where(leads > margins, leads, 0)))

    def matches_below(self, share: float | None) -> bool:
        """Whether the unadapted model's two views get the same class clearly less often than this."""
        if share is None or self.count < constants.FEWEST_FOR_A_RATE:
            return False
        rate = self.matches[0] / self.count
        return bool(rate + (rate * (1 - rate) / self.count) ** 0.5 < share)

    def faded(self, count: float) -> "Trial":
        """The same means, with the weight of at most `count` images."""
        return Trial(*(min(1.0, count / self.count) * sums for sums in vars(self).values()))


def extended(trial: Trial | None, probabilities: np.ndarray) -> Trial:
    """With the next images' candidates x 2 x N x classes probabilities."""
    (candidates, _, count, _), (first, second) = probabilities.shape, probabilities.swapaxes(0, 1)
    zeros = np.zeros(candidates)
    old = trial or Trial(0.0, np.zeros_like(probabilities[:, :, 0]), zeros, zeros, zeros, np.diag(zeros))
    agreement, matches = (first * second).sum(2), (first.argmax(2) == second.argmax(2)).sum(1)
    sums = old.count + count, old.shares + probabilities.sum(2), old.agreement + agreement.sum(1), old.matches + matches
    new = Trial(*sums, old.influence, old.products)
    scores, chance = new.scores[:, None], new.chance[:, None]
    own_chance = np.einsum("cvnk,cvk->cn", probabilities, new.shares[:, ::-1]) / new.count - chance
    influence = (agreement - (1 - scores) * own_chance - scores) / (1 - chance + 1e-6)
    return Trial(*sums, old.influence + influence.sum(1), old.products + influence @ influence.T)
