"""Estimates a shift's label distribution from its predictions, and tells when their skew is the shift's doing."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from mixttt_pl.methods.auto import constants
from mixttt_pl.methods.auto.correction import Weight


@dataclass(frozen=True)
class Labels:
    """A shift's label distribution, from rows of class probabilities. Uneven classes move statistics as shifts do.

    Args:
        shares: The estimate of the label distribution.
        mean: The plain mean of the rows.
        latest: The last few rows.
        own: The mean product of a row with itself.
        lagged: The mean product of a row with the one before it.
    """

    shares: np.ndarray
    mean: np.ndarray
    latest: np.ndarray
    own: float
    lagged: float

    def is_ordered(self, count: float) -> bool:
        """Whether neighbours are clearly more alike than any two images."""
        chance = self.mean @ self.mean
        return bool(self.lagged - chance > max(constants.ORDERED, 3 / math.sqrt(count)) * (self.own - chance) + 1e-3)

    def skew(self, prior: np.ndarray, count: float) -> float:
        """The squared distance from the source's distribution beyond chance: near 1 for one class of many."""
        return max(0.0, float(np.square(self.shares - prior).sum() - (self.own - self.mean @ self.mean) / count))


def updated(labels: Labels | None, rows: np.ndarray, prior: np.ndarray, weight: Weight) -> Labels:
    """With the next N x classes probabilities, which assume the source's `prior` and so understate any skew.

    In an ordered stream each row takes its neighbours' mean, squared. In any other it is reweighted by the estimate
    itself, which is the EM of Saerens and others (2002). Both serve this estimate alone, and change no image's answer.
    """
    mean = rows.mean(0)
    old = labels or Labels(mean, mean, rows[:0], 0.0, 0.0)
    run = np.concatenate([old.latest, rows])
    products = (run[1:] * run[:-1]).sum(1)[-len(rows) :]
    own, lagged = np.square(rows).sum(1).mean(), products.mean() if len(products) else 1.0
    plain = weight.blend(old.mean, mean), run[-constants.NEIGHBOURS :]
    means = float(weight.blend(old.own, own)), float(weight.blend(old.lagged, lagged))
    if Labels(old.shares, *plain, *means).is_ordered(weight.count):
        smoothed = uniform_filter1d(run, constants.NEIGHBOURS, 0)[-len(rows) :]
        return Labels(weight.blend(old.shares, _mean_row(smoothed**2)), *plain, *means)
    shares = old.shares
    for _ in range(math.ceil(constants.EM_STEPS * weight.rate)):
        # Each class counts as one more image, so that the first few cannot take all.
        ratio = (weight.count * shares + 1) / (weight.count * prior + 1)
        shares = weight.blend(old.shares, _mean_row(rows * ratio))
    return Labels(shares, *plain, *means)


def _mean_row(rows: np.ndarray) -> np.ndarray:
    return (rows / (rows.sum(1, keepdims=True) + 1e-30)).mean(0)


@dataclass(frozen=True)
class Confidence:
    """What aligning with the source's own label distribution does to the cautious pass's predictions.

    Where a shift skewed them, it moves the images back to their classes: the skew goes, and confidence rises. Where one
    class really dominates, it pushes that class across decision boundaries, and confidence falls. Where the classes
    are less uneven, confidence may rise, since the cautious pass leaves part of the shift; but much of the skew stays.

    Args:
        gain: The running mean of what each image's top probability gains. `square` is that of its square.
        mean: The running mean of the aligned pass's probabilities.
    """

    gain: float = 0.0
    square: float = 0.0
    mean: np.ndarray | None = None

    def with_rows(self, cautious: np.ndarray, aligned: np.ndarray, weight: Weight) -> "Confidence":
        """With both passes' next N x classes probabilities."""
        gains = aligned.max(1) - cautious.max(1)
        gain, square = weight.blend(self.gain, gains.mean()), weight.blend(self.square, np.square(gains).mean())
        return Confidence(float(gain), float(square), weight.blend(self.mean, aligned.mean(0)))

    def blames_shift(self, shares: np.ndarray, prior: np.ndarray, count: float) -> bool:
        """For the skew of the estimated `shares`, from means of so many images."""
        skew, error = shares - prior, math.sqrt(max(0.0, self.square - self.gain**2) / count)
        rises = count >= constants.FEWEST_FOR_A_LEAD and self.gain > constants.CONFIDENCE_LEAD * error
        return rises and bool((self.mean - prior) @ skew < constants.SKEW_LEFT * (skew @ skew))
