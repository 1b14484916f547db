"""Scores, through torchmetrics. Errors are in percent."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics.functional.classification import binary_calibration_error, binary_confusion_matrix

from mixttt_pl.data.images import UNLABELLED

SCORES = ("source_error", "error", "calibration_error", "fixed", "broken")
CALIBRATION_BINS = 15


def scores(labels: Tensor, source_prediction: Tensor, prediction: Tensor, confidence: Tensor) -> dict[str, Any]:
    """Of the labelled images; None for each if there are none."""
    known = labels != UNLABELLED
    if not known.any():
        return dict.fromkeys(SCORES)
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


def overall(shifts: list[dict[str, Any]]) -> dict[str, Any]:
    """Errors averaged over the shifts, and counts summed."""
    scored = [shift for shift in shifts if shift["error"] is not None]
    summary = dict.fromkeys(SCORES)
    for name in SCORES if scored else ():
        summary[name] = sum(shift[name] for shift in scored) / (1 if name in ("fixed", "broken") else len(scored))
    totals = ("count", "seconds", "unreadable_count", "resets", "fallbacks", "skipped_updates")
    summary |= {name: sum(shift[name] for shift in shifts) for name in totals}
    for name in ("fixed", "broken") if scored else ():
        summary[name] = int(summary[name] or 0)
    return summary | {"images_per_second": rate(summary["count"], summary["seconds"])}


def rate(images: Any, seconds: Any) -> float | None:
    return images / seconds if seconds else None
