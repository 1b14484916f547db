"""What a refusal tells the user to change, as flags or in Python's terms."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mixttt_pl.data.classes import some
from mixttt_pl.source.check.feeds import Feed

MOST_NAMES = 200


@dataclass(frozen=True)
class Advice:
    """The defaults are for a Python caller.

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


FOR_PYTHON = Advice()


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
