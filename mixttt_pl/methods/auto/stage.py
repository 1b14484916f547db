"""`auto` and `align`: sort a call's images into shifts, let each shift's candidates compete, answer with the winner."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mixttt_pl.loop.stage import Findings, Frozen, Predict, Referee
from mixttt_pl.loop.step import Step
from mixttt_pl.methods.auto import account, constants
from mixttt_pl.methods.auto.candidates import NONE, candidate_names
from mixttt_pl.methods.auto.clusters import Block, Watch
from mixttt_pl.methods.auto.correction import Correction
from mixttt_pl.methods.auto.frames import Frames, read_frames, without_repeats
from mixttt_pl.methods.auto.learning import Learner, can_learn
from mixttt_pl.methods.auto.passes import Answer, Passes
from mixttt_pl.methods.auto.plain import from_plain, to_plain
from mixttt_pl.methods.auto.routing import STRAY, after_change, by_history, regrouped, route, with_room
from mixttt_pl.methods.auto.settings import FilterSettings, MomentSettings, TeacherSettings
from mixttt_pl.methods.auto.shift import Shift, studied


@dataclass
class Auto(Referee):
    """Corrects each shift of a stream where a trial shows that this helps. With `SelfTraining`, transformers learn.

    Its memory holds the `shifts`, the `strays` and the images `seen`. All are immutable, and none holds an image.
    """

    filter: FilterSettings = field(default_factory=FilterSettings)
    moments: MomentSettings = field(default_factory=MomentSettings)
    teacher: TeacherSettings = field(default_factory=TeacherSettings)

    revision = 10
    uses_source = True
    outlives_weights = True
    in_place = False
    any_task = True
    checks_values = True

    @property
    def shifts(self) -> list[Shift]:
        return self.memory.get("shifts", [])

    def observe(self, step: Step) -> None:
        """Measures and answers in the same passes. `predict` hands that answer on."""
        passes = Passes(step)
        frames, seen = without_repeats(read_frames(step.filtered, passes.summary), self.memory.get("seen"))
        shifts, strays, routes = regrouped(self.shifts, self.memory.get("strays"), frames)
        parts: list[tuple[np.ndarray, Tensor]] = []
        # One pass serves all images that may get the model's own logits, which are then exactly its own.
        plain = np.array([shift.needs_own_pass for shift in shifts] + [True])[routes]
        if plain.any():
            unadapted = passes.answer(frames[plain], Correction())
            parts += [(routes == STRAY, unadapted.rows(routes[plain] == STRAY).logits)] if STRAY in routes else []
        for place in sorted(set(routes.tolist()) - {STRAY}):
            rows = routes == place
            own = unadapted.rows(rows[plain]) if shifts[place].needs_own_pass else None
            shift, answer = self._advanced(step, passes, shifts[place], frames[rows], own)
            if answer is None:
                own = own or passes.answer(frames[rows], Correction())
                shifts, place = after_change(shifts, place, frames[rows], own, step.task, set(routes.tolist()))
                routes[rows] = place
                shift, answer = self._advanced(step, passes, shifts[place], frames[rows], own, watching=False)
            assert answer is not None
            shifts[place] = shift
            parts.append((rows, answer))
        step.notes[self.name] = _gathered(parts), routes, shifts
        self.memory = {"shifts": with_room(shifts, 0), "strays": strays, "seen": seen}

    def predict(self, step: Step, images: Tensor, inner: Predict) -> Tensor:
        """Other views of the step's images, and images that were not observed, get the corrections as they stand."""
        logits, routes, shifts = step.notes.get(self.name, (None, None, self.shifts))
        if logits is not None and images is step.filtered:
            return logits
        passes = Passes(step)
        frames = read_frames(images, passes.summary)
        if routes is None:
            routes = self._routes(step, frames) if images is step.filtered else self.routes(step)
        corrections = {k: Correction() if k == STRAY else shifts[k].correction for k in set(routes.tolist())}
        return _gathered([(routes == k, passes.answer(frames[routes == k], c).logits) for k, c in corrections.items()])

    def routes(self, step: Step, past: bool = False) -> np.ndarray:
        """For each of the step's images, the place of its shift among `shifts`, or STRAY.

        Images from the stream's `past`, and those of an offline method, may be of any shift, and all get the likeliest.
        """
        return self._routes(step, read_frames(step.filtered, step.source.summary), past)

    def findings(self, steps: list[Step], past: bool) -> Findings:
        summary, routes, signatures = steps[0].source.summary, [], []
        for step in steps:
            frames = read_frames(step.filtered, summary)
            routes.append(self._routes(step, frames, past))
            signatures.append(frames.signatures)
        return account.findings(self.shifts, np.concatenate(routes), np.concatenate(signatures), summary)

    def batches(self, step: Step, batches: Iterable[Tensor]) -> Iterable[Tensor]:
        """Each shift has taken its own steps."""
        return ()

    def export(self, step: Step, frozen: Frozen) -> list[Frozen]:
        return account.exports(step, self.shifts, self.routes(step, past=True) if len(step.images) else None, frozen)

    def preview(self, step: Step) -> dict[str, Tensor]:
        passes, routes, images = Passes(step), self.routes(step), step.filtered.clone()
        frames = read_frames(step.filtered, passes.summary)
        for place in set(routes.tolist()) - {STRAY}:
            images[routes == place] = passes.filtered(frames[routes == place], self.shifts[place].correction.filter)
        return {"filtered": images}

    def plan(self, step: Step) -> str:
        return account.plan(step, mixes=self.teacher.mixing > 0)

    def saved_memory(self) -> dict[str, Any]:
        return to_plain(self.memory)

    def load_memory(self, saved: dict[str, Any]) -> None:
        self.memory = from_plain(saved)

    def _routes(self, step: Step, frames: Frames, past: bool = False) -> np.ndarray:
        anywhere = past or step.parts.schedule.offline
        return route(by_history(self.shifts) if anywhere else self.shifts, frames, strays=not anywhere)

    def _advanced(
        self, step: Step, passes: Passes, shift: Shift, frames: Frames, own: Answer | None, watching: bool = True
    ) -> tuple[Shift, Tensor | None]:
        """The shift after these frames of it, and their logits; None if they show that the shift has changed.

        Args:
            own: The unadapted model's answer, where the shift needs it.
        """
        answers, novel, watched = {NONE: own} if own else {}, frames.novel, NONE if shift.on_trial else shift.choice
        if novel.any() and shift.measuring and candidate_names(passes):
            stride = math.ceil(novel.sum() / constants.TRIAL_IMAGES)  # A very large call is sampled evenly.
            rows = novel & (novel.cumsum() % stride == 0)
            shift, found = studied(shift, frames[rows], own and own.rows(rows), passes, self.filter, self.moments)
            answers = found if rows.all() else answers
        if shift.needs_learning(passes) and can_learn(step):
            shift = replace(shift, learner=Learner.start(step))
        thinned = own and shift.choice in answers and answers[shift.choice].logits.shape != own.logits.shape
        if thinned or shift.choice not in answers:
            answers[shift.choice] = passes.answer(frames, shift.frozen)
        if novel.any():
            # A change of class shows best in the fullest correction's logits: the model's own may have collapsed.
            seen = answers[watched]._replace(logits=list(answers.values())[-1].logits)
            block = Block.of(frames[novel], seen.rows(novel), step.task)
            if (watch := shift.watches.get(watched, Watch()).with_block(block, alarm=watching)) is None:
                return shift, None
            shift = replace(shift, watches=shift.watches | {watched: watch})
            if len(answers) == 1 and not shift.learns and np.isfinite(block.labels).all():
                step.trace.known_finite += block.count
        frozen = logits = answers[shift.choice].logits
        if shift.learner and shift.learns:
            learner, images = shift.learner, passes.filtered(frames, shift.frozen.filter)
            if shift.on_trial and novel.sum() > constants.UPDATE_IMAGES:
                # The first steps gain most, so early on a call is learnt from once before any of it is answered.
                learner, _ = learner.advanced(step, passes, images, novel, self.teacher)
            learner, learnt = learner.advanced(step, passes, images, novel, self.teacher)
            learner = learner.checked(learnt[novel], frozen[novel])
            shift, logits = replace(shift, learner=learner), frozen if learner.vetoed else learnt
            step.weights.copy_(step.source_weights if learner.vetoed else learner.weights)
            step.trace.resets += learner.vetoed
        return shift.counted(int(novel.sum())), logits


def _gathered(parts: list[tuple[np.ndarray, Tensor]]) -> Tensor:
    """The logits of a call, from those of each mask of its rows."""
    if len(parts) == 1:
        return parts[0][1]
    rows = np.concatenate([mask.nonzero()[0] for mask, _ in parts])
    return torch.cat([logits for _, logits in parts])[rows.argsort()]
