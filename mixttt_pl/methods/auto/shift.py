"""One shift of a stream: its sums, its candidates, their trial, and the choice that answers."""

from dataclasses import dataclass, field, replace
from typing import Any

from mixttt_pl.common.tensors import on_host
from mixttt_pl.methods.auto import constants
from mixttt_pl.methods.auto.candidates import (
    NONE,
    STATISTICS,
    WITHOUT_FILTER,
    Candidate,
    Fitted,
    Fitting,
    candidate_names,
)
from mixttt_pl.methods.auto.clusters import Cluster, Watch
from mixttt_pl.methods.auto.correction import Correction, Sums, fit_filter, spectral_gap
from mixttt_pl.methods.auto.frames import Frames
from mixttt_pl.methods.auto.learning import Learner
from mixttt_pl.methods.auto.passes import Answer, Passes
from mixttt_pl.methods.auto.settings import FilterSettings, MomentSettings
from mixttt_pl.methods.auto.trial import Trial, extended


@dataclass(frozen=True)
class Shift:
    """All that is known of the images that fell into one cluster.

    Args:
        share: Of the stream's latest images.
        count: Its novel images so far.
        candidates: By name. NONE needs no entry.
        visible: Whether it lies far enough from the source for any correction to be used.
        choice: The name of the candidate that answers.
        trial_ends: The count up to which candidates are scored.
        next_trial: The count from which the choice is checked again.
        defending: Whether only a settled winner, as it stands, is on trial against no correction.
        defence: That trial, which has none of the earlier evidence.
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
    defending: bool = False
    defence: Trial | None = None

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
        classes. A recheck ends with the winner's defence if it clearly leads there. Otherwise all candidates run again.
        """
        count = self.count + images
        shift = replace(self, count=count)
        if self.defending and not shift.on_trial:
            shift = replace(shift, defending=False, defence=None)
            return shift if self.defence and self.defence.winner() else shift._reopened()
        undecided = self.on_trial and self.visible and self.choice == NONE and not self.learns
        if undecided and self.trial_ends <= count < constants.LONGEST_TRIAL:
            return replace(shift, trial_ends=count + 1)
        if count < self.next_trial:
            return shift
        shift = replace(shift, next_trial=count + min(3 * count, constants.LONGEST_UNCHECKED))
        if self.choice == NONE:
            return shift._reopened()
        return replace(shift, trial_ends=count + constants.RECHECK_IMAGES, defending=True)

    def _reopened(self) -> "Shift":
        """The old evidence keeps twice the weight of the new, which may be of a single class."""
        trial = self.trial and self.trial.faded(2 * constants.RECHECK_IMAGES)
        return replace(self, trial=trial, trial_ends=self.count + constants.RECHECK_IMAGES)


def studied(
    shift: Shift, frames: Frames, own: Answer | None, passes: Passes, filtering: FilterSettings, moments: MomentSettings
) -> tuple[Shift, dict[str, Answer]]:
    """Adds novel frames to the sums, fits the candidates again and, on trial, scores them. Also gives their answers.

    Args:
        own: The unadapted model's answer, which a shift on trial needs.
    """
    if shift.defending and own:
        return _defended(shift, frames, own, passes)
    sums, weight = shift.sums.with_frames(frames, passes.summary)
    distance, share = spectral_gap(shift.cluster.members, passes.summary)
    found = fit_filter(sums, share, passes.summary, filtering)
    found = found.beyond_scenes() if found and passes.task.spatial else found
    fit = Fitting(passes, frames, shift.candidates, found, weight, moments.follow, thinned=shift.on_trial)

    def after(new: dict[str, Fitted], **changes: Any) -> tuple[Shift, dict[str, Answer]]:
        candidates = shift.candidates | {name: one.candidate for name, one in new.items() if name != NONE}
        return replace(shift, sums=sums, candidates=candidates, **changes), {n: one.answer for n, one in new.items()}

    fitted = {NONE: Fitted(Candidate(), own)} if own else {}
    if not shift.on_trial:
        return after(fitted | fit([shift.choice]))
    names, visible = [NONE, *candidate_names(passes)], distance > constants.SMALLEST_SPECTRAL_SHIFT
    same = {name: name if found else WITHOUT_FILTER.get(name, name) for name in names}
    distinct = [name for name in names if same[name] == name]
    if STATISTICS in names:
        # The others are needed only if the shift is visible. Where it was, they are fitted in the same passes.
        fitted |= fit(distinct[1:] if shift.visible else [STATISTICS])
        visible |= fitted[STATISTICS].candidate.statistics.size > constants.SMALLEST_SHIFT
        if not visible:
            return after({name: fitted[name] for name in (NONE, STATISTICS)}, visible=False, choice=NONE)
    fitted |= fit([name for name in distinct if name not in fitted])
    entrants = {name: (fitted[name].candidate.correction, fitted[name].answer) for name in distinct}
    trial = _scored(shift.trial, passes, frames, entrants, list(same.values()))
    if not visible:
        # Without norm layers to measure, a shift that the spectrum misses shows in the model's loss of agreement.
        even = passes.task.one_label and not trial.skewed(passes.comparable_prior())
        least = constants.LEARN_BELOW if even else constants.VISIBLE_BELOW
        visible = trial.matches_below(passes.of_source_agreement(least))
    choice = names[trial.winner() if visible else 0]
    return after({name: fitted[same[name]] for name in names}, trial=trial, visible=visible, choice=choice)


def _defended(shift: Shift, frames: Frames, own: Answer, passes: Passes) -> tuple[Shift, dict[str, Answer]]:
    """Scores a settled winner against no correction, in four passes."""
    answers = {NONE: own, shift.choice: passes.answer(frames, shift.frozen)}
    entrants = {NONE: (Correction(), own), shift.choice: (shift.frozen, answers[shift.choice])}
    return replace(shift, defence=_scored(shift.defence, passes, frames, entrants, list(entrants))), answers


def _scored(
    trial: Trial | None,
    passes: Passes,
    frames: Frames,
    entrants: dict[str, tuple[Correction, Answer]],
    names: list[str],
) -> Trial:
    """With these frames. `names` has, for each of the trial's candidates, the entrant that it amounts to."""
    corrections, answers = zip(*entrants.values(), strict=True)
    probes = on_host(passes.probed(frames, list(corrections), [answer.logits for answer in answers]))
    trial = extended(trial, passes.task, probes[[list(entrants).index(name) for name in names]])
    if passes.task.one_label and passes.keys and (rate := passes.of_source_agreement(1)):
        return trial.against(rate, passes.comparable_prior())
    return trial
