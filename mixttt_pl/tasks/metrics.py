"""Counts and scores through torchmetrics, on the CPU. Scores are in percent."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics.functional.classification import multiclass_confusion_matrix

from mixttt_pl.tasks.task import Tallies


@dataclass(frozen=True)
class Recall:
    """Of the `count` images of one class: the percentage that each model found, and how many only one of them did."""

    label: int
    count: int
    unadapted: float
    adapted: float
    fixed: int
    broken: int


def confusion_matrix(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Counts, as true class x predicted class."""
    # In PyTorch's deterministic mode, torchmetrics holds places x classes x classes values.
    at_once = max(1, 2**24 // classes**2) if torch.are_deterministic_algorithms_enabled() else 2**20
    parts = torch.from_numpy(np.stack([predicted, labels])).long().split(at_once, dim=1)
    counts = [multiclass_confusion_matrix(own, true, max(classes, 2), validate_args=False) for own, true in parts]
    return torch.stack(counts).sum(0)[:classes, :classes].numpy()


def recalls(tallies: Tallies) -> list[Recall]:
    """For each class that has labelled images."""
    labels = tallies["label"]
    order = labels.argsort()
    classes, starts = np.unique(labels[order], return_index=True)
    right = np.stack([tallies["source_prediction"] == labels, tallies["prediction"] == labels])[:, order]
    found = []
    for label, (was_right, is_right) in zip(classes.tolist(), np.split(right, starts, 1)[1:], strict=True):
        if label >= 0:
            (_, fixed), (broken, both) = confusion_matrix(was_right, is_right, 2).tolist()
            unadapted, adapted = (100 * (both + alone) / len(is_right) for alone in (broken, fixed))
            found.append(Recall(label, len(is_right), unadapted, adapted, fixed, broken))
    return found


def balanced_scores(by_class: list[Recall]) -> dict[str, Any]:
    """The errors with equal weight for each class that occurs, and the error of always answering the commonest."""
    counts = [recall.count for recall in by_class]
    return {
        "source_balanced_error": 100 - fmean(recall.unadapted for recall in by_class),
        "balanced_error": 100 - fmean(recall.adapted for recall in by_class),
        "majority_error": 100 - 100 * max(counts) / sum(counts),
    }


def ranking_score(metric: Callable[[Tensor, Tensor], Tensor], labels: np.ndarray, logits: np.ndarray) -> float | None:
    """A binary `metric` such as AUROC, over the labels that are not -1. None unless both 0 and 1 occur."""
    known = labels >= 0
    if len(np.unique(labels[known])) != 2:
        return None
    # torchmetrics would pass logits through a sigmoid, which ties all confident images. Ranks keep them apart.
    _, ranks = np.unique(logits[known], return_inverse=True)
    return 100 * metric(torch.from_numpy(ranks / len(ranks)), torch.from_numpy(labels[known]).long()).item()


def mean_scores(by_class: dict[int, dict[str, Any]], means: dict[str, str]) -> dict[str, float | None]:
    """For both models, the mean over the classes that have a score. `means` gives the name of each score's mean."""
    return {
        model + mean: known_mean(own[model + name] for own in by_class.values())
        for name, mean in means.items()
        for model in ("source_", "")
    }


def known_mean(scores: Iterable[float | None]) -> float | None:
    known = [score for score in scores if score is not None]
    return fmean(known) if known else None


def percent(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """NaN where the whole is 0."""
    return 100 * part / np.where(whole > 0, whole, np.nan)
