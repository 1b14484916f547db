"""Scores, through torchmetrics. All are in percent."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from torchmetrics.functional.classification import binary_auroc, binary_calibration_error, binary_confusion_matrix

from mixttt_pl.data.images import UNLABELLED

ERRORS = ("source_error", "error", "calibration_error", "fixed", "broken")
BALANCED = ("source_balanced_error", "balanced_error", "majority_error")
SCORES = (*ERRORS, *BALANCED, "source_auroc", "auroc")
CALIBRATION_BINS = 15


@dataclass(frozen=True)
class Recall:
    """Of the `count` images of one class: how many each model found, and how many only one of them did."""

    label: int
    count: int
    found_by_both: int
    fixed: int
    broken: int

    @property
    def unadapted(self) -> float:
        return 100 * (self.found_by_both + self.broken) / self.count

    @property
    def adapted(self) -> float:
        return 100 * (self.found_by_both + self.fixed) / self.count


def scores(labels: Tensor, source_prediction: Tensor, prediction: Tensor, confidence: Tensor) -> dict[str, Any]:
    """Of the labelled images; None for each if there are none."""
    known = labels != UNLABELLED
    if not known.any():
        return dict.fromkeys(ERRORS)
    was_right, is_right = ((values == labels)[known].long() for values in (source_prediction, prediction))
    (still_wrong, fixed), (broken, _) = binary_confusion_matrix(is_right, was_right).tolist()
    count = len(is_right)
    calibration = binary_calibration_error(confidence[known].to(torch.float64), is_right, CALIBRATION_BINS)
    return {
        "source_error": 100 * (still_wrong + fixed) / count,
        "error": 100 * (still_wrong + broken) / count,
        "calibration_error": 100 * calibration.item(),
        "fixed": fixed,
        "broken": broken,
    }


def recalls(labels: Tensor, source_prediction: Tensor, prediction: Tensor) -> list[Recall]:
    """For each class that has labelled images."""
    order = labels.argsort()
    classes, counts = labels[order].unique_consecutive(return_counts=True)
    right = torch.stack([prediction == labels, source_prediction == labels]).long()[:, order]
    found = []
    for label, (is_right, was_right) in zip(classes.tolist(), right.split(counts.tolist(), dim=1), strict=True):
        if label != UNLABELLED:
            (_, fixed), (broken, both) = binary_confusion_matrix(is_right, was_right, validate_args=False).tolist()
            found.append(Recall(label, len(is_right), both, fixed, broken))
    return found


def balanced_scores(by_class: list[Recall]) -> dict[str, Any]:
    """The errors with equal weight for each class that occurs, and the error of always answering the commonest."""
    if not by_class:
        return dict.fromkeys(BALANCED)
    counts = [recall.count for recall in by_class]
    return {
        "source_balanced_error": 100 - fmean(recall.unadapted for recall in by_class),
        "balanced_error": 100 - fmean(recall.adapted for recall in by_class),
        "majority_error": 100 - 100 * max(counts) / sum(counts),
    }


def auroc(labels: Tensor, log_odds: Tensor | None) -> float | None:
    """From the log odds of class 1 of two. None unless both classes have labelled images."""
    known = labels != UNLABELLED
    if log_odds is None or len(labels[known].unique()) != 2:
        return None
    # torchmetrics would pass logits through a sigmoid, which ties all confident images. Ranks keep them apart.
    _, ranks = log_odds[known].unique(return_inverse=True)
    return 100 * binary_auroc(ranks.double() / len(ranks), labels[known]).item()


def overall(shifts: list[dict[str, Any]]) -> dict[str, Any]:
    """Errors averaged over the shifts, and counts summed."""
    summary: dict[str, Any] = dict.fromkeys(SCORES)
    for name in SCORES:
        if values := [shift[name] for shift in shifts if shift[name] is not None]:
            summary[name] = sum(values) if name in ("fixed", "broken") else sum(values) / len(values)
    totals = ("count", "compared", "changed", "seconds", "unreadable_count", "resets", "fallbacks", "skipped_updates")
    summary |= {name: sum(shift[name] for shift in shifts) for name in totals}
    return summary | {"images_per_second": rate(summary["count"], summary["seconds"])}


def rate(images: Any, seconds: Any) -> float | None:
    return images / seconds if seconds else None
