"""One class an image."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torchmetrics.functional.classification import binary_auroc, binary_calibration_error

from mixttt_pl.common.text import csv_text
from mixttt_pl.tasks.metrics import balanced_scores, ranking_score, recalls
from mixttt_pl.tasks.task import UNCOMPARED, Case, Scores, Tallies, Task

MOST_PROBABILITIES, TOP_CLASSES, CALIBRATION_BINS = 20, 5, 15
SCORES = ["source_error", "error", "calibration_error", "fixed", "broken"]
SCORES += ["source_balanced_error", "balanced_error", "majority_error", "source_auroc", "auroc"]


class Classification(Task):
    """Logits are N x classes."""

    name = "classification"
    one_label = True
    score_titles: ClassVar = {
        "error": "error",
        "calibration_error": "calib. error",
        "fixed": "fixed",
        "broken": "broken",
    }
    class_titles: ClassVar = {"recall": "recall"}
    listed: ClassVar = {"label": int, "source_prediction": int, "prediction": int, "confidence": float}

    def agreement_score(self, means: Tensor) -> Tensor:
        """Cohen's kappa on probabilities."""
        both, first, second = means.unbind(-2)
        chance = (first * second).sum(-1)
        return (both.sum(-1) - chance) / (1 - chance + 1e-6)

    def as_error(self, score: float) -> float:
        return score

    def for_metrics(self, logits: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
        return logits[truth >= 0], truth[truth >= 0]

    def tally(self, adapted: Tensor, unadapted: Tensor, compared: Tensor, cases: Iterable[Case]) -> dict[str, Tensor]:
        """`probabilities` are of all classes in their order, or of the top five, which `top` then names."""
        adapted, unadapted = adapted.cpu(), unadapted.cpu()
        shares = adapted.softmax(1)
        confidence, prediction = shares.max(1)
        tallies = {
            "source_prediction": unadapted.argmax(1).where(compared, UNCOMPARED),
            "prediction": prediction,
            "confidence": confidence.float(),
            "probabilities": shares.float(),
        }
        if shares.shape[1] > MOST_PROBABILITIES:
            values, top = shares.float().sort(dim=1, descending=True, stable=True)  # Ties fall as for the prediction.
            tallies |= {"probabilities": values[:, :TOP_CLASSES].clone(), "top": top[:, :TOP_CLASSES].clone()}
        if shares.shape[1] == 2:  # These still rank the images where probabilities round to 1.
            tallies |= {"log_odds": adapted.diff()[:, 0], "source_log_odds": unadapted.diff()[:, 0]}
        return tallies

    def score(self, tallies: Tallies) -> Scores:
        labels, counts = tallies["label"], self.counts(tallies)
        overall: dict[str, Any] = dict.fromkeys(SCORES)
        if not (by_class := recalls(tallies)):
            return Scores(overall)
        known = labels >= 0
        confidence, right = tallies["confidence"][known].astype(np.float64), 1 - counts.wrong[known]
        calibration = binary_calibration_error(torch.from_numpy(confidence), torch.from_numpy(right), CALIBRATION_BINS)
        overall |= balanced_scores(by_class) | {
            "source_error": 100 * int(counts.source_wrong.sum()) / len(right),
            "error": 100 * int(counts.wrong.sum()) / len(right),
            "calibration_error": 100 * calibration.item(),
            "fixed": sum(recall.fixed for recall in by_class),
            "broken": sum(recall.broken for recall in by_class),
        }
        for model in ("source_", "") if "log_odds" in tallies else ():
            overall[f"{model}auroc"] = ranking_score(binary_auroc, labels, tallies[f"{model}log_odds"])
        of_classes = {r.label: {"count": r.count, "source_recall": r.unadapted, "recall": r.adapted} for r in by_class}
        return Scores(overall, of_classes)

    def columns(self, tallies: Tallies, classes: list[str], cases: Iterable[Case]) -> dict[str, list[Any]]:
        names = np.array([*map(csv_text, classes), ""], object)  # The last is the one that -1 indexes.
        columns = {
            name: [number if number >= 0 else "" for number in tallies[name].tolist()]
            for name in ("label", "source_prediction", "prediction")
        }
        columns["confidence"] = [f"{value:.6f}" for value in tallies["confidence"].tolist()]
        columns |= {f"{name}_name": names[tallies[name]].tolist() for name in ("label", "prediction")}
        for place, values in enumerate(tallies["probabilities"].T.tolist() if "probabilities" in tallies else ()):
            heading = f"top{place + 1}_probability" if "top" in tallies else f"probability_{classes[place]}"
            if "top" in tallies:
                columns[f"top{place + 1}_name"] = names[tallies["top"][:, place]].tolist()
            columns[heading] = [f"{value:.6g}" for value in values]
        return columns
