"""Gives the input of each BatchNorm and GroupNorm the source's means and standard deviations, in one pass.

LayerNorm's inputs are left alone: aligning them destroys a transformer.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mixttt_pl.common.tensors import on_host
from mixttt_pl.methods.auto import constants
from mixttt_pl.methods.auto.correction import Weight, towards
from mixttt_pl.methods.auto.labels import Confidence, Labels, updated
from mixttt_pl.methods.auto.passes import Answer, Passes, in_stacks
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


class Alignment(NamedTuple):
    """A pass to make over `images`, which adds them to the `old` means.

    Args:
        offset: The label distribution to assume, less the source's.
        doubt: The share of the variance between classes by which a mean may still differ without any shift.
    """

    old: Moments
    images: Tensor
    offset: Tensor
    doubt: float


class Aligned(NamedTuple):
    moments: Moments
    layers: dict[str, Affine]
    answer: Answer


def measure(
    passes: Passes, olds: list[Statistics], inputs: list[Tensor], weight: Weight, follow: float
) -> list[tuple[Statistics, Aligned]]:
    """For each candidate and its images, the new means and the pass that answers. A classifier takes up to three."""
    summary, prior = passes.summary, passes.summary.host_prior
    # Without source images the variance is the stream's own, and that of a single class lacks all that lies between.
    any_labels, no_offset = 1.0 if summary.count else 4.0, torch.zeros_like(summary.prior)
    candidates = list(zip(olds, inputs, strict=True))
    align = partial(in_stacks, partial(_aligned, passes, weight), images=inputs[0])
    wanted = [Alignment(old.cautious, images, no_offset, any_labels) for old, images in candidates]
    if not passes.task.one_label:  # An image has many classes, so there is no label distribution to follow.
        return [
            (Statistics(one.moments, size=_unexplained(summary, one.moments, no_offset, 0, weight)), one)
            for one in align(wanted)
        ]
    wanted += [Alignment(old.moments, images, no_offset, 0.0) for old, images in candidates]
    made, measured, skewed, blamed = align(wanted), [], {}, {}
    for place, (old, images) in enumerate(candidates):
        cautious, full = made[place :: len(candidates)]
        rows, aligned = on_host(torch.stack([cautious.answer.logits, full.answer.logits]).softmax(2))
        labels, confidence = updated(old.labels, rows, prior, weight), old.confidence.with_rows(rows, aligned, weight)
        offset = follow * summary.prior.new_tensor(labels.shares - prior)
        skew = follow * labels.skew(prior, weight.count)
        size = _unexplained(summary, cautious.moments, offset, skew, weight)
        measured.append((Statistics(cautious.moments, labels, full.moments, size, {}, confidence), full))
        if skew > constants.SKEW_OF_A_SHIFT:
            doubt = constants.LABEL_DOUBT * skew if summary.knows_classes else skew
            skewed[place] = Alignment(old.following or old.moments, images, offset, doubt)
            blamed[place] = confidence.blames_shift(labels.shares, prior, weight.count)
    # They run even while they do not answer: with stale means, every layer would correct the same gap again.
    for place, followed in zip(skewed, align(list(skewed.values())), strict=True):
        new, full = measured[place]
        measured[place] = replace(new, following=followed.moments), full if blamed[place] else followed
    return measured


def _aligned(passes: Passes, weight: Weight, stack: list[Alignment]) -> list[Aligned]:
    """Each layer adds the images to its means and is corrected, so the next one sees the corrected values.

    Every tensor has a row for each Alignment.
    """
    summary, moments, layers = passes.summary, dict[str, Tensor](), dict[str, Affine]()
    offsets, shape = torch.stack([one.offset for one in stack]), (len(stack), len(stack[0].images))
    references = summary.means_at(offsets)
    sampling = 1 / weight.count + (1 / summary.count if summary.count else 0)
    doubts = offsets.new_tensor([[constants.CAUTION * one.doubt / sampling] for one in stack])

    def correct(norm: NormLayer, values: Tensor) -> Affine | None:
        if (key := norm.key) in references and key not in layers and values.shape[0] == math.prod(shape):
            if summary.count:
                own = batch_moments(values, len(stack))
            else:
                each = image_moments(values).view(*shape, -1)
                own = torch.cat([each, each.square()], 2).mean(1)
            old = torch.stack([one.old.get(key, row) for one, row in zip(stack, own.unbind(), strict=True)])
            moments[key] = old.lerp_(own, weight.rate)
            mean, variance, between = _spread(summary, key, moments[key])
            # The share to undo is 1 - 1 / the mean squared gap, in units of what chance and the labels explain.
            gaps = (mean - references[key]).square_().div_(variance.addcmul(between, doubts)).sum(1, keepdim=True)
            share = torch.rsub(gaps.reciprocal_(), 1, alpha=sampling * mean.shape[1]).relu_()
            layers[key] = towards(references[key], mean, share)
        return layers.get(key)

    answers = passes.run_stacked([one.images for one in stack], correct)
    made = [Aligned({}, {}, answer) for answer in answers]
    for key, rows in moments.items():
        for one, means, scale, shift in zip(made, *map(Tensor.unbind, (rows, *layers[key])), strict=True):
            one.moments[key], one.layers[key] = means, (scale, shift)
    return made


def _unexplained(summary: Summary, moments: Moments, offset: Tensor, skew: float, weight: Weight) -> float:
    if not moments:
        return 0.0
    references = summary.means_at(offset)
    by_layer = [(references[key], *_spread(summary, key, own)[:2]) for key, own in moments.items()]
    reference, mean, variance = map(torch.cat, zip(*by_layer, strict=True))
    widths = np.array([references[key].shape[0] for key in moments])
    size = np.average(on_host((mean - reference).square_().div_(variance)), weights=np.repeat(1 / widths, widths))
    return float(size) - (0 if summary.knows_classes else UNKNOWN_CLASS_SHARE * skew) - 1.5 / weight.count


def _spread(summary: Summary, key: str, moments: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The stream's mean, the variance between images, and the part of that which lies between classes."""
    if summary.count:
        return moments, summary.floored_variances[key], summary.layers[key]["between"]
    mean, square = moments.chunk(2, -1)
    variance = floored((square - mean.square()).clamp(min=0))
    return mean, variance, UNKNOWN_CLASS_SHARE * variance
