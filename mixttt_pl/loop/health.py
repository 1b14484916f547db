"""What can be said of a stream without labels."""

from copy import copy
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

import torch
from torch import Tensor

from mixttt_pl.common.tensors import evenly
from mixttt_pl.loop.parts import Schedule
from mixttt_pl.loop.recent import room_for
from mixttt_pl.loop.stage import Findings, Referee
from mixttt_pl.loop.state import State
from mixttt_pl.loop.step import Step
from mixttt_pl.models.architecture import recorded
from mixttt_pl.models.private import PrivateModel, classify

FEWEST_IMAGES, BATCH_BYTES, RUN_LENGTH, NAMED_CLASSES = 32, 2**29, 16, 3
FEWEST_OF_OTHER_TASKS = 8
"""An image with many labels holds more information than one with a single class."""
LEAST_LOSS = 1.5


@dataclass(frozen=True)
class Health:
    """Facts on a stream's latest images. None of them shows that adapting helps: only labels can.

    Args:
        verdict: harms if a correction that took no gradient step sides with the unadapted model against the method.
        shift: none, noise, blur, contrast or other. None without source images or a summary.
        ordered: Whether images of one class tend to follow each other.
        correction: For auto, what most of the images get, or none.
        lead: Its lead, or the best loser's, over what the trial credits no correction with, in points of agreement.
        lead_error: The standard error of that lead.
        changed: The percentage of predictions that adapting changed.
        images: How many were judged.
        classes: For the classes whose percentage of the predictions differs most: `name`, `predicted` and `source`.
            Without source images or a summary, `source` is that of the unadapted model on these images.
    """

    verdict: Literal["harms", "cannot tell"] = "cannot tell"
    shift: str | None = None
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
            return f"Cannot tell yet: {self.images} images are too few."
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
            f"Adapting changed {self.changed:.0f}% of the predictions for {self.images} images.",
            "Adapting harms: an independent correction sides with the unadapted model." * (self.verdict == "harms"),
            f"Predicted classes (and {beside}): {shares}.",
        ]
        return " ".join(filter(None, sentences))

    def _correction(self) -> str:
        if self.correction in (None, "none"):
            return "No correction is in use." if self.correction else ""
        lead = f", and the trial's best leads by {self.lead:.1f} ± {self.lead_error:.1f} points of agreement"
        return f"The correction in use is {self.correction}{lead}."


def sample_rows(count: int, shape: torch.Size) -> list[int]:
    """Which of a stream's images of this shape to judge: short runs spread evenly, so that their order shows."""
    if count <= (room := room_for(shape)):
        return list(range(count))
    length = RUN_LENGTH if room >= 8 * RUN_LENGTH else 1
    return [run * length + row for run in evenly(count // length, room // length) for row in range(length)]


def assess(state: State, images: Tensor, predictions: Tensor, past: bool) -> Health:
    """Of these images and the task's predictions that the method gave them. Changes no state.

    Args:
        past: Whether they come from anywhere in the stream, and not from its end.
    """
    model, task = state.model, state.model.task
    if len(images) < min(FEWEST_IMAGES if task.one_label else FEWEST_OF_OTHER_TASKS, room_for(images.shape[1:])):
        return Health(images=len(images))
    batches = images.split(max(1, min(64, BATCH_BYTES // max(1, model.inspect(images)))))
    unadapted = torch.cat([task.predictions(model.run(classify, batch)) for batch in batches])
    trusted, harms = predictions, False  # A collapse would look like order.
    if (referee := Step(state, images, [0]).stage(Referee)) is not None:  # type: ignore[type-abstract]
        findings = referee.findings([Step(state, batch, [0] * len(batch)) for batch in batches], past)
    else:
        plain: Any = {"objective": None, "mixup": None, "statistics": "source", "schedule": Schedule("batch", True)}
        # The referee selects no weights, and must not undo the method's choice.
        second = State(copy(model), replace(state.parts, stages=[state.parts.referee], **plain), state.source, 0)
        logits = torch.cat([task.thinned(Step(second, batch, [0] * len(batch)).run()) for batch in batches])
        trusted, harms = logits.argmax(1), _sides_against(logits, predictions, unadapted)
        steps = [Step(second, batch, [0] * len(batch)) for batch in batches]
        opinion = second.stages[0].findings(steps, True)  # type: ignore[attr-defined]
        # Masks of a shift that the referee left alone are only the unadapted model's, which are no second opinion.
        harms &= task.one_label or opinion.shift == "none" or opinion.correction != "none"
        findings = Findings(opinion.shift)
    counts, summary = task.overlap(predictions, unadapted, model.classes), state.source.summary
    shares, own = counts[:, 1:].sum(0) / (predictions.numel() if task.spatial else len(predictions))
    return Health(
        verdict="harms" if harms else "cannot tell",
        ordered=task.one_label and (_is_ordered(trusted) or _is_ordered(unadapted)),
        changed=100 * (predictions != unadapted).float().mean().item(),
        images=len(images),
        classes=_classes(model, shares, summary.prior if summary.count else own),
        **findings._asdict(),
    )


def _sides_against(referee: Tensor, predictions: Tensor, unadapted: Tensor) -> bool:
    """The referee has taken no step, so unlike the method's confidence, its own cannot have been trained up."""
    shares = referee.softmax(1)
    support = shares.gather(1, torch.stack([predictions, unadapted], 1))
    votes = 100 * (shares.amax(1) * (support[:, 1] - support[:, 0])).reshape(len(shares), -1).mean(1)
    return votes.mean().item() > max(LEAST_LOSS, 2 * votes.std().item() / len(votes) ** 0.5)


def _is_ordered(classes: Tensor) -> bool:
    chance = (classes.bincount() / len(classes)).square().sum().item()
    alike = (classes[1:] == classes[:-1]).float().mean().item()
    return alike - chance > max(0.15, 3.5 / len(classes) ** 0.5) * (1 - chance) + 1e-3


def _classes(model: PrivateModel, shares: Tensor, usual: Tensor) -> list[dict[str, Any]]:
    names = recorded(model.module, "classes")
    furthest = (shares - usual).abs().argsort(descending=True, stable=True)[:NAMED_CLASSES].tolist()
    named = [(names[k] if names else f"class {k}", k) for k in furthest]
    return [{"name": name, "predicted": 100 * shares[k].item(), "source": 100 * usual[k].item()} for name, k in named]
