"""Runs the model under a correction."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from mixttt_pl.common.augment import translated
from mixttt_pl.common.tensors import in_parts, precise
from mixttt_pl.loop.step import Step
from mixttt_pl.methods.auto import constants
from mixttt_pl.methods.auto.correction import Correction, Filter
from mixttt_pl.methods.auto.frames import Frames
from mixttt_pl.methods.auto.trial import compared
from mixttt_pl.models import norms
from mixttt_pl.models.norms import Affine, NormLayer
from mixttt_pl.models.private import Overrides, classify
from mixttt_pl.source.summary import Summary

Item = TypeVar("Item")
Result = TypeVar("Result")


class Answer(NamedTuple):
    """Logits, and N x C activations from a few depths, in which a change of style shows."""

    logits: Tensor
    activations: list[Tensor]

    def rows(self, mask: np.ndarray) -> "Answer":
        return self if mask.all() else Answer(self.logits[mask], [values[mask] for values in self.activations])


def _joined(answers: list[Answer]) -> Answer:
    if len(answers) == 1:
        return answers[0]
    logits, *activations = map(torch.cat, zip(*((one.logits, *one.activations) for one in answers), strict=True))
    return Answer(logits, activations)


def kept_classes(summary: Summary) -> np.ndarray:
    """A mask of the classes that the source has not shown to change in the mirror."""
    kept, tried = np.array(summary.mirror_counts or [[0, 0]] * len(summary.prior)).T
    return (tried < constants.FEWEST_MIRRORED) | (kept >= constants.MIRROR_KEEPS * tried)


class MixedRows(Exception):
    """A layer got rows that are not the images, as when a model also runs on tiles, so passes cannot be stacked."""


def in_stacks(work: Callable[[list[Item]], list[Result]], items: list[Item], images: Tensor) -> list[Result]:
    """`work` makes a pass over the images for each item. It gets all at once in a small call, and else one by one."""
    if len(items) > 1 and images.numel() <= constants.STACKED_VALUES:
        with suppress(MixedRows):
            return work(items)
    return [result for item in items for result in work([item])]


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
            if found is None:
                return self.run(given, correction)
            return _joined([self.run(found.apply(self.summary.spectrum, part), correction) for part in in_parts(given)])

        reads = self.summary, found, correction.weights, *correction.layers.values()
        return self._graphs.run(work, [frames.images if found is None else frames.coefficients], "answer", reads, size)

    def filtered(self, frames: Frames, found: Filter | None) -> Tensor:
        return frames.images if found is None else found.apply(self.summary.spectrum, frames.coefficients)

    def run(self, filtered: Tensor, correction: Correction) -> Answer:
        """On images that have been through the correction's filter.

        A CPU takes large images a few at a time. That changes the rounding, so the model's own logits are not made so.
        """
        parts = in_parts(filtered) if correction.filter or correction.layers else [filtered]
        layers, weights = correction.layers, correction.weights
        return _joined([self._run(part, lambda norm, _: layers.get(norm.key), weights) for part in parts])

    def run_stacked(self, inputs: list[Tensor], correct: norms.Correction) -> list[Answer]:
        """One pass over K inputs of N images each. `correct` gives K x C maps, a row for each input."""

        def for_images(norm: NormLayer, values: Tensor) -> Affine | None:
            if (maps := correct(norm, values)) is None or rows == 1:
                return maps
            if len(inputs) == 1:
                return maps[0][0], maps[1][0]
            if values.shape[0] != rows:
                raise MixedRows
            return maps if each == 1 else (maps[0].repeat_interleave(each, 0), maps[1].repeat_interleave(each, 0))

        each, rows = len(inputs[0]), len(inputs) * len(inputs[0])
        logits, activations = self._run(torch.cat(inputs) if len(inputs) > 1 else inputs[0], for_images)
        parts = (values.chunk(len(inputs)) for values in (logits, *activations))
        return [Answer(logits, activations) for logits, *activations in zip(*parts, strict=True)]

    def _run_each(self, inputs: list[Tensor], corrections: list[Correction]) -> list[Answer]:
        """As `run` for each input, in one pass. No correction may have weights."""

        def correct(norm: NormLayer, _: Tensor) -> Affine | None:
            maps = [one.layers.get(norm.key) for one in corrections]
            if (some := next(filter(None, maps), None)) is None:
                return None
            identity = torch.ones_like(some[0]), torch.zeros_like(some[1])
            scales, shifts = zip(*(one or identity for one in maps), strict=True)
            return torch.stack(scales), torch.stack(shifts)

        return self.run_stacked(inputs, correct) if len(inputs) > 1 else [self.run(inputs[0], corrections[0])]

    def _run(self, images: Tensor, correct: norms.Correction, weights: Tensor | None = None) -> Answer:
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

    def probed(self, frames: Frames, corrections: list[Correction], logits: list[Tensor]) -> Tensor:
        """For each correction, `compared` rows: its logits against those of a second view, which should be alike."""
        task = self.task

        def second_logits(stack: list[Correction]) -> list[Tensor]:
            images = (self.filtered(frames, one.filter) for one in stack)
            views = [one.flip(3) if self.mirrors else translated(one) for one in images]
            return [task.unflipped(task.thinned(answer.logits)) for answer in self._run_each(views, stack)]

        pairs = zip(map(task.thinned, logits), in_stacks(second_logits, corrections, frames.images), strict=True)
        return torch.stack([compared(task, *map(self._comparable, pair)) for pair in pairs])

    def comparable_prior(self) -> np.ndarray:
        """The source's shares of the classes that `probed` tells apart."""
        return self._comparable(torch.from_numpy(self.summary.host_prior).log()[None]).exp()[0].numpy()

    def _comparable(self, logits: Tensor) -> Tensor:
        """With the classes that the mirror confuses on the source, such as left and right arrows, joined into one."""
        kept = kept_classes(self.summary)
        if not (self.mirrors and self.task.one_label) or kept.all():
            return logits
        return torch.cat([logits[:, kept], logits[:, ~kept].logsumexp(1, keepdim=True)], 1)
