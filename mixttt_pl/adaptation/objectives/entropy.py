"""Entropy minimisation: the task of Tent (Wang et al., 2021)."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from mixttt_pl.adaptation.draws import Draws
from mixttt_pl.adaptation.objectives.base import Mix, Outcome, OutcomeObjective, Views, precise


@dataclass
class Entropy(OutcomeObjective):
    """Make the predictions for the batch more certain."""

    capturable = True
    touches_pixels = False

    def views(self, images: Tensor, mix: Mix, rng: Draws) -> Views:
        return (mix(images),)

    def outcome(self, model: Any, *views: Tensor) -> Outcome:
        logits = model(views[0])
        return Outcome(entropy(logits).mean(), logits)


def entropy(logits: Tensor) -> Tensor:
    """Of each row's softmax, in nats."""
    logs = precise(logits).log_softmax(-1)
    return -(logs.exp() * logs).sum(-1)
