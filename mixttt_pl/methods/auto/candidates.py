"""The corrections that compete for a shift, and how new frames change them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from mixttt_pl.methods.auto.correction import Correction, Filter, Weight
from mixttt_pl.methods.auto.frames import Frames
from mixttt_pl.methods.auto.passes import Answer, Passes, in_stacks
from mixttt_pl.methods.auto.statistics import Statistics, measure

NONE, FILTER, STATISTICS, BOTH = "none", "filter", "statistics", "filter and statistics"
WITHOUT_FILTER = {FILTER: NONE, BOTH: STATISTICS}
"""What a candidate amounts to while there is no filter."""


@dataclass(frozen=True)
class Candidate:
    correction: Correction = field(default_factory=Correction)
    statistics: Statistics = field(default_factory=Statistics)


class Fitted(NamedTuple):
    candidate: Candidate
    answer: Answer


def candidate_names(passes: Passes) -> list[str]:
    """What this model and this knowledge of the source allow, besides NONE."""
    if not passes.summary.count:
        return [STATISTICS] if passes.keys else []
    if not passes.keys:
        return [FILTER]
    # A classifier's statistics take up to three passes each. Other tasks take one, and can afford the filter alone.
    return [STATISTICS, BOTH] if passes.task.one_label else [FILTER, STATISTICS, BOTH]


@dataclass(frozen=True)
class Fitting:
    """Adds a call's `frames` to the `old` candidates, with the filter that was `found` for them.

    Args:
        follow: How far the statistics' reference follows the predicted labels.
        thinned: Thin the answers, since several sets of large masks would take far more memory than inference.
    """

    passes: Passes
    frames: Frames
    old: dict[str, Candidate]
    found: Filter | None
    weight: Weight
    follow: float
    thinned: bool

    def __call__(self, names: list[str]) -> dict[str, Fitted]:
        fitted = {}
        if FILTER in names:
            correction = Correction(self.found)
            fitted[FILTER] = self._kept(Candidate(correction), self.passes.answer(self.frames, correction))
        others = [name for name in names if name != FILTER]
        return fitted | dict(zip(others, in_stacks(self._measured, others, self.frames.images), strict=True))

    def _measured(self, names: list[str]) -> list[Fitted]:
        filters = [self.found if name == BOTH else None for name in names]
        olds = [self.old.get(name, Candidate()).statistics for name in names]
        inputs = [self.passes.filtered(self.frames, one) for one in filters]
        results = zip(filters, measure(self.passes, olds, inputs, self.weight, self.follow), strict=True)
        return [self._kept(Candidate(Correction(one, made.layers), new), made.answer) for one, (new, made) in results]

    def _kept(self, candidate: Candidate, answer: Answer) -> Fitted:
        logits = self.passes.task.thinned(answer.logits) if self.thinned else answer.logits
        return Fitted(candidate, answer._replace(logits=logits))
