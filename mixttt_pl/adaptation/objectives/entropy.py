"""Entropy minimisation: the task of Tent (Wang et al., 2021)."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from mixttt_pl.adaptation.draws import Draws
from mixttt_pl.adaptation.objectives.base import Mix, Objective, Views, precise


@dataclass
class Entropy(Objective):
    """Make the predictions for the batch more certain."""

    def views(self, images: Tensor, mix: Mix, rng: Draws) -> Views:
        return (mix(images),)

    def loss(self, model: Any, *views: Tensor) -> Tensor:
        return entropy(model(views[0])).mean()


def entropy(logits: Tensor) -> Tensor:
    """Of each row's softmax, in nats."""
    logs = precise(logits).log_softmax(-1)
    return -(logs.exp() * logs).sum(-1)
