"""Any number of labels an image, each with a sigmoid of its own."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torchmetrics.functional.classification import binary_auroc, binary_average_precision

from mixttt_pl.common.text import csv_text
from mixttt_pl.tasks.metrics import mean_scores, percent, ranking_score
from mixttt_pl.tasks.task import UNCOMPARED, Case, Scores, Tallies, Task

METRICS: dict[str, Any] = {"average_precision": binary_average_precision, "auroc": binary_auroc}


class Multilabel(Task):
    """A model's N x labels logits are N x 2 x labels inside the Loop: each label is absent or present."""

    name = "multilabel"
    score_titles: ClassVar = {"map": "mAP", "auroc": "mean AUROC"}
    class_titles: ClassVar = {"average_precision": "average precision", "auroc": "AUROC"}
    unscored = "they have no positives or no negatives"
    kept = ("label", "prediction", "source_prediction", "logit", "source_logit")

    def read(self, output: Tensor) -> Tensor:
        return super().read(output[:, None])

    def for_caller(self, logits: Tensor, outputs: int) -> Tensor:
        return logits[:, 1] - logits[:, 0]

    def shares(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)[:, 1]

    def overlap(self, first: Tensor, second: Tensor, classes: int) -> Tensor:
        return torch.stack([first * second, first, second], 1).long()

    def agreement_score(self, means: Tensor) -> Tensor:
        """Cohen's kappa on probabilities, with the disagreements of all labels pooled."""
        both, first, second = means.unbind(-2)
        return 1 - (first + second - 2 * both).sum(-1) / ((first + second - 2 * first * second).sum(-1) + 1e-6)

    def tally(self, adapted: Tensor, unadapted: Tensor, compared: Tensor, cases: Iterable[Case]) -> dict[str, Tensor]:
        """Each is N x labels."""
        logit, source = (self.for_caller(logits, 0).cpu().float() for logits in (adapted, unadapted))
        labels = np.stack([case.truth() if case.truth else np.full(logit.shape[1], -1) for case in cases])
        return {
            "label": torch.from_numpy(labels).to(torch.int8),
            "prediction": (logit > 0).to(torch.int8),
            "source_prediction": (source > 0).to(torch.int8).where(compared[:, None], UNCOMPARED),
            "logit": logit,
            "source_logit": source.where(compared[:, None], torch.nan),
        }

    def score(self, tallies: Tallies) -> Scores:
        """A class without positives or without negatives has no scores."""
        labels, counts, by_class = tallies["label"], self.counts(tallies), {}
        for label, truth in enumerate(labels.T) if counts.labelled.any() else ():
            by_class[label] = {"count": int((truth == 1).sum())} | {
                model + name: ranking_score(metric, truth, tallies[f"{model}logit"][:, label])
                for name, metric in METRICS.items()
                for model in ("source_", "")
            }
        changed = float(percent(counts.changed.sum(), counts.compared.sum())) if counts.compared.any() else None
        means = mean_scores(by_class, {"average_precision": "map", "auroc": "auroc"})
        return Scores(means | {"changed_percent": changed}, by_class)

    def columns(self, tallies: Tallies, classes: list[str], cases: Iterable[Case]) -> dict[str, list[Any]]:
        names, probabilities = np.array(classes, object), torch.tensor(tallies["logit"]).sigmoid().T.tolist()
        columns = {
            f"{name}_names": [csv_text(";".join(names[row == 1])) for row in tallies[name]]
            for name in ("label", "prediction")
        }
        for name, values in zip(classes, probabilities, strict=True):
            columns[f"probability_{name}"] = [f"{value:.6g}" for value in values]
        return columns

    def class_scores(self, tallies: Tallies, model: str, weights: np.ndarray) -> np.ndarray:
        pairs = zip(tallies["label"].T, tallies[f"{model}logit"].T, strict=True)
        return np.stack([_average_precision(labels, logits, weights) for labels, logits in pairs], 1)

    def truth_of(self, targets: Tensor) -> Tensor:
        return super().truth_of(targets).reshape(len(targets), -1)


def _average_precision(labels: np.ndarray, logits: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Under each row of weights, which torchmetrics does not take."""
    order = np.flatnonzero(labels >= 0)
    order = order[np.argsort(-logits[order])]
    positives, falling = order[labels[order] == 1], -logits[order]
    if len(positives) in (0, len(order)):
        return np.full(len(weights), np.nan)
    seen, hits = weights[:, order].cumsum(1), weights[:, positives].cumsum(1)
    # Each positive counts the precision among all that have at least its logit.
    above = np.searchsorted(falling, -logits[positives], "right") - 1
    positives_above = np.searchsorted(-logits[positives], -logits[positives], "right") - 1
    precision = hits[:, positives_above] / seen[:, above].clip(min=1)
    return percent((weights[:, positives] * precision).sum(1), hits[:, -1] * (hits[:, -1] < seen[:, -1]))
