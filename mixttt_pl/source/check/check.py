"""Runs a model on a sample of its source images, and says in one line that it fits them, or refuses."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from mixttt_pl.common.tensors import full_precision
from mixttt_pl.data.classes import some
from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.data.loaders.batches import fixed_draws
from mixttt_pl.models.architecture import recorded
from mixttt_pl.models.copying import eager_copy
from mixttt_pl.source.check import scores
from mixttt_pl.source.check.evidence import Evidence, Outcome, better_feed
from mixttt_pl.source.check.feeds import FITS, FedModel, Feed
from mixttt_pl.source.check.sample import Sample

MOST_NAMES = 200

# With fewer images a weak model cannot be told from chance, nor a common class from the only one.
FEWEST_FOR_CHANCE, FEWEST_FOR_CLASSES = 50, 24
ENOUGH_CLASSES = 10
FAR = 3 * FITS


@dataclass(frozen=True)
class Advice:
    """What a refusal tells the user to change, as flags or, by default, in Python's terms.

    Args:
        override: What turns the check off.
        flags: Whether the --model flags would take effect.
        all_classes: Every output's name, where the logits are restricted to some of them.
    """

    override: str = "check=False"
    flags: bool = False
    all_classes: Sequence[str] = ()

    def feed(self, feed: Feed, own: Feed) -> str:
        normalises = (feed.mean, feed.std) != (own.mean, own.std)
        mean, std = (_compact(values[0] if len({*values}) == 1 else values) for values in (feed.mean, feed.std))
        if self.flags:
            words = ["--model.mean", mean, "--model.std", std] if normalises else []
            words += ["--model.bgr", _compact(feed.bgr)] if feed.bgr != own.bgr else []
            if feed.size != own.size:
                words += ["--model.image_size", _compact(feed.size[0] if len({*feed.size}) == 1 else feed.size)]
            return shlex.join(words)
        steps = [f"the images resized to {feed.size[0]} x {feed.size[1]}"] if feed.size != own.size else []
        steps += [f"the channels in {'BGR' if feed.bgr else 'RGB'} order"] if feed.bgr != own.bgr else []
        if normalises:
            has_one = {*own.mean} != {0} or {*own.std} != {1}
            place = "in place of the present normalisation" if has_one else "in front of the model"
            steps.append(f"Normalize({list(feed.mean)}, {list(feed.std)}) {place}")
        return " and ".join(steps)

    def order(self, order: np.ndarray, names: Sequence[str]) -> str:
        """`order` has the class of each output."""
        renamed = {names[output]: names[number] for output, number in enumerate(order.tolist()) if output != number}
        listed = [renamed.get(name, name) for name in self.all_classes or names]
        if self.flags and len(listed) <= MOST_NAMES:
            return shlex.join(["--model.classes", _compact(listed)])
        if self.flags:
            new, old = some([*renamed.values()]), some([*renamed])
            return f"--model.classes in the order of training, which has {new} in the places of {old},"
        return f"the labels numbered in the order {some(listed)}"


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


@dataclass(frozen=True)
class Subject:
    """A model that maps images in [0, 1] to logits, and what is known of it.

    Args:
        classes: The names of its outputs, if it has any.
        recorded: Its preprocessing was stored with its weights, so no other is tried.
        order_matters: Results will be named or scored in the order of classes that the source has.
        native_size: The height and width of the source files, if they have one size.
        task: Where it does not follow from the model.
    """

    model: nn.Module
    classes: Sequence[str] | None = None
    recorded: bool = False
    order_matters: bool = False
    native_size: tuple[int, int] | None = None
    task: str | None = None


@torch.inference_mode(False)
@torch.no_grad()
def check_model(subject: Subject, sample: Sample, advice: Advice, device: torch.device | None = None) -> str:
    """Gives a line for people. Raises a ValueError that says what was found and what would fit."""
    zero_shot = recorded(subject.model, "prompt") is not None
    with fixed_draws():
        placed = subject.model if device is None else eager_copy(subject.model).to(device)
        model = FedModel(placed, sample.images, subject.task)
        if zero_shot or not model.private.task.one_label:  # Folders and numbers are not its classes.
            sample = Sample(sample.images, np.full(len(sample.images), UNLABELLED))
        with full_precision(model.private.source_weights):
            found = Evidence(model, sample, subject.classes, subject.order_matters)
            if not found.now.logits.isfinite().all():
                fault: str | None = "Its logits for them are not finite."
            else:  # Any clean pictures are a zero-shot model's source, whatever they show.
                fault = None if zero_shot else _first_fault(found, subject, advice)
    if fault:
        raise ValueError(
            f"The model does not fit its source images. {fault} If all is as it should be, give {advice.override}."
        )
    return _line(found)


def _line(found: Evidence) -> str:
    if found.scored:
        facts = [f"{found.now.error:.0%} error{'' if found.now.order is None else ' in its own order of the classes'}"]
    elif found.model.private.task.name == "multilabel":
        facts = [f"{found.count * found.now.logits.argmax(1).float().mean():.1f} labels predicted for each"]
    else:
        facts = [f"{len(found.now.logits.argmax(1).unique())} of {found.count} classes predicted"]
    if found.distance is not None:
        facts.append(f"BatchNorm distance {found.distance:.2f}")
    elif not found.scored:
        facts.append("but without labels or BatchNorm statistics the normalisation is not checked")
    return f"Checked on {len(found.model.images)} source images: {', '.join(facts)}."


def _first_fault(found: Evidence, subject: Subject, advice: Advice) -> str | None:
    now, images = found.now, len(found.model.images)
    # A sigmoid that is written out gives these, and `logits_key` cannot see it.
    values = now.logits if now.logits[:, 0].any() else now.logits[:, 1:]
    if len(values) >= FEWEST_FOR_CLASSES and 0 <= values.min() < 0.2 and 0.8 < values.max() <= 1:
        return "All its outputs lie in [0, 1], as probabilities do. Let it return the logits."
    classes_needed = max(2, min(found.count // 2, ENOUGH_CLASSES, images // 8))
    if found.scored and len(found.rows) == images > 1 and len(found.present) < classes_needed:
        return (
            f"They hold only {some([found.names[number] for number in found.present])} of its {found.count} classes, "
            "so images of the others would look shifted. Give a source with every class."
        )
    if not subject.recorded and (best := better_feed(found, subject.native_size)) is not None:
        return _other_feed(found, best, advice)
    if (order := found.needed_order(now)) is not None:
        return (
            f"Its outputs are the classes in another order: its error on {len(found.rows)} of them is "
            f"{found.error_as_it_is:.0%}. With {advice.order(order, found.names)} the error is {now.error:.0%}."
        )
    symptom = _guessing(found) if found.scored else _collapse(found, classes_needed)
    suspects = "with their range of values" if subject.recorded else "prepared as in training, and the right weights"
    return symptom and f"{symptom} Make sure that these are its training images, {suspects}."


def _other_feed(found: Evidence, best: Outcome, advice: Advice) -> str:
    changes, before, after = [advice.feed(best.feed, found.model.own)], [], []
    if found.labels_count(best):
        if (order := found.needed_order(best)) is not None:
            changes.append(advice.order(order, found.names))
        before.append(f"its error on {len(found.rows)} of them is {found.error_as_it_is:.0%}")
        after.append(f"the error is {best.error:.0%}")
    if found.norm and found.distance and found.distance > FITS:
        before.append(f"its first BatchNorm's input is at a distance of {found.distance:.2f} from what it stored")
        after.append(f"the distance is {found.norm.distance(best.feed):.2f}")
    change = (" " if advice.flags else " and ").join(changes)
    return f"As it is, {', and '.join(before)}. With {change} {' and '.join(after)}."


def _guessing(found: Evidence) -> str | None:
    if len(found.rows) < FEWEST_FOR_CHANCE or scores.above_chance(found.now.predicted, found.labels, 0.05):
        return None
    return f"Its error on {len(found.rows)} of them is {found.now.error:.0%}, no better than guessing."


def _collapse(found: Evidence, classes_needed: int) -> str | None:
    """What shows without labels: predictions that hardly depend on the image, or that take too few classes."""
    logits, images = found.now.logits, len(found.model.images)
    if (found.distance or 0) > FAR and scores.information(logits) <= 0.25:
        return (
            f"Its first BatchNorm's input is at a distance of {found.distance:.2f} from what it stored, where up to "
            f"{FITS} is usual, and it hardly tells the images apart."
        )
    if images < FEWEST_FOR_CLASSES or not (found.model.private.task.one_label and found.is_confident):
        return None
    shares, classes = (logits.argmax(1).bincount() / images).sort(descending=True)
    # The model's own errors put a few images into the absent classes: more, the more of those there are.
    strays = min(0.1, (found.count - 1) / 80)
    for taken in range(1, classes_needed):
        if (share := shares[:taken].sum().item()) >= 1 - strays / taken:
            names = some([found.names[number] for number in classes[:taken].tolist()])
            return (
                f"It puts {share:.0%} of {images} of them into {names} of its {found.count} classes. "
                "Give a source with every class."
            )
    return None
