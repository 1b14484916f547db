"""What predictions say about a model, with labels and without."""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from mixttt_pl.data.classes import timm_key

SIGNIFICANT = 0.001


def at_least(successes: int, trials: int, chance: float) -> float:
    """The binomial probability of so many successes or more."""
    return sum(math.comb(trials, n) * chance**n * (1 - chance) ** (trials - n) for n in range(successes, trials + 1))


def gains(before: np.ndarray, after: np.ndarray, level: float = SIGNIFICANT, free: int = 0) -> bool:
    """A sign test on whether each image is right. The first `free` images that were fixed are no evidence."""
    fixed, broken = max(0, int((after & ~before).sum()) - free), int((before & ~after).sum())
    return at_least(fixed, fixed + broken, 0.5) < level


def above_chance(predicted: np.ndarray, labels: np.ndarray, level: float) -> bool:
    """Against guessing with the same label distribution as the predictions have."""
    chance = float((predicted[:, None] == labels).mean())
    return at_least(int((predicted == labels).sum()), len(labels), chance) < level


def better_order(predicted: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> np.ndarray | None:
    """The class of each output, if the predictions show that these are not the `names` in their order.

    The orders that other libraries sort in are tried first. They need less evidence than one fitted to the sample.
    """
    right = predicted == labels
    usual = [np.array(sorted(range(len(names)), key=lambda n: key(names[n]))) for key in (timm_key, str.lower, str)]
    best = max(usual, key=lambda order: (order[predicted] == labels).sum())
    fitted = _fitted_order(predicted, labels, len(names)) if not right.all() else best
    for_usual, for_fitted = (order[predicted] == labels for order in (best, fitted))
    moved = len({*labels[for_fitted & ~right].tolist()})
    needs_fitting = gains(for_usual, for_fitted, 0.05, free=len({*labels[for_fitted & ~for_usual]}))
    if gains(right, for_usual, 0.02) and not needs_fitting:
        return best if above_chance(best[predicted], labels, SIGNIFICANT) else None
    return fitted if gains(right, for_fitted, free=moved) else None


def information(logits: Tensor) -> float:
    """The mutual information of image and predicted class, as a share of the most that there could be."""
    shares = logits.softmax(1)
    entropies = [-rows.xlogy(rows).sum(1).mean().item() for rows in (shares.mean(0, keepdim=True), shares)]
    return (entropies[0] - entropies[1]) / math.log(max(2, min(logits.shape)))


def spread(logits: Tensor) -> float:
    """The entropy of the predicted label distribution, as a share of the most that there could be."""
    shares = logits.argmax(1).bincount() / len(logits)
    return -shares.xlogy(shares).sum().item() / math.log(max(2, min(logits.shape)))


def _fitted_order(predicted: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    from scipy.optimize import linear_sum_assignment  # Slow to import.

    seen, places = np.unique([predicted, labels], return_inverse=True)
    confusion = np.eye(len(seen)) / (2 * len(seen))  # A tie keeps the present order.
    np.add.at(confusion, tuple(places.reshape(2, -1)), 1)
    order = np.arange(count)
    order[seen] = seen[linear_sum_assignment(confusion, maximize=True)[1]]
    return order
