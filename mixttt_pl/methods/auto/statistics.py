"""Gives the input of each BatchNorm and GroupNorm the source's means and standard deviations, in one pass.

LayerNorm's inputs are left alone: aligning them destroys a transformer.
"""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d
from torch import Tensor

from mixttt_pl.common.tensors import on_host
from mixttt_pl.methods.auto import constants
from mixttt_pl.methods.auto.correction import Weight, towards
from mixttt_pl.methods.auto.passes import Answer, Passes
from mixttt_pl.models.norms import Affine, NormLayer, batch_moments, image_moments
from mixttt_pl.source.summary import UNKNOWN_CLASS_SHARE, Summary, floored

Moments = dict[str, Tensor]
"""By layer, the running mean of `image_moments`. Without source images, also that of their squares."""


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
class Statistics:
    """The running means of one candidate.

    Args:
        cautious: The Moments of a pass that corrects only what no label distribution could cause.
        labels: What that pass predicts.
        moments: The Moments of the pass that answers. Its reference is the source at those labels.
        size: The squared gap from the source that neither chance nor the labels explain. It is a mean over channels and
            layers, in units of the variance between images.
    """

    cautious: Moments = field(default_factory=dict)
    labels: Labels | None = None
    moments: Moments = field(default_factory=dict)
    size: float = 0.0


def measure(
    passes: Passes, old: Statistics, images: Tensor, weight: Weight, follow: float
) -> tuple[Statistics, dict[str, Affine], Answer]:
    """Two passes for a classifier, or else one. Gives the new means, each layer's map, and the answer under those."""
    summary = passes.summary
    # Without source images the variance is the stream's own, and that of a single class lacks all that lies between.
    any_labels = 1.0 if summary.count else 4.0
    no_offset = torch.zeros_like(summary.prior)
    cautious, layers, first = _aligned(passes, old.cautious, images, weight, no_offset, any_labels)
    if not passes.task.one_label:  # An image has many classes, so there is no label distribution to follow.
        return Statistics(cautious, size=_unexplained(summary, cautious, no_offset, 0, weight)), layers, first
    prior = on_host(summary.prior)
    labels = updated(old.labels, on_host(first.logits.softmax(1)), prior, weight)
    skew = labels.skew(prior, weight.count)
    follow *= skew**2 / (skew**2 + constants.SKEW_OF_A_SHIFT**2)
    offset, skew = follow * summary.prior.new_tensor(labels.shares - prior), follow * skew
    doubt = constants.LABEL_DOUBT * skew if _knows_classes(summary, passes.keys[0]) else skew
    moments, layers, answer = _aligned(passes, old.moments, images, weight, offset, doubt)
    return Statistics(cautious, labels, moments, _unexplained(summary, cautious, offset, skew, weight)), layers, answer


def _aligned(
    passes: Passes, old: Moments, images: Tensor, weight: Weight, offset: Tensor, doubt: float
) -> tuple[Moments, dict[str, Affine], Answer]:
    """Each layer adds the images to its means and is corrected, so the next one sees the corrected values.

    Args:
        offset: The label distribution to assume, less the source's.
        doubt: The share of the variance between classes by which a mean may still differ without any shift.
    """
    summary, moments, layers = passes.summary, dict[str, Tensor](), dict[str, Affine]()
    references = {key: _reference(summary, key, offset) for key in passes.keys}
    sampling = 1 / weight.count + (1 / summary.count if summary.count else 0)

    def correct(norm: NormLayer, values: Tensor) -> Affine | None:
        if (key := norm.key) in references and key not in layers and len(values) == len(images):
            own = batch_moments(values)
            own = own if summary.count else torch.cat([own, image_moments(values).square().mean(0)])
            moments[key] = old[key].lerp(own, weight.rate) if key in old else own
            mean, variance, between = _spread(summary, key, moments[key])
            explained = variance.add(between, alpha=constants.CAUTION * doubt / sampling)
            # The share to undo is 1 - 1 / excess, with the mean squared gap in units of what is explained.
            excess = (mean - references[key]).square_().div_(explained).mean()
            layers[key] = towards(references[key], mean, torch.rsub(excess.reciprocal_(), 1, alpha=sampling).relu_())
        return layers.get(key)

    answer = passes.run_with(images, correct)
    return moments, layers, answer


def _unexplained(summary: Summary, moments: Moments, offset: Tensor, skew: float, weight: Weight) -> float:
    if not moments:
        return 0.0
    sizes = []
    for key, own in moments.items():
        mean, variance, _ = _spread(summary, key, own)
        sizes.append((mean - _reference(summary, key, offset)).square_().div_(variance).mean())
    by_labels = 0 if _knows_classes(summary, next(iter(moments))) else UNKNOWN_CLASS_SHARE * skew
    return float(torch.stack(sizes).mean()) - by_labels - 1.5 / weight.count


def _knows_classes(summary: Summary, key: str) -> bool:
    return "offsets" in summary.layers[key]


def _reference(summary: Summary, key: str, offset: Tensor) -> Tensor:
    source = summary.layers[key]
    return source["mean"].addmv(source["offsets"].T, offset) if "offsets" in source else source["mean"]


def _spread(summary: Summary, key: str, moments: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The stream's mean, the variance between images, and the part of that which lies between classes."""
    if summary.count:
        return moments, summary.floored_variances[key], summary.layers[key]["between"]
    mean, square = moments.chunk(2)
    variance = floored((square - mean.square()).clamp(min=0))
    return mean, variance, UNKNOWN_CLASS_SHARE * variance
