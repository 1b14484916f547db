"""Runs the model under a correction."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from torch import Tensor

from mixttt_pl.adaptation.augment import translated
from mixttt_pl.adaptation.auto import constants
from mixttt_pl.adaptation.auto.correction import Correction, Filter
from mixttt_pl.adaptation.auto.frames import Frames
from mixttt_pl.adaptation.auto.mirror import kept_classes
from mixttt_pl.adaptation.model import PrivateModel, Setting, classify
from mixttt_pl.adaptation.norms import Affine, NormLayer
from mixttt_pl.adaptation.objectives.base import precise
from mixttt_pl.adaptation.spectrum import gain_at
from mixttt_pl.adaptation.summary import Summary


class Answer(NamedTuple):
    """N x classes logits, and N x C activations from a few depths, in which a change of style shows."""

    logits: Tensor
    activations: list[Tensor]

    def rows(self, mask: np.ndarray) -> "Answer":
        return self if mask.all() else Answer(self.logits[mask], [values[mask] for values in self.activations])


class Passes:
    """A model with the summary of its source."""

    def __init__(self, model: PrivateModel, summary: Summary) -> None:
        self.model, self.summary = model, summary
        self.keys = [norm.key for norm in model.norms if norm.key in summary.layers]
        """The norm layers whose statistics can be corrected."""
        self._watched = {self.keys[int(depth * len(self.keys))] for depth in constants.WATCHED_DEPTHS if self.keys}

    def answer(self, frames: Frames, correction: Correction) -> Answer:
        return self.run(self.filtered(frames, correction.filter), correction)

    def filtered(self, frames: Frames, found: Filter | None) -> Tensor:
        if found is None:
            return frames.images
        return self.summary.spectrum.filter(
            frames.coefficients, gain_at(found.gain, self.summary.shape[1:]), found.offset
        )

    def run(self, filtered: Tensor, correction: Correction) -> Answer:
        """On images that have been through the correction's filter."""
        return self.run_with(filtered, lambda norm, _: correction.layers.get(norm.key), correction.weights)

    def run_with(
        self, images: Tensor, correct: Callable[[NormLayer, Tensor], Affine | None], weights: Tensor | None = None
    ) -> Answer:
        if not self.keys:
            logits, features = self.model.run(self.model.with_features, images, setting=Setting(weights))
            return Answer(logits, [features])
        means: dict[str, Tensor] = {}

        def watch_and_correct(norm: NormLayer, values: Tensor) -> Affine | None:
            if norm.key in self._watched and norm.key not in means and len(values) == len(images):
                means[norm.key] = precise(
                    values.mean(list(range(2, values.ndim))) if values.ndim > 2 else values.clone()
                )
            return correct(norm, values)

        logits = self.model.run(classify, images, setting=Setting(weights, correction=watch_and_correct))
        return Answer(logits, list(means.values()))

    @property
    def mirrors(self) -> bool:
        """Whether the probe is the mirror image. Digits, text and an unknown source get a translation."""
        return self.summary.mirror_agreement >= constants.MIRROR_KEEPS and bool(kept_classes(self.summary).any())

    def of_source_agreement(self, share: float) -> float | None:
        """That share of the rate at which source images keep their class under the probe, if it is known."""
        agreement = self.summary.mirror_agreement if self.mirrors else self.summary.translation_agreement
        return None if agreement is None else share * agreement

    def probe(self, images: Tensor) -> Tensor:
        """A second view, which an accurate model classifies as it does the first."""
        return images.flip(3) if self.mirrors else translated(images)

    def comparable(self, probabilities: np.ndarray) -> np.ndarray:
        """... x classes probabilities, in which the classes that the probe confuses on the source count as one."""
        kept = kept_classes(self.summary)
        if not self.mirrors or kept.all():
            return probabilities
        return np.concatenate([probabilities[..., kept], probabilities[..., ~kept].sum(-1, keepdims=True)], -1)
