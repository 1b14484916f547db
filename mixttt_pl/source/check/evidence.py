"""What a model does with a sample of its source images, and whether another feed suits it clearly better."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from torch import Tensor

from mixttt_pl.models.architecture import numbered
from mixttt_pl.source.check import scores
from mixttt_pl.source.check.feeds import FITS, FedModel, Feed, FirstBatchNorm
from mixttt_pl.source.check.sample import Sample, targets

# Another feed must remove this share of the errors, and raise the accuracy by this much.
SHARE_OF_ERRORS, LEAST_GAIN = 1 / 3, 0.05
# To keep the check cheap, a feed first runs on so many of the images that are now wrong, and then right.
WRONG_TRIED, RIGHT_TRIED = 10, 24
MOST_AMPLIFICATION = 20
SLACK = FITS / 8
"""A difference between BatchNorm distances that is too small to go by."""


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

    def __init__(self, model: FedModel, sample: Sample, classes: Sequence[str] | None, order_matters: bool) -> None:
        self.model, self.count, self._order_matters = model, model.private.classes, order_matters
        self.targets = targets(sample, classes, self.count)
        by_position = sample.names if sample.names and len(sample.names) == self.count else numbered(self.count)
        self.names = list(classes or by_position)
        self.rows = np.flatnonzero(self.targets.outputs >= 0)
        self.labels = self.targets.outputs[self.rows]
        self.present = sorted({*self.labels.tolist()})
        self.now = self.outcome(model.own)
        self.norm = FirstBatchNorm.of(model)
        self.distance = self.norm.distance(model.own) if self.norm else None
        self.scored = self.labels_count(self.now)

    def outcome(self, feed: Feed) -> Outcome:
        logits = self.model.logits(feed)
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

    def needed_order(self, outcome: Outcome) -> np.ndarray | None:
        return outcome.order if self.targets.ordered and self._order_matters else None

    @property
    def error_as_it_is(self) -> float:
        """In the order of the classes that the results would have."""
        if self.needed_order(self.now) is None:
            return self.now.error
        return float((self.now.logits.argmax(1).numpy()[self.rows] != self.labels).mean())

    @property
    def is_confident(self) -> bool:
        """An untrained model may also put everything in one class, but with little confidence."""
        return self.now.logits.softmax(1).amax(1).mean().item() > (1 + 1 / self.count) / 2


def better_feed(found: Evidence, native_size: tuple[int, int] | None) -> Outcome | None:
    """BatchNorm's choice comes first, since it measures a normalisation more finely than the error does."""
    feed = _by_batch_norm(found)
    if feed is not None and _confirms(found, by_norm := found.outcome(feed)):
        return by_norm
    outcomes = (found.outcome(feed) for feed in _by_labels(found, native_size))
    return min((one for one in outcomes if _scores_better(found, one)), key=lambda one: one.error, default=None)


def _by_batch_norm(found: Evidence) -> Feed | None:
    """A feed that fits the stored statistics, where the present one does not."""
    if found.norm is None or found.distance is None or found.distance <= FITS:
        return None
    model, distance = found.model, cache(found.norm.distance)
    feeds = model.normalisations()
    feeds += [feed.reversed() for feed in (model.own, *feeds) if model.in_colour]

    def handicap(feed: Feed) -> float:
        return SLACK * ((feed.bgr != model.own.bgr) + 2 * (not model.is_common(feed)))

    best = min(feeds, key=lambda feed: distance(feed) + handicap(feed))
    limit = min(FITS, found.distance / 2)
    best = best if distance(best) < limit else found.norm.fitted(best)
    return best if distance(best) < limit else None


def _confirms(found: Evidence, other: Outcome) -> bool:
    """Whether the predictions get better too. They do not where a BatchNorm was merely frozen in fine-tuning.

    More contrast alone raises the confidence, which therefore counts only for a normalisation in common use.
    """
    now, common = found.now, found.model.is_common(other.feed)
    if not other.logits.isfinite().all():
        return False
    if len(found.present) > 1 and found.labels_count(other):
        surer = found.likelihood(other) > found.likelihood(now) and other.error <= now.error
        return scores.gains(now.right, other.right, 0.02) or (common and surer)
    wider, informative = (f(other.logits) - f(now.logits) for f in (scores.spread, scores.information))
    return wider > LEAST_GAIN or (common and wider + informative > 0)


def _by_labels(found: Evidence, native_size: tuple[int, int] | None) -> list[Feed]:
    """The feeds that are worth running on the whole sample."""
    model, now = found.model, found.now
    if len(found.present) < 2 or not _is_enough(found, int((~now.right).sum()), 0):
        return []
    guesses = not scores.above_chance(now.predicted, found.labels, scores.SIGNIFICANT)
    feeds = model.normalisations() if found.distance is None or found.distance > FITS / 2 else []
    if not guesses:
        # Input that is 255 times too small leaves a model guessing. Any other gains only by drowning its biases.
        feeds = [feed for feed in feeds if max(model.own.std) / max(feed.std) < MOST_AMPLIFICATION]
    feeds += [model.own.reversed()] if model.in_colour else []
    feeds += model.sizes(native_size)
    if guesses and found.targets.certain:
        return feeds  # The order of the classes may be wrong too, so a few images cannot rule a feed out.
    gains = {feed: _estimated_gain(found, feed) for feed in feeds}
    return [feed for feed in sorted(gains, key=lambda feed: -gains[feed])[:2] if gains[feed]]


def _estimated_gain(found: Evidence, feed: Feed) -> int:
    """In images of the sample, from a few of them. It is 0 unless that would be enough."""
    now = found.now

    def rightly_predicted(rows: np.ndarray) -> np.ndarray:
        predicted = found.model.logits(feed, found.rows[rows]).argmax(1).numpy()
        return (predicted if now.order is None else now.order[predicted]) == found.labels[rows]

    wrong, right = np.flatnonzero(~now.right), np.flatnonzero(now.right)
    fixed = round(len(wrong) * rightly_predicted(wrong[:WRONG_TRIED]).mean())
    if not _is_enough(found, fixed, 0):
        return 0
    misses = ~rightly_predicted(right[:RIGHT_TRIED]) if len(right) else np.zeros(1)
    broken = round(len(right) * max(0, misses.sum() - 1) / len(misses))
    return fixed - broken if _is_enough(found, fixed, broken) else 0


def _scores_better(found: Evidence, other: Outcome) -> bool:
    fixed, broken = (other.right & ~found.now.right).sum(), (found.now.right & ~other.right).sum()
    usable = bool(other.logits.isfinite().all()) and found.labels_count(other)
    return usable and _is_enough(found, int(fixed), int(broken))


def _is_enough(found: Evidence, fixed: int, broken: int) -> bool:
    """Whether fixing and breaking so many predictions is a gain that is both large and significant."""
    large = (fixed - broken) / len(found.labels) >= max(LEAST_GAIN, SHARE_OF_ERRORS * found.now.error)
    return large and scores.at_least(fixed, fixed + broken, 0.5) < scores.SIGNIFICANT
