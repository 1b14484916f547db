"""What can be said of a stream without labels."""

from copy import copy
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from mixttt_pl.adaptation.auto.account import correction_name
from mixttt_pl.adaptation.auto.frames import read_frames
from mixttt_pl.adaptation.auto.routing import STRAY
from mixttt_pl.adaptation.auto.shift import NONE, Shift
from mixttt_pl.adaptation.auto.stage import Auto
from mixttt_pl.adaptation.method import Method
from mixttt_pl.adaptation.model import classify
from mixttt_pl.adaptation.recent import evenly, room_for
from mixttt_pl.adaptation.state import State
from mixttt_pl.adaptation.step import Context, Step
from mixttt_pl.adaptation.summary import Summary

Sort = Literal["none", "noise", "blur", "contrast", "other"]
FEWEST_IMAGES, BATCH_BYTES, RUN_LENGTH, NAMED_CLASSES = 32, 2**29, 16, 3
LEAST_LOSS = 1.5
REFEREE = Method(stages=(Auto(),), reset="never")


@dataclass(frozen=True)
class Health:
    """Facts on a stream's latest images. None of them shows that adapting helps: only labels can.

    Args:
        verdict: harms if a correction that took no gradient step sides with the unadapted model against the method.
        shift: How the images differ from the source's. None without source images or a summary.
        ordered: Whether images of one class tend to follow each other.
        correction: For auto, what most of the images get, or none.
        lead: Its lead over no correction in the trial, in points of Cohen's kappa; or that of the best loser.
        lead_error: The standard error of that lead.
        changed: The percentage of predictions that adapting changed.
        images: How many were judged.
        classes: For the classes whose percentage of the predictions differs most: `name`, `predicted` and `source`.
            Without source images or a summary, `source` is that of the unadapted model on these images.
    """

    verdict: Literal["harms", "cannot tell"] = "cannot tell"
    shift: Sort | None = None
    ordered: bool = False
    correction: str | None = None
    lead: float | None = None
    lead_error: float | None = None
    changed: float = 0.0
    images: int = 0
    classes: list[dict[str, Any]] = field(default_factory=list)

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        if not self.classes:
            return f"Cannot tell yet: it takes {FEWEST_IMAGES} images, and there are {self.images}."
        shift = {
            None: "Without source images or a summary, a shift cannot be seen.",
            "none": "No shift is seen.",
            "other": "There is a shift.",
        }
        beside = "on the source" if self.shift else "unadapted"
        shares = ", ".join(f"{one['name']} {one['predicted']:.0f}% ({one['source']:.0f}%)" for one in self.classes)
        sentences = [
            shift.get(self.shift, f"There is a shift ({self.shift})."),
            "The stream is ordered by class." if self.ordered else "",
            self._correction(),
            f"Adapting changed {self.changed:.0f}% of {self.images} predictions.",
            "Adapting harms: an independent correction sides with the unadapted model." * (self.verdict == "harms"),
            f"Predicted classes (and {beside}): {shares}.",
        ]
        return " ".join(filter(None, sentences))

    def _correction(self) -> str:
        if self.correction in (None, NONE):
            return "No correction is in use." if self.correction else ""
        lead = f", and the trial's best leads by {self.lead:.1f} ± {self.lead_error:.1f} points of agreement"
        return f"The correction in use is {self.correction}{lead}."


def sample_rows(count: int, shape: torch.Size) -> list[int]:
    """Which of a stream's images of this shape to judge: short runs spread evenly, so that their order shows."""
    if count <= (room := room_for(shape)):
        return list(range(count))
    length = RUN_LENGTH if room >= 8 * RUN_LENGTH else 1
    return [run * length + row for run in evenly(count // length, room // length) for row in range(length)]


def assess(context: Context, images: Tensor, predictions: Tensor, past: bool) -> Health:
    """Of these images and the classes that the method gave them. Changes no state.

    Args:
        past: Whether they come from anywhere in the stream, and not from its end.
    """
    if len(images) < min(FEWEST_IMAGES, room_for(images.shape[1:])):
        return Health(images=len(images))
    batches = images.split(max(1, min(64, BATCH_BYTES // max(1, context.model.inspect(images)))))
    unadapted = torch.cat([context.model.run(classify, batch) for batch in batches]).argmax(1)
    facts: dict[str, Any] = {}
    trusted = predictions  # A collapse would look like order.
    if (auto := Step(context, images, [0]).stage(Auto)) is None:
        # The referee selects no weights, and must not undo the method's choice.
        model = copy(context.model)
        context = replace(context, model=model, state=State(model, REFEREE), trace=copy(context.trace))
        referee = torch.cat([Step(context, batch, [0] * len(batch)).run() for batch in batches])
        facts["verdict"] = "harms" if _sides_against(referee, predictions, unadapted) else "cannot tell"
        trusted = referee.argmax(1)
        auto, past = Step(context, images, [0]).stage(Auto), True
        assert auto is not None
    routes = np.concatenate([auto.routes(Step(context, batch, [0] * len(batch)), past) for batch in batches])
    if not facts and (routes != STRAY).any():
        facts = _trial_facts(auto.shifts[np.bincount(routes[routes != STRAY]).argmax()])
    summary = context.source.summary
    visible = np.array([shift.visible for shift in auto.shifts] + [False])[routes]
    if summary.count:
        signatures = np.concatenate([read_frames(batch, summary).signatures for batch in batches])
        facts["shift"] = _sort(summary, signatures[visible]) if visible.mean() > 0.2 else "none"
    return Health(
        ordered=_is_ordered(trusted) or _is_ordered(unadapted),
        changed=100 * (predictions != unadapted).float().mean().item(),
        images=len(images),
        classes=_classes(context, predictions, summary.prior if summary.count else _shares(unadapted, context)),
        **facts,
    )


def _trial_facts(shift: Shift) -> dict[str, Any]:
    if shift.trial is None:
        return {"correction": NONE}
    leads, errors = shift.trial.leads()
    best = shift.trial.winner() or 1 + int(leads[1:].argmax())
    return {
        "correction": correction_name(shift),
        "lead": 100 * float(leads[best]),
        "lead_error": 100 * float(errors[best]),
    }


def _sides_against(referee: Tensor, predictions: Tensor, unadapted: Tensor) -> bool:
    """The referee has taken no step, so unlike the method's confidence, its own cannot have been trained up."""
    shares = referee.softmax(1)
    support = shares.gather(1, torch.stack([predictions, unadapted], 1))
    votes = 100 * shares.amax(1) * (support[:, 1] - support[:, 0])
    return votes.mean().item() > max(LEAST_LOSS, 2 * votes.std().item() / len(votes) ** 0.5)


def _is_ordered(classes: Tensor) -> bool:
    chance = (classes.bincount() / len(classes)).square().sum().item()
    alike = (classes[1:] == classes[:-1]).float().mean().item()
    return alike - chance > max(0.15, 3.5 / len(classes) ** 0.5) * (1 - chance) + 1e-3


def _shares(classes: Tensor, context: Context) -> Tensor:
    return classes.bincount(minlength=context.model.classes) / len(classes)


def _classes(context: Context, predictions: Tensor, usual: Tensor) -> list[dict[str, Any]]:
    shares, names = (
        _shares(predictions, context),
        getattr(getattr(context.model.module, "architecture", None), "classes", None),
    )
    return [
        {
            "name": names[k] if names else f"class {k}",
            "predicted": 100 * shares[k].item(),
            "source": 100 * usual[k].item(),
        }
        for k in (shares - usual).abs().argsort(descending=True, stable=True)[:NAMED_CLASSES].tolist()
    ]


def _sort(summary: Summary, signatures: np.ndarray) -> Sort:
    """Names a shift only if its spectrum of brightness has the very shape that this sort gives."""
    pixels = {name: value.cpu() for name, value in summary.pixels.items()}
    change = torch.from_numpy(signatures.mean(0)).to(pixels["centre"]) * pixels["deviations"] @ pixels["components"].T
    change, power = (bands.view(summary.shape[0], -1)[0] for bands in (change, change + pixels["centre"]))
    half = max(1, len(change) // 2)
    if change[-1] > 1.5 and power[-half:].max() - power[-half:].min() < 0.5:  # White, and far above the source's.
        return "noise"
    if change[0].abs() < 1 and change[1:].min() < -2 and change.max() < 0.5:  # The coarsest detail alone is whole.
        return "blur"
    return "contrast" if change[:half].abs().min() > 1 and change[:half].max() - change[:half].min() < 0.5 else "other"
