"""Gives the inputs of BatchNorm and GroupNorm the source's means and deviations, and the logits its mean."""

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from mixttt_pl.adaptation.align.classes import MIX_DOUBT, Classes, Gaps, belief_in, class_mix, unexplained
from mixttt_pl.adaptation.align.filter import SpectrumFilter
from mixttt_pl.adaptation.align.gate import group_share, single_share, weight_of
from mixttt_pl.adaptation.align.order import ClassOrder
from mixttt_pl.adaptation.align.window import ALONE, Group, ShiftWindow, clusters, signatures
from mixttt_pl.adaptation.inputs import check_range
from mixttt_pl.adaptation.norms import Affine, Correction, NormLayer, image_moments
from mixttt_pl.adaptation.recent import evenly
from mixttt_pl.adaptation.stages.base import Predict, Stage
from mixttt_pl.adaptation.step import Step
from mixttt_pl.adaptation.summary import FEATURES, LOGITS, UNKNOWN_CLASS_SHARE

if TYPE_CHECKING:
    from mixttt_pl.adaptation.static import Frozen

FIRST_LOOK = 128
STORED_STATISTICS_SHIFT = 0.6  # Twice as far as clean images tend to lie from BatchNorm's stored statistics.
Alignment = dict[str, Any]
"""Of one cluster: an Affine for each of its `layers` that needs one; a shift of the `logits`; the `weight` that the
gate gave its shift; and how far the reference `followed` its mix of classes. The last two are from 0 to 1."""


class Pass(NamedTuple):
    layers: dict[str, Affine]
    logit_shift: Tensor
    logits: Tensor
    gaps: Gaps


class Look(NamedTuple):
    """What a first pass found in a sample.

    `shift` is what its mix of classes leaves unexplained, and `deep_shift` the same in the later half of the layers.
    """

    logits: Tensor
    mix: Tensor
    skew: float
    shift: float
    deep_shift: float


@dataclass
class MomentAlignment(Stage):
    """Measures each cluster, layer after layer, in the order they run.

    A first pass corrects only what no mix of classes could cause, and predicts the mix. A second takes the source
    at that mix as its reference, so that a stream of few classes is not pulled towards all of them.

    The input filter can hide a change of style from the early layers, and a false mix is then believed. So before a mix
    is followed in a stream without order, the filter is withdrawn if the later layers lie nearer the source without it.

    Args:
        single: The share of an image's own statistics, where it is corrected alone.
        follow: The largest share of the predicted mix to follow. Use 0 if the stream is known to have the source's.
    """

    single: float = 0.15
    follow: float = 1.0

    name = "moments"
    uses_source = True
    batchable = True
    outlives_weights = True
    in_place = False

    def __post_init__(self) -> None:
        check_range("moments.single", self.single, 0, 1)
        check_range("moments.follow", self.follow, 0, 1)

    def observe(self, step: Step) -> None:
        if "groups" not in step.notes:
            return
        alignments = []
        for number, group in enumerate(step.notes["groups"]):
            images, look = self._nearer(step, group)
            if images is group.unfiltered and (spectrum_filter := step.stage(SpectrumFilter)):
                spectrum_filter.withdraw(number)
            alignments.append(self.measure(step, images, look))
        self.memory["clusters"] = alignments

    def correction(self, step: Step) -> Correction:
        numbers, present = clusters(step)
        if len(present) == 1 and present != [ALONE]:
            layers = self.memory["clusters"][present[0]]["layers"]
            return lambda norm, _: layers.get(norm.key)
        places = torch.searchsorted(numbers.new_tensor(present), numbers)
        return partial(self._by_image, step, present, places, (numbers == ALONE).nonzero().flatten())

    def predict(self, step: Step, images: Tensor, inner: Predict) -> Tensor:
        return inner(images) + self.logit_shift(step)

    def logit_shift(self, step: Step) -> Tensor | float:
        if "clusters" not in self.memory:
            return 0.0
        shifts = [alignment[LOGITS] for alignment in self.memory["clusters"]]
        return torch.stack([*shifts, torch.zeros_like(shifts[0])])[clusters(step)[0]]

    def shifted(self, step: Step) -> Tensor:
        """For each cluster, how clear its shift is, from 0 to 1. The filter may undo one before the layers see it."""
        window, summary = step.stage(ShiftWindow), step.source.summary
        if window is None or "clusters" not in self.memory:
            return step.images.new_zeros(0)
        weights = step.images.new_tensor([alignment["weight"] for alignment in self.memory["clusters"]])
        if not summary.count:
            return weights
        return weights.maximum(window.memory["centres"].square().mean(1) > 0.5 + 4 * summary.pixels["between"].mean())

    def export(self, step: Step, frozen: "Frozen") -> None:
        window = step.stage(ShiftWindow)
        if group := step.notes.get("whole") or (window and window.whole(step)):
            images, look = self._nearer(step, group)
            if images is group.unfiltered:
                frozen.filter = None
            alignment = self.measure(step, images, look)
            frozen.corrections |= {
                n.name: alignment["layers"][n.key] for n in step.model.norms if n.key in alignment["layers"]
            }
            frozen.logit_shift = alignment[LOGITS] if alignment[LOGITS].any() else None

    def measure(self, step: Step, images: Tensor, look: Look) -> Alignment:
        logits, mix, skew, shift, _ = look
        summary, count, weight = step.source.summary, len(logits), weight_of(step, shift)
        if not summary.count:  # Stored statistics are of augmented images, and know nothing of each class.
            weight *= min(1.0, shift / STORED_STATISTICS_SHIFT) * (1 - belief_in(mix, skew, count, 0.25))
        if not weight:
            return {"layers": {}, LOGITS: torch.zeros_like(mix), "weight": 0.0, "followed": 0.0}
        if (order := step.stage(ClassOrder)) and order.ordered:
            mix, skew = class_mix(order.smoothed(logits), summary.prior)
        followed = min(self.follow, belief_in(mix, skew, count, None if order and order.ordered else shift))
        classes = Classes(followed * mix, followed * skew, MIX_DOUBT * followed * skew)
        # At a new shift, whatever has been learnt is about to be dropped.
        second = self._pass(
            step, images, step.source_weights if "changed" in step.notes else step.weights, classes, weight
        )
        return {"layers": second.layers, LOGITS: second.logit_shift, "weight": weight, "followed": followed}

    def _nearer(self, step: Step, group: Group) -> tuple[Tensor, Look]:
        """The group's images with or without their filter."""
        look, order = self._look(step, group.images), step.stage(ClassOrder)
        doubtful = belief_in(look.mix, look.skew, len(look.logits), look.shift) and not (order and order.ordered)
        if doubtful and group.unfiltered is not None:
            plain = self._look(step, group.unfiltered)
            if plain.deep_shift < look.deep_shift:
                return group.unfiltered, plain
        return group.images, look

    def _look(self, step: Step, images: Tensor) -> Look:
        summary, sample = step.source.summary, images[evenly(len(images), FIRST_LOOK)]
        # Without source images the variance is the sample's own, which for a single class lacks all that lies between.
        any_mix = Classes(torch.zeros_like(summary.prior), 1.0 if summary.count else 4.0, 1.0)
        first = self._pass(step, sample, step.source_weights, any_mix)
        mix, skew = class_mix(first.logits, summary.prior)
        inner = [(key, gap) for key, gap in first.gaps.items() if key != LOGITS]
        parts = first.gaps, dict(inner[len(inner) // 2 :])
        return Look(first.logits, mix, skew, *(unexplained(gaps, summary, mix, skew, len(sample)) for gaps in parts))

    def _pass(self, step: Step, images: Tensor, weights: Tensor, classes: Classes, weight: float = 1.0) -> Pass:
        """Corrects each layer, by a share `weight`, before the next one is measured."""
        summary, layers, gaps = step.source.summary, {}, {}

        def compare(key: str, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            source, mean = summary.layers[key], rows.mean(0)
            variance = source["variance"] if summary.count else rows.var(0, correction=0)
            follows = "offsets" in source
            reference = source["mean"] + classes.mix @ source["offsets"] if follows else source["mean"]
            between = source.get("between", UNKNOWN_CLASS_SHARE * variance)
            by_class = between * (classes.doubt if follows else classes.skew)
            sampling = variance * (1 / len(rows) + 1 / (summary.count or math.inf))
            gaps[key] = mean - reference, variance
            return reference, mean, weight * group_share(step, mean - reference, sampling, by_class)

        def correct(norm: NormLayer, values: Tensor) -> Affine | None:
            if norm.key in summary.layers and norm.key not in gaps and len(values) == len(images):
                reference, mean, share = compare(norm.key, image_moments(values))
                if share > 0:
                    layers[norm.key] = _towards(reference, mean, share)
            return layers.get(norm.key)

        logits, features = step.forward(images, weights, correct)
        if FEATURES in summary.layers:
            compare(FEATURES, features)
        shift = torch.zeros_like(logits[0])
        if LOGITS in summary.layers:
            reference, mean, share = compare(LOGITS, logits)
            shift = share * (reference - mean)
        return Pass(layers, shift, logits + shift, gaps)

    def _by_image(
        self, step: Step, present: list[int], places: Tensor, alone: Tensor, norm: NormLayer, values: Tensor
    ) -> Affine | None:
        source = step.source.summary.layers.get(norm.key)
        if source is None or len(values) != len(places):
            return None
        nothing = source["mean"].new_ones(values.shape[1]), source["mean"].new_zeros(values.shape[1])
        maps = [nothing if n == ALONE else self.memory["clusters"][n]["layers"].get(norm.key, nothing) for n in present]
        scale, shift = (torch.stack(column)[places] for column in zip(*maps, strict=True))
        if len(alone) and step.source.summary.count:
            own = image_moments(values.detach()[alone])
            share = self.single * single_share(step, signatures(step)[alone])
            scale[alone], shift[alone] = _towards(source["mean"], own, share[:, None])
        return scale, shift


def _towards(reference: Tensor, measured: Tensor, share: Tensor) -> Affine:
    """Undoes a share of the difference. Both hold the channels' means, then their mean squares."""
    (mean, square), (own_mean, own_square) = reference.chunk(2, -1), measured.chunk(2, -1)
    variance, own_variance = (square - mean.square()).clamp(min=0), (own_square - own_mean.square()).clamp(min=0)
    floor = 1e-3 * variance.mean() + 1e-12  # A channel that is dead on one side must not be scaled without bound.
    scale = ((variance + floor) / (variance + share * (own_variance - variance) + floor)).sqrt()
    return scale, mean - scale * (mean + share * (own_mean - mean))
