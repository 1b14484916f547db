"""Tent: Fully Test-Time Adaptation by Entropy Minimization (Wang et al., 2021)."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from mixttt_pl.common.tensors import precise
from mixttt_pl.loop.objective import Objective


@dataclass
class Entropy(Objective):
    """Make the predictions for the batch more certain."""

    capturable = True
    touches_pixels = False
    shares_pass = True
    any_task = True

    def loss(self, model: Any, *views: Tensor) -> Tensor:
        return entropy(model(views[0])).mean()


def entropy(logits: Tensor) -> Tensor:
    """Of N x K x ... logits: N x ... entropies of their softmax, in nats."""
    logs = precise(logits).log_softmax(1)
    return -(logs.exp() * logs).sum(1)
