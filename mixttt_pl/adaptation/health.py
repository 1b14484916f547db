"""Judges without labels whether there is a shift, and whether adapting helps."""

from collections import Counter
from copy import copy
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor

from mixttt_pl.adaptation.align.filter import SpectrumFilter
from mixttt_pl.adaptation.align.gate import ChanceGate
from mixttt_pl.adaptation.align.mirror import MirrorAverage
from mixttt_pl.adaptation.align.moments import MomentAlignment
from mixttt_pl.adaptation.align.order import ClassOrder
from mixttt_pl.adaptation.align.window import ShiftWindow, clusters, signatures
from mixttt_pl.adaptation.method import Method
from mixttt_pl.adaptation.recent import evenly, room_for
from mixttt_pl.adaptation.state import State
from mixttt_pl.adaptation.step import Context, Step
from mixttt_pl.adaptation.summary import Summary

Shift = Literal["none", "noise", "blur", "contrast", "colour", "other"]
FEWEST_IMAGES = 32
LEAST_GAIN, LEAST_LOSS = 1.0, 1.5
RUN_LENGTH = 16
REFEREE = Method(
    stages=(ShiftWindow(), ChanceGate(), SpectrumFilter(), MomentAlignment(), MirrorAverage()), reset="never"
)


@dataclass(frozen=True)
class Health:
    """A judgement of a stream's latest images.

    Args:
        verdict: What adapting does to the error, against the model as it came.
        shift: How the images differ from the source's. None without source images or a summary.
        ordered: Whether images of one class tend to follow each other.
        gain: The evidence for the verdict, roughly in points of accuracy. It understates large effects.
        changed: The percentage of predictions that adapting changed.
        images: How many were judged.
    """

    verdict: Literal["helps", "harms", "cannot tell"] = "cannot tell"
    shift: Shift | None = None
    ordered: bool = False
    gain: float = 0.0
    changed: float = 0.0
    images: int = 0

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        if self.images < FEWEST_IMAGES:
            return f"Cannot tell yet: it takes {FEWEST_IMAGES} images, and there are {self.images}."
        shift = {None: "Without source images or a summary, a shift cannot be seen.", "none": "No shift is seen."}
        verdict = "We cannot tell if adapting helps" if self.verdict == "cannot tell" else f"Adapting {self.verdict}"
        seen = shift.get(self.shift, f"There is a shift ({self.shift}).")
        order = f"The stream is {'ordered' if self.ordered else 'not ordered'} by class."
        return f"{seen} {order} {verdict}: it changed {self.changed:.0f}% of {self.images} predictions."


def sample_rows(count: int, shape: torch.Size) -> list[int]:
    """Which of a stream's images of this shape to judge: short runs spread evenly, so that their order shows."""
    if count <= room_for(shape):
        return list(range(count))
    runs = evenly(count // RUN_LENGTH, room_for(shape) // RUN_LENGTH)
    return [run * RUN_LENGTH + row for run in runs for row in range(RUN_LENGTH)]


def assess(context: Context, images: Tensor, predictions: Tensor) -> Health:
    """Lets a referee choose between the adapted `predictions` and the source model's, wherever they differ.

    The referee is `align` on these images together, with the source weights. It has taken no step, so unlike the
    method's own confidence, its confidence cannot have been raised by training. Changes no state.
    """
    if len(images) < FEWEST_IMAGES:
        return Health(images=len(images))
    model = copy(context.model)  # The referee selects no weights, and must not undo the method's choice.
    step = Step(replace(context, model=model, state=State(model, REFEREE)), images, [0] * len(images))
    step.observe()
    order, aligned, source = ClassOrder(), step.predict(), step.unadapted
    ordered = order.shows_order(aligned) or order.shows_order(source)
    # Aligning is trusted unless it makes the predictions clearly say less. Averaging views alone costs them about 0.05.
    lead = _information(aligned, ordered) - _information(source, ordered)
    referee = torch.lerp(source.softmax(1), aligned.softmax(1), min(1.0, max(0.0, 1.5 + lead / 0.2))).log()
    shares = (order.smoothed(referee) if ordered else referee).softmax(1)
    support = shares.gather(1, torch.stack([predictions, source.argmax(1)], 1))
    votes = 100 * shares.amax(1) * (support[:, 0] - support[:, 1])
    gain, noise = votes.mean().item(), 2 * votes.std().item() / len(votes) ** 0.5
    verdict: Any = (
        "helps" if gain > max(LEAST_GAIN, noise) else "harms" if -gain > max(LEAST_LOSS, noise) else "cannot tell"
    )
    changed = 100 * (predictions != source.argmax(1)).float().mean().item()
    return Health(verdict, _shift(step), ordered, gain, changed, len(images))


def _information(logits: Tensor, ordered: bool) -> float:
    """How much the predictions say: they should be sure and varied, or in an ordered stream like their neighbours."""
    shares = logits.softmax(1)
    if ordered:
        return float((shares[1:] * shares[:-1]).sum(1).mean() - shares.mean(0).square().sum())
    return float(torch.special.entr(shares.mean(0)).sum() - torch.special.entr(shares).sum(1).mean())


def _shift(step: Step) -> Shift | None:
    """The sort of shift that most images have, if a fifth of them have any."""
    summary, moments = step.source.summary, step.stage(MomentAlignment)
    if not summary.count or moments is None:
        return None
    numbers, sorts = clusters(step)[0], Counter[Shift]()
    for number, clearness in enumerate(moments.shifted(step)):
        if clearness > 0.5 and (rows := numbers == number).any():
            signature, colour = signatures(step)[rows].mean(0), step.images[rows].mean((0, 2, 3))
            sorts[_sort(summary, signature, colour)] += int(rows.sum())
    return sorts.most_common(1)[0][0] if sorts.total() > len(numbers) / 5 else "none"


def _sort(summary: Summary, signature: Tensor, colour: Tensor) -> Shift:
    """From the change in log power by colour axis and band. The first axis is brightness."""
    pixels = summary.pixels
    change = (signature * pixels["deviations"] @ pixels["components"].T).view(len(colour), -1)
    third = max(1, change.shape[1] // 3)
    low, high = (
        change[0, :third].mean(),
        change[0, third:].topk(min(third, change.shape[1] - third), largest=False)[0].mean(),
    )
    top = change[0, -third:].mean()
    tint = change[1:, :third].mean() - low if len(colour) > 1 else low.new_zeros(())
    if tint < -3:  # Hardly any colour is left.
        return "colour"
    if top > 1 and top - low > 1:
        return "noise"
    if high - low < -1:
        return "blur"
    if low.abs() > 0.8:
        return "contrast"
    return "colour" if tint.abs() > 0.8 or (colour - pixels["colour"]).abs().max() > 0.12 else "other"
