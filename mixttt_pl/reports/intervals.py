"""A paired difference in error, with an interval that covers the choice of pictures and of seeds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from mixttt_pl.tasks.task import Task

RESAMPLES = 4000
FEWEST_IMAGES = 10


@dataclass(frozen=True)
class Difference:
    """In points of error, so below zero is better. With under ten images there is no interval."""

    pairs: int
    images: int
    mean: float
    low: float | None
    high: float | None
    fixed: int
    broken: int
    seeds: int

    def in_score(self, task: Task) -> tuple[float, float | None, float | None]:
        """The mean and the interval in points of the task's main score."""
        if task.as_error(1) > task.as_error(0):
            return self.mean, self.low, self.high
        return 0 - self.mean, *(None if bound is None else 0 - bound for bound in (self.high, self.low))  # type: ignore[return-value]

    @property
    def verdict(self) -> str:
        return verdict(self.low, self.high, changed=bool(self.fixed or self.broken or self.mean))


def verdict(low: float | None, high: float | None, changed: bool) -> str:
    if low is None or high is None or low <= 0 <= high:
        return "too small to tell" if changed else "no change"
    return "helped" if high < 0 else "hurt"


def interval(
    values: np.ndarray, image: np.ndarray, weights: np.ndarray | None = None, by_seed: Sequence[float] = ()
) -> tuple[float, float] | tuple[None, None]:
    """The 95% interval of a weighted mean.

    Args:
        image: Names each value's picture, whose values under all shifts and seeds are resampled together.
        by_seed: The mean under each seed. Student's interval of these widens each side, in quadrature.
    """
    weights = np.ones(len(values)) if weights is None else weights
    _, cluster = np.unique(image, return_inverse=True)
    sums, counts = np.bincount(cluster, values * weights), np.bincount(cluster, weights)
    if len(counts) < FEWEST_IMAGES:
        return None, None
    low, high = stats.bootstrap(
        (sums, counts),
        lambda sums, counts, axis: sums.sum(axis) / counts.sum(axis),
        paired=True,
        n_resamples=RESAMPLES,
        batch=200,
        method="percentile",
        rng=0,
    ).confidence_interval
    return widened(sums.sum() / counts.sum(), low, high, by_seed)


def widened(mean: float, low: float, high: float, by_seed: Sequence[float]) -> tuple[float, float]:
    if len(by_seed) > 1:
        margin = stats.t.ppf(0.975, len(by_seed) - 1) * stats.sem(by_seed)
        low, high = mean - np.hypot(mean - low, margin), mean + np.hypot(high - mean, margin)
    return float(low), float(high)


def difference(
    wrong: np.ndarray,
    base_wrong: np.ndarray,
    image: np.ndarray,
    weights: np.ndarray | None = None,
    by_seed: Sequence[float] = (),
) -> Difference:
    change = 100 * (wrong.astype(int) - base_wrong)
    fixed, broken = int((change < 0).sum()), int((change > 0).sum())
    low, high = interval(change, image, weights, by_seed)
    mean = float(np.average(change, weights=weights))
    return Difference(len(change), len(set(image)), mean, low, high, fixed, broken, max(len(by_seed), 1))
