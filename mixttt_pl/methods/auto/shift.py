"""One shift of a stream: its sums, its candidates, their trial, and the choice that answers."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from mixttt_pl.common.tensors import on_host
from mixttt_pl.methods.auto import constants
from mixttt_pl.methods.auto.clusters import Cluster, Watch
from mixttt_pl.methods.auto.correction import Correction, Sums, fit_filter, spectral_gap
from mixttt_pl.methods.auto.frames import Frames
from mixttt_pl.methods.auto.learning import Learner
from mixttt_pl.methods.auto.passes import Answer, Passes
from mixttt_pl.methods.auto.settings import FilterSettings, MomentSettings
from mixttt_pl.methods.auto.statistics import Statistics, measure
from mixttt_pl.methods.auto.trial import Trial, extended

NONE, FILTER, STATISTICS, BOTH = "none", "filter", "statistics", "filter and statistics"


@dataclass(frozen=True)
class Candidate:
    correction: Correction = field(default_factory=Correction)
    statistics: Statistics = field(default_factory=Statistics)


@dataclass(frozen=True)
class Shift:
    """All that is known of the images that fell into one cluster.

    Args:
        share: Of the stream's latest images.
        count: Its novel images so far.
        candidates: By name. NONE needs no entry.
        visible: Whether it lies far enough from the source for any correction to be used.
        choice: The name of the candidate that answers.
        trial_ends: The count up to which all candidates run.
        next_trial: The count from which they run again.
        watches: By the name of the candidate whose pass each one sees.
    """

    cluster: Cluster
    share: float
    count: int = 0
    sums: Sums = field(default_factory=Sums)
    candidates: dict[str, Candidate] = field(default_factory=dict)
    trial: Trial | None = None
    visible: bool = False
    choice: str = NONE
    trial_ends: int = constants.TRIAL_IMAGES
    next_trial: int = constants.FIRST_RECHECK
    watches: dict[str, Watch] = field(default_factory=dict)
    learner: Learner | None = None

    @property
    def on_trial(self) -> bool:
        return self.count < self.trial_ends

    @property
    def measuring(self) -> bool:
        """Whether new images still change the correction."""
        return self.on_trial or (self.choice != NONE and self.count < constants.SETTLED_AFTER)

    @property
    def learns(self) -> bool:
        return self.learner is not None and not self.learner.vetoed

    @property
    def needs_own_pass(self) -> bool:
        return self.on_trial or self.choice == NONE

    @property
    def frozen(self) -> Correction:
        """The trial's winner, without learning."""
        return Correction() if self.choice == NONE else self.candidates[self.choice].correction

    @property
    def correction(self) -> Correction:
        return replace(self.frozen, weights=self.learner.weights) if self.learner and self.learns else self.frozen

    def needs_learning(self, passes: Passes) -> bool:
        """Whether learning should start. The winner counts too, since a model that has collapsed agrees with itself."""
        if self.learner or not (self.trial and self.on_trial and self.visible):
            return False
        share = passes.of_source_agreement(constants.LEARN_BELOW)
        return any(self.trial.matches_below(share, candidate) for candidate in (0, self.trial.winner()))

    def child(self, cluster: Cluster, share: float) -> "Shift":
        """A part of it that turned out to be a shift of its own. It starts from these sums, and gets a new trial."""
        sums = replace(self.sums, count=min(self.sums.count, constants.INHERITED))
        return Shift(cluster, share, sums=sums, candidates=self.candidates)

    def counted(self, images: int) -> "Shift":
        """After so many more novel images.

        A visible shift that has no winner stays on trial for longer: the lead may be small, or its first images of few
        classes. At a recheck, the old evidence keeps twice the weight of the new.
        """
        count = self.count + images
        undecided = self.on_trial and self.visible and self.choice == NONE and not self.learns
        if undecided and self.trial_ends <= count < constants.LONGEST_TRIAL:
            return replace(self, count=count, trial_ends=count + 1)
        if count < self.next_trial:
            return replace(self, count=count)
        trial = self.trial and self.trial.faded(2 * constants.RECHECK_IMAGES)
        ends, next_trial = count + constants.RECHECK_IMAGES, count + min(3 * count, constants.LONGEST_UNCHECKED)
        return replace(self, count=count, trial=trial, trial_ends=ends, next_trial=next_trial)


def candidate_names(passes: Passes) -> list[str]:
    """What this model and this knowledge of the source allow, besides NONE."""
    if not passes.summary.count:
        return [STATISTICS] if passes.keys else []
    if not passes.keys:
        return [FILTER]
    # A classifier's statistics take up to three passes each. Other tasks take one, and can afford the filter alone.
    return [STATISTICS, BOTH] if passes.task.one_label else [FILTER, STATISTICS, BOTH]


def studied(
    shift: Shift, frames: Frames, own: Answer | None, passes: Passes, filtering: FilterSettings, moments: MomentSettings
) -> tuple[Shift, dict[str, Answer]]:
    """Adds novel frames to the sums, fits the candidates again and, on trial, scores them. Also gives their answers.

    On trial those are thinned, since several sets of large masks would take far more memory than inference.

    Args:
        own: The unadapted model's answer, which a shift on trial needs.
    """
    sums, weight = shift.sums.with_frames(frames, passes.summary)
    distance, share = spectral_gap(shift.cluster.members, passes.summary)
    found = fit_filter(sums, share, passes.summary, filtering)
    candidates, answers, probes = dict(shift.candidates), {NONE: own} if own else {}, dict[str, Tensor]()

    def fit(name: str) -> None:
        correction, statistics = Correction(None if name == STATISTICS else found), Statistics()
        if name == FILTER:
            answers[name] = passes.answer(frames, correction)
        else:
            old, images = candidates.get(name, Candidate()).statistics, passes.filtered(frames, correction.filter)
            statistics, layers, answers[name] = measure(passes, old, images, weight, moments.follow)
            correction = replace(correction, layers=layers)
        if shift.on_trial:
            answers[name] = answers[name]._replace(logits=passes.task.thinned(answers[name].logits))
        candidates[name] = Candidate(correction, statistics)

    if not shift.on_trial:
        fit(shift.choice)
        return replace(shift, sums=sums, candidates=candidates), answers
    names, visible = candidate_names(passes), distance > constants.SMALLEST_SPECTRAL_SHIFT
    if STATISTICS in names:
        fit(STATISTICS)
        visible |= candidates[STATISTICS].statistics.size > constants.SMALLEST_SHIFT
        if not visible:
            return replace(shift, sums=sums, candidates=candidates, visible=False, choice=NONE), answers
    for name in (NONE, *names):
        if name in (FILTER, BOTH) and found is None:  # Without a filter, it is another candidate.
            same = NONE if name == FILTER else STATISTICS
            candidates[name], probes[name] = candidates.get(same, Candidate()), probes[same]
            answers[name] = answers[same]
            continue
        if name not in answers:
            fit(name)
        probes[name] = passes.probed(frames, candidates.get(name, Candidate()).correction, answers[name].logits)
    trial = extended(shift.trial, passes.task, on_host(torch.stack(list(probes.values()))))
    if passes.task.one_label and passes.keys and (rate := passes.of_source_agreement(1)):
        trial = trial.against(rate, passes.comparable_prior())
    if not visible:
        # Without norm layers to measure, a shift that the spectrum misses shows in the model's loss of agreement.
        even = passes.task.one_label and not trial.skewed(passes.comparable_prior())
        least = constants.LEARN_BELOW if even else constants.VISIBLE_BELOW
        visible = trial.matches_below(passes.of_source_agreement(least))
    choice = list(probes)[trial.winner() if visible else 0]
    return replace(shift, sums=sums, candidates=candidates, trial=trial, visible=visible, choice=choice), answers
