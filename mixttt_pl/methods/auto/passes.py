"""Runs the model under a correction."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mixttt_pl.common.augment import translated
from mixttt_pl.common.spectrum import gain_at
from mixttt_pl.common.tensors import precise
from mixttt_pl.loop.step import Step
from mixttt_pl.methods.auto import constants
from mixttt_pl.methods.auto.correction import Correction, Filter
from mixttt_pl.methods.auto.frames import Frames
from mixttt_pl.methods.auto.trial import compared
from mixttt_pl.models.norms import Affine, NormLayer
from mixttt_pl.models.private import Overrides, classify
from mixttt_pl.source.summary import Summary


class Answer(NamedTuple):
    """Logits, and N x C activations from a few depths, in which a change of style shows."""

    logits: Tensor
    activations: list[Tensor]

    def rows(self, mask: np.ndarray) -> "Answer":
        return self if mask.all() else Answer(self.logits[mask], [values[mask] for values in self.activations])


def kept_classes(summary: Summary) -> np.ndarray:
    """A mask of the classes that the source has not shown to change in the mirror."""
    kept, tried = np.array(summary.mirror_counts or [[0, 0]] * len(summary.prior)).T
    return (tried < constants.FEWEST_MIRRORED) | (kept >= constants.MIRROR_KEEPS * tried)


class Passes:
    """A step's model with the summary of its source."""

    def __init__(self, step: Step) -> None:
        model, summary = step.model, step.source.summary
        self.model, self.summary, self.task, self._graphs = model, summary, model.task, step.graphs
        self.keys = [norm.key for norm in model.norms if norm.key in summary.layers]
        """The norm layers whose statistics can be corrected."""
        self._watched = {self.keys[int(depth * len(self.keys))] for depth in constants.WATCHED_DEPTHS if self.keys}

    def answer(self, frames: Frames, correction: Correction) -> Answer:
        found, size = correction.filter, len(frames) * self.model.inspect(frames.images)

        def work(given: Tensor) -> Answer:
            return self.run(given if found is None else self._through(found, given), correction)

        reads = self.summary, found, correction.weights, *correction.layers.values()
        return self._graphs.run(work, [frames.images if found is None else frames.coefficients], "answer", reads, size)

    def filtered(self, frames: Frames, found: Filter | None) -> Tensor:
        return frames.images if found is None else self._through(found, frames.coefficients)

    def _through(self, found: Filter, coefficients: Tensor) -> Tensor:
        return self.summary.spectrum.filter(coefficients, gain_at(found.gain, self.summary.shape[1:]), found.offset)

    def run(self, filtered: Tensor, correction: Correction) -> Answer:
        """On images that have been through the correction's filter.

        A CPU takes large images a few at a time. That changes the rounding, so the model's own logits are not made so.
        """
        size = max(1, torch.get_num_threads() * constants.VALUES_FOR_A_THREAD // filtered[0].numel())
        parts = filtered.split(size) if filtered.is_cpu and (correction.filter or correction.layers) else [filtered]
        answers = [self.run_with(p, lambda norm, _: correction.layers.get(norm.key), correction.weights) for p in parts]
        if len(answers) == 1:
            return answers[0]
        logits, *activations = map(torch.cat, zip(*((one.logits, *one.activations) for one in answers), strict=True))
        return Answer(logits, activations)

    def run_with(
        self, images: Tensor, correct: Callable[[NormLayer, Tensor], Affine | None], weights: Tensor | None = None
    ) -> Answer:
        if not self.keys:
            logits, features = self.model.run(self.model.with_features, images, overrides=Overrides(weights))
            return Answer(logits, [features])
        means: dict[str, Tensor] = {}

        def watch_and_correct(norm: NormLayer, values: Tensor) -> Affine | None:
            if norm.key in self._watched and norm.key not in means and len(values) == len(images):
                places = list(range(2, values.ndim))
                means[norm.key] = precise(values.mean(places) if places else values.clone())
            return correct(norm, values)

        logits = self.model.run(classify, images, overrides=Overrides(weights, correction=watch_and_correct))
        return Answer(logits, list(means.values()))

    @property
    def mirrors(self) -> bool:
        """Whether the probe is the mirror image. A classifier of digits, text or an unknown source gets a move."""
        keeps = self.summary.mirror_agreement >= constants.MIRROR_KEEPS and bool(kept_classes(self.summary).any())
        return keeps or self.task.spatial

    def of_source_agreement(self, share: float) -> float | None:
        """That share of the rate at which source images keep their class under the probe, if it is known."""
        agreement = self.summary.mirror_agreement if self.mirrors else self.summary.translation_agreement
        return None if agreement is None or not self.summary.count else share * agreement

    def probed(self, frames: Frames, correction: Correction, logits: Tensor) -> Tensor:
        """`compared` rows: these logits against those of a second view, which an accurate model classifies alike."""
        images, task = self.filtered(frames, correction.filter), self.task
        second = task.thinned(self.run(images.flip(3) if self.mirrors else translated(images), correction).logits)
        return compared(task, self._comparable(task.thinned(logits)), self._comparable(task.unflipped(second)))

    def comparable_prior(self) -> np.ndarray:
        """The source's shares of the classes that `probed` tells apart."""
        return self._comparable(torch.from_numpy(self.summary.host_prior).log()[None]).exp()[0].numpy()

    def _comparable(self, logits: Tensor) -> Tensor:
        """With the classes that the mirror confuses on the source, such as left and right arrows, joined into one."""
        kept = kept_classes(self.summary)
        if not (self.mirrors and self.task.one_label) or kept.all():
            return logits
        return torch.cat([logits[:, kept], logits[:, ~kept].logsumexp(1, keepdim=True)], 1)
