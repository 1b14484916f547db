"""Gives the input of each BatchNorm and GroupNorm the source's means and standard deviations, in one pass.

LayerNorm's inputs are left alone: aligning them destroys a transformer.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from mixttt_pl.common.tensors import on_host
from mixttt_pl.methods.auto import constants
from mixttt_pl.methods.auto.correction import Weight, towards
from mixttt_pl.methods.auto.labels import Confidence, Labels, updated
from mixttt_pl.methods.auto.passes import Answer, Passes
from mixttt_pl.models.norms import Affine, NormLayer, batch_moments, image_moments
from mixttt_pl.source.summary import UNKNOWN_CLASS_SHARE, Summary, floored

Moments = dict[str, Tensor]
"""By layer, the running mean of `image_moments`. Without source images, also that of their squares."""


@dataclass(frozen=True)
class Statistics:
    """The running means of one candidate.

    Args:
        cautious: The Moments of a pass that corrects only what no label distribution could cause.
        labels: What that pass predicts.
        moments: The Moments of a pass whose reference is the source as it is.
        size: The squared gap from the source that neither chance nor the labels explain. It is a mean over channels and
            layers, in units of the variance between images.
        following: The Moments of a pass whose reference is the source at those labels. It runs while they are skewed.
        confidence: Of the pass with the source's labels, over that of the cautious one.
    """

    cautious: Moments = field(default_factory=dict)
    labels: Labels | None = None
    moments: Moments = field(default_factory=dict)
    size: float = 0.0
    following: Moments = field(default_factory=dict)
    confidence: Confidence = field(default_factory=Confidence)


def measure(
    passes: Passes, old: Statistics, images: Tensor, weight: Weight, follow: float
) -> tuple[Statistics, dict[str, Affine], Answer]:
    """Up to three passes for a classifier, or else one. Gives the new means, each layer's map, and its answer."""
    summary = passes.summary
    # Without source images the variance is the stream's own, and that of a single class lacks all that lies between.
    any_labels = 1.0 if summary.count else 4.0
    no_offset = torch.zeros_like(summary.prior)
    cautious, layers, first = _aligned(passes, old.cautious, images, weight, no_offset, any_labels)
    if not passes.task.one_label:  # An image has many classes, so there is no label distribution to follow.
        return Statistics(cautious, size=_unexplained(summary, cautious, no_offset, 0, weight)), layers, first
    moments, layers, answer = _aligned(passes, old.moments, images, weight, no_offset, 0.0)
    prior, (rows, aligned) = summary.host_prior, on_host(torch.stack([first.logits, answer.logits]).softmax(2))
    labels = updated(old.labels, rows, prior, weight)
    confidence = old.confidence.with_rows(rows, aligned, weight)
    offset, skew = follow * summary.prior.new_tensor(labels.shares - prior), follow * labels.skew(prior, weight.count)
    following: Moments = {}
    if skew > constants.SKEW_OF_A_SHIFT:
        doubt = constants.LABEL_DOUBT * skew if _knows_classes(summary, passes.keys[0]) else skew
        # It runs even while it does not answer: with stale means, every layer would correct the same gap again.
        following, maps, followed = _aligned(passes, old.following or old.moments, images, weight, offset, doubt)
        if not confidence.blames_shift(labels.shares, prior, weight.count):
            layers, answer = maps, followed
    size = _unexplained(summary, cautious, offset, skew, weight)
    return Statistics(cautious, labels, moments, size, following, confidence), layers, answer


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
