"""What a model does with a sample of its source images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from mixttt_pl.models.architecture import numbered
from mixttt_pl.source.check import scores
from mixttt_pl.source.check.batch_norm import FirstBatchNorm
from mixttt_pl.source.check.feeds import FedModel, Feed
from mixttt_pl.source.check.sample import Sample, targets


@dataclass(frozen=True)
class Outcome:
    """The sample's logits under one feed.

    Args:
        predicted: The class of each labelled image, in the better `order` of the classes if there is one.
        right: Whether that is its label.
    """

    feed: Feed
    logits: Tensor
    predicted: np.ndarray
    right: np.ndarray
    order: np.ndarray | None

    @property
    def error(self) -> float:
        return 1 - float(self.right.mean())


class Evidence:
    """Runs the model as it is on the sample.

    Attributes:
        rows: Those of the labelled images. `labels` are the outputs that they should get.
        now: The outcome with the model's own feed.
        distance: Of the first BatchNorm's input from its stored statistics, if that can be measured.
        scored: Whether the labels are this model's classes.
    """

    def __init__(self, model: FedModel, sample: Sample, classes: Sequence[str] | None) -> None:
        self.model, self.images, self.count = model, sample.images, model.private.classes
        self.targets = targets(sample, classes, self.count)
        by_position = sample.names if sample.names and len(sample.names) == self.count else numbered(self.count)
        self.names = list(classes or by_position)
        self.rows = np.flatnonzero(self.targets.outputs >= 0)
        self.labels = self.targets.outputs[self.rows]
        self.present = sorted({*self.labels.tolist()})
        self.now = self.outcome(model.own)
        self.norm = FirstBatchNorm.of(model, self.images)
        self.distance = self.norm.distance(model.own) if self.norm else None
        self.scored = self.labels_count(self.now)

    def outcome(self, feed: Feed) -> Outcome:
        logits = self.model.logits(self.images, feed)
        predicted = logits.argmax(1).numpy()[self.rows]
        order = scores.better_order(predicted, self.labels, self.names) if len(self.present) > 1 else None
        predicted = predicted if order is None else order[predicted]
        return Outcome(feed, logits, predicted, predicted == self.labels, order)

    def labels_count(self, outcome: Outcome) -> bool:
        """Labels that may be something else, such as cameras, count as classes only where the model agrees."""
        if not self.present or self.targets.certain:
            return bool(self.present)
        if len(self.present) == 1:
            return outcome.error < 0.25 and self.is_confident
        return scores.above_chance(outcome.predicted, self.labels, scores.SIGNIFICANT)

    def likelihood(self, outcome: Outcome) -> float:
        """The mean probability of the right class."""
        outputs = self.labels if outcome.order is None else outcome.order.argsort()[self.labels]
        return outcome.logits.softmax(1)[self.rows, outputs].mean().item()

    @property
    def is_confident(self) -> bool:
        """An untrained model may also put everything in one class, but with little confidence."""
        return self.now.logits.softmax(1).amax(1).mean().item() > (1 + 1 / self.count) / 2
