"""The effect on a whole run's error, from the labels of a few pictures whose prediction changed."""

from dataclasses import dataclass

import numpy as np

from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.evaluation.review import REVIEWED, review_order
from mixttt_pl.tasks.task import UNCOMPARED

DRAWS = 10_000


@dataclass(frozen=True)
class Effect:
    """In points of error, so below zero is better."""

    images: int
    compared: int
    changed: int
    """Of the compared images."""
    fixed: int
    broken: int
    both_wrong: int
    skipped: int
    """Left without a label, though a picture drawn after them has one."""

    @property
    def labelled(self) -> int:
        return self.fixed + self.broken + self.both_wrong

    @property
    def mean(self) -> float:
        return 100 * self.changed / self.compared * (self.broken - self.fixed) / max(self.labelled, 1)

    def interval(self) -> tuple[float, float]:
        """At 95%. People skip the hard pictures, which are no random sample, so those count as either outcome."""
        low = -self._upper_limit(self.broken, self.fixed + self.skipped)
        return low + 0.0, self._upper_limit(self.fixed, self.broken + self.skipped)

    def _upper_limit(self, good: int, bad: int) -> float:
        """The 97.5% limit of bad minus good outcomes in the whole run, in percent of its images.

        The unseen images are drawn from Pólya's urn, which starts with what was seen and one more bad outcome. For two
        outcomes that is the exact hypergeometric limit, and in an endless run Clopper and Pearson's. It holds also
        where few predictions changed or all went one way, which a normal or bootstrap interval does not.
        """
        rng = np.random.default_rng(0)
        rate = rng.dirichlet([self.changed + 1, self.compared - self.changed], DRAWS)[:, 0].clip(0, 1)
        unseen = self.changed - self.labelled - self.skipped + rng.binomial(self.images - self.compared, rate)
        shares = rng.dirichlet([bad + 1, good, self.both_wrong], DRAWS).clip(0, 1)
        more_bad, more_good, _ = rng.multinomial(unseen, shares).T
        return 100 * float(np.quantile(bad - good + more_bad - more_good, 0.975, method="higher")) / self.images


def reviewed_rows(source_prediction: np.ndarray, prediction: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """The rows that count: in the order of the draw, up to the last that has a label.

    Any start of the draw is a random sample, so a person may stop early. Labels that go on beyond the review without a
    gap count too, so a table of all pictures gives the exact effect.
    """
    order = review_order(source_prediction, prediction, seed)
    known = labels[order] != UNLABELLED
    stop = len(np.trim_zeros(known[:REVIEWED], "b"))
    return order[: stop + known[stop:].cumprod().sum()]


def effect(source_prediction: np.ndarray, prediction: np.ndarray, labels: np.ndarray, seed: int) -> Effect:
    """From a run's columns, with -1 for the images that were not compared, or that have no label."""
    rows = reviewed_rows(source_prediction, prediction, labels, seed)
    compared = source_prediction != UNCOMPARED
    changed = int((compared & (source_prediction != prediction)).sum())
    fixed, broken = (int((answers[rows] == labels[rows]).sum()) for answers in (prediction, source_prediction))
    skipped = int((labels[rows] == UNLABELLED).sum())
    return Effect(
        len(labels), int(compared.sum()), changed, fixed, broken, len(rows) - fixed - broken - skipped, skipped
    )
