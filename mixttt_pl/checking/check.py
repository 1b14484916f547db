"""Runs a model on a sample of its source images, and says in one line that it fits them, or refuses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from mixttt_pl.adaptation.copying import eager_copy
from mixttt_pl.adaptation.objectives.base import full_precision
from mixttt_pl.checking import scores
from mixttt_pl.checking.advice import FOR_PYTHON, Advice
from mixttt_pl.checking.batch_norm import FITS, FirstBatchNorm
from mixttt_pl.checking.feeds import FedModel, Feed
from mixttt_pl.checking.sample import Sample, targets
from mixttt_pl.data.classes import some
from mixttt_pl.data.loaders import fixed_draws
from mixttt_pl.models.architecture import numbered

# Another feed must remove this share of the errors, and raise the accuracy by this much.
SHARE_OF_ERRORS, LEAST_GAIN = 1 / 3, 0.05
TRIED_FIRST = 12
"""A feed runs on the whole sample only if it does well on this many wrong and this many right images."""
# With fewer images a weak model cannot be told from chance, nor a common class from the only one.
FEWEST_FOR_CHANCE, FEWEST_FOR_CLASSES = 50, 24
ENOUGH_CLASSES = 10
FAR, SLACK = 3 * FITS, FITS / 8
"""BatchNorm distances: one that no training explains, and a difference that is too small to go by."""


@dataclass(frozen=True)
class Subject:
    """A model that maps images in [0, 1] to logits, and what is known of it.

    Args:
        classes: The names of its outputs, if it has any.
        recorded: Its preprocessing was stored with its weights, so no other is tried.
        order_matters: Results will be named or scored in the order of classes that the source has.
        native_size: The height and width of the source files, if they have one size.
    """

    model: nn.Module
    classes: Sequence[str] | None = None
    recorded: bool = False
    order_matters: bool = False
    native_size: tuple[int, int] | None = None


@dataclass(frozen=True)
class _Outcome:
    """The sample's logits under one feed. `right` is for the labelled images, in the better `order` if there is one."""

    feed: Feed
    logits: Tensor
    predicted: np.ndarray
    right: np.ndarray
    order: np.ndarray | None

    @property
    def error(self) -> float:
        return 1 - float(self.right.mean())


@torch.inference_mode(False)
@torch.no_grad()
def check_model(
    subject: Subject, sample: Sample, advice: Advice = FOR_PYTHON, device: torch.device | None = None
) -> str:
    """Gives a line for people. Raises a ValueError that says what was found and what would fit."""
    with fixed_draws():
        model = FedModel(subject.model if device is None else eager_copy(subject.model).to(device), sample.images)
        with full_precision(model.private.source_weights):
            check = _Check(model, subject, sample, advice)
            if fault := check.fault():
                raise ValueError(
                    f"The model does not fit its source images. {fault} If all is as it should be, give "
                    f"{advice.override}."
                )
            return check.line()


class _Check:
    def __init__(self, model: FedModel, subject: Subject, sample: Sample, advice: Advice) -> None:
        self.model, self.subject, self.advice, self.images = model, subject, advice, sample.images
        self.count = model.private.classes
        self.targets = targets(sample, subject.classes, self.count)
        by_position = sample.names if sample.names and len(sample.names) == self.count else numbered(self.count)
        self.names = list(subject.classes or by_position)
        self.rows = np.flatnonzero(self.targets.outputs >= 0)
        self.labels = self.targets.outputs[self.rows]
        self.now = self._outcome(model.own)
        self.norm = FirstBatchNorm.of(model, self.images)
        self.distance = self.norm.distance(model.own) if self.norm else None
        self.scored = self._counts(self.now)

    def fault(self) -> str | None:
        if not self.now.logits.isfinite().all():
            return "Its logits for them are not finite."
        faults = (self._lacks_labelled_classes, self._wrong_feed, self._wrong_order, self._at_chance)
        faults += (self._gives_probabilities, self._far_from_training, self._lacks_predicted_classes)
        return next((fault for find in faults if (fault := find())), None)

    def line(self) -> str:
        found = [f"{self.now.error:.0%} error"] if self.scored else []
        found += ["with the classes in an order of its own"] if self.scored and self.now.order is not None else []
        found = found or [f"{len(self.now.logits.argmax(1).unique())} of {self.count} classes predicted"]
        if self.distance is not None:
            found.append(f"BatchNorm distance {self.distance:.2f}")
        return f"Checked on {len(self.images)} source images: {', '.join(found)}."

    def _outcome(self, feed: Feed) -> _Outcome:
        logits = self.model.logits(self.images, feed)
        predicted = logits.argmax(1).numpy()[self.rows]
        order = scores.better_order(predicted, self.labels, self.names) if len({*self.labels}) > 1 else None
        predicted = predicted if order is None else order[predicted]
        return _Outcome(feed, logits, predicted, predicted == self.labels, order)

    def _counts(self, outcome: _Outcome) -> bool:
        """Whether the labels are this model's classes."""
        if not len(self.rows) or self.targets.certain:
            return bool(len(self.rows))
        if len({*self.labels}) == 1:
            return outcome.error < 0.25 and self._is_confident
        return scores.above_chance(outcome.predicted, self.labels, scores.SIGNIFICANT)

    @property
    def _is_confident(self) -> bool:
        """An untrained model also puts everything in one class, but with little confidence."""
        return self.now.logits.softmax(1).amax(1).mean().item() > (1 + 1 / self.count) / 2

    @property
    def _classes_needed(self) -> int:
        return max(2, min(self.count // 2, ENOUGH_CLASSES, len(self.images) // 8))

    def _lacks_labelled_classes(self) -> str | None:
        present = sorted({*self.labels.tolist()})
        whole = len(self.rows) == len(self.images) > 1
        if not (self.scored and whole) or len(present) >= self._classes_needed:
            return None
        return (
            f"They hold only {some([self.names[number] for number in present])} of its {self.count} classes, so "
            "images of the others would look shifted. Give a source with every class."
        )

    def _wrong_feed(self) -> str | None:
        if self.subject.recorded:
            return None
        by_norm = self._feed_by_batch_norm()
        better = [outcome for outcome in self._outcomes(by_norm) if self._is_better(outcome, by_norm)]
        if not better:
            return None
        # BatchNorm measures the normalisation more finely than the error does.
        best = min(better, key=lambda one: one.error - LEAST_GAIN * (one.feed == by_norm) if len(self.rows) else 0)
        changes, before, after = [self.advice.feed(best.feed, self.model.own)], [], []
        if self._counts(best):
            reorders = self._order_is_wrong(best)
            changes += [self.advice.order(best.order, self.names)] if reorders and best.order is not None else []
            before.append(f"its error on {len(self.rows)} of them is {self._plain_error:.0%}")
            after.append(f"the error is {best.error:.0%}")
        if self.norm and best.feed == by_norm:
            before.append(f"its first BatchNorm's input is at a distance of {self.distance:.2f} from what it stored")
            after.append(f"the distance is {self.norm.distance(best.feed):.2f}")
        change = (" " if self.advice.flags else " and ").join(changes)
        return f"As it is, {', and '.join(before)}. With {change} {' and '.join(after)}."

    def _feed_by_batch_norm(self) -> Feed | None:
        """A normalisation that fits the stored statistics, where the present one does not."""
        if self.norm is None or self.distance is None or self.distance <= FITS:
            return None
        distance = cache(self.norm.distance)
        feeds = [*self.model.usual(), self.model.standardising(self.images)]
        feeds += [feed.reversed() for feed in (self.model.own, *feeds) if self._in_colour]
        best = min(feeds, key=lambda feed: distance(feed) + SLACK * (feed.bgr != self.model.own.bgr))
        if distance(best) > SLACK:
            best = min(best, self.norm.fitted(best), key=lambda feed: distance(feed) + 2 * SLACK * (feed != best))
        return best if distance(best) < min(FITS, self.distance / 2) else None

    def _outcomes(self, by_norm: Feed | None) -> list[_Outcome]:
        feeds = []
        if len({*self.labels}) > 1 and self.now.error >= LEAST_GAIN:
            if self.distance is None or self.distance > FITS / 2:
                feeds += [*self.model.usual(), self.model.standardising(self.images)]
            feeds += [self.model.own.reversed()] if self._in_colour else []
            feeds += self.model.sizes(self.images, self.subject.native_size)
            # At chance the order of the classes may be wrong too, so a few images cannot rule a feed out.
            if scores.above_chance(self.now.predicted, self.labels, scores.SIGNIFICANT) or not self.targets.certain:
                feeds = list(filter(self._is_promising, feeds))
        return [self._outcome(feed) for feed in dict.fromkeys([by_norm, *feeds]) if feed]

    def _is_promising(self, feed: Feed) -> bool:
        def accuracy(among: np.ndarray) -> float:
            rows = np.flatnonzero(among)[:TRIED_FIRST]
            predicted = self.model.logits(self.images[self.rows[rows]], feed).argmax(1).numpy()
            predicted = predicted if self.now.order is None else self.now.order[predicted]
            return float((predicted == self.labels[rows]).mean())

        error, fixed = self.now.error, accuracy(~self.now.right)
        if fixed < SHARE_OF_ERRORS:
            return False
        broken = 1 - accuracy(self.now.right) if self.now.right.any() else 0
        return error * fixed - (1 - error) * max(0, broken - 1 / TRIED_FIRST) >= error * SHARE_OF_ERRORS

    def _is_better(self, other: _Outcome, by_norm: Feed | None) -> bool:
        now = self.now
        if not other.logits.isfinite().all():
            return False
        scored = self._counts(other) and len({*self.labels}) > 1
        if other.feed != by_norm:
            enough = scored and now.error - other.error >= max(LEAST_GAIN, SHARE_OF_ERRORS * now.error)
            return enough and scores.gains(now.right, other.right)
        # A BatchNorm that was frozen in fine-tuning does not fit either, so the predictions must also get better. More
        # contrast alone raises their confidence, which therefore counts only for a normalisation in common use.
        common = {replace(feed, bgr=other.feed.bgr) for feed in (self.model.own, *self.model.usual())}
        if scored:
            surer = self._likelihood(other) > self._likelihood(now) + LEAST_GAIN / 2 and other.error <= now.error
            return scores.gains(now.right, other.right, 0.02) or (surer and other.feed in common)
        wider, surer = (f(other.logits) - f(now.logits) for f in (scores.spread, scores.information))
        return wider > LEAST_GAIN or (other.feed in common and wider + surer > LEAST_GAIN)

    @property
    def _in_colour(self) -> bool:
        return self.images.shape[1] == 3 and not self.images[:, 0].equal(self.images[:, 2])

    def _likelihood(self, outcome: _Outcome) -> float:
        """The mean probability of the right class."""
        outputs = self.labels if outcome.order is None else outcome.order.argsort()[self.labels]
        return outcome.logits.softmax(1)[self.rows, outputs].mean().item()

    def _order_is_wrong(self, outcome: _Outcome) -> bool:
        return outcome.order is not None and self.targets.ordered and self.subject.order_matters

    @property
    def _plain_error(self) -> float:
        """In the order of classes that the results would have."""
        if not self._order_is_wrong(self.now):
            return self.now.error
        return float((self.now.logits.argmax(1).numpy()[self.rows] != self.labels).mean())

    def _wrong_order(self) -> str | None:
        if self.now.order is None or not self._order_is_wrong(self.now):
            return None
        return (
            f"Its outputs are the classes in another order: its error on {len(self.rows)} of them is "
            f"{self._plain_error:.0%}. With {self.advice.order(self.now.order, self.names)} the error is "
            f"{self.now.error:.0%}."
        )

    def _at_chance(self) -> str | None:
        if not self.scored or len(self.rows) < FEWEST_FOR_CHANCE:
            return None
        if scores.above_chance(self.now.predicted, self.labels, 0.05):
            return None
        return (
            f"Its error on {len(self.rows)} of them is {self.now.error:.0%}, which is no better than guessing. "
            f"{self._suspects}"
        )

    def _gives_probabilities(self) -> str | None:
        """Those of a sigmoid that is written out, which `logits_key` cannot see."""
        logits = self.now.logits
        values = logits if logits[:, 0].any() else logits[:, 1:]
        if len(values) < FEWEST_FOR_CLASSES or not (0 <= values.min() < 0.2 and 0.8 < values.max() <= 1):
            return None
        return "All its outputs lie in [0, 1], as probabilities do. Let it return the logits."

    def _far_from_training(self) -> str | None:
        if self.scored or self.distance is None or self.distance <= FAR or scores.information(self.now.logits) > 0.25:
            return None
        return (
            f"Its first BatchNorm's input is at a distance of {self.distance:.2f} from what it stored, where up to "
            f"{FITS} is usual, and it hardly tells the images apart. {self._suspects}"
        )

    def _lacks_predicted_classes(self) -> str | None:
        if self.scored or len(self.images) < FEWEST_FOR_CLASSES or not self._is_confident:
            return None
        shares = self.now.logits.argmax(1).bincount() / len(self.images)
        # The model's own errors put a few images into each of the absent classes.
        most = shares.topk(min(len(shares), self._classes_needed - 1)).values.cumsum(0)
        enough = [1 - min(0.1, 0.0125 * (self.count - 1)) / taken for taken in range(1, len(most) + 1)]
        taken = next((n for n, (share, bar) in enumerate(zip(most, enough, strict=True), 1) if share >= bar), None)
        if taken is None:
            return None
        names = [self.names[number] for number in shares.topk(taken).indices.tolist()]
        return (
            f"It puts {most[taken - 1]:.0%} of {len(self.images)} into {some(names)} of its {self.count} classes. "
            f"Give a source with every class. If it has them all: {self._suspects}"
        )

    @property
    def _suspects(self) -> str:
        if self.subject.recorded:
            return "Make sure that these are its training images, with their range of values."
        return (
            "Make sure that these are its training images, and that the weights, size and normalisation are training's."
        )
