"""The votes of `auto_video`: in a stream that shows one object for a while, earlier frames vote on each frame."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from mixttt_pl.common.checks import bounded
from mixttt_pl.common.tensors import on_host
from mixttt_pl.loop.stage import Stage
from mixttt_pl.loop.step import Step
from mixttt_pl.methods.auto.plain import from_plain, to_plain

STAYS = np.array([0, 0.5, 0.8, 0.95, 0.99, 0.998])[:, None]
ODD = 0.1
"""The chance that an image is not of its run's class. An odd item survives if it is 9 x classes times likelier."""
EVIDENCE_MEMORY, SWITCH_MEMORY = 0.99, 0.999
SIGNIFICANCE = 3.5


@dataclass
class ClassOrder(Stage):
    """A causal hidden Markov filter over the classes, for several chances of staying, averaged by their evidence.

    The hidden state is the class of the run. An image may be an odd one out, so a confident prediction can stand alone.

    It is on only while neighbouring predictions are more alike than any two: a model that predicts one class for
    everything would look sorted too. While it is off, the logits pass unchanged, as do those of masks and
    of several labels.

    Args:
        correlation: The lag-1 correlation of the centred predictions from which it is on.
        power: The likelihood is the prediction to this power, since neighbours' errors are not independent.
    """

    correlation: float = bounded(0.15, low=0, high=1)
    power: float = bounded(1.0, low=0.01, high=2)

    name = "order"
    revision = 2
    outlives_weights = True
    in_place = False
    touches_pixels = False
    any_task = True

    def filter_output(self, step: Step, logits: Tensor) -> Tensor:
        return self.smooth(logits) if step.task.one_label else logits

    def saved_memory(self) -> dict[str, Any]:
        return to_plain(self.memory)

    def load_memory(self, saved: dict[str, Any]) -> None:
        self.memory = from_plain(saved)

    def smooth(self, logits: Tensor) -> Tensor:
        """Takes the next N x classes logits of the stream."""
        state, smoothed = dict(self.memory), {}
        for row, shares in enumerate(on_host(logits.softmax(1))):
            if not np.isfinite(shares[0]):
                continue
            if self._switch(state, shares):
                smoothed[row] = np.log(self._posterior(state, shares))
            else:
                state.pop("beliefs", None)
        self.memory = state
        if smoothed:
            logits = logits.clone()
            logits[list(smoothed)] = logits.new_tensor(np.stack(list(smoothed.values())))
        return logits

    def _switch(self, state: dict[str, Any], shares: np.ndarray) -> bool:
        if "previous" not in state:
            state |= {"previous": shares, "total": shares, "weight": 1.0, "lag": 0.0, "own": 0.0, "squares": 0.0}
            return False
        usual = float(shares @ state["total"]) / state["weight"]
        lag = float(shares @ state["previous"]) - usual
        updates = {"total": shares, "weight": 1, "lag": lag, "own": float(shares @ shares) - usual, "squares": lag**2}
        for key, value in updates.items():
            state[key] = SWITCH_MEMORY * state[key] + value
        state["previous"] = shares
        state["on"] = state["lag"] > max(self.correlation * state["own"], SIGNIFICANCE * state["squares"] ** 0.5)
        return state["on"]

    def _posterior(self, state: dict[str, Any], shares: np.ndarray) -> np.ndarray:
        classes = len(shares)
        if "beliefs" not in state:
            state |= {"beliefs": np.full((len(STAYS), classes), 1 / classes), "evidence": np.zeros(len(STAYS))}
        likelihood = shares**self.power / (shares**self.power).sum()
        runs = STAYS * state["beliefs"] + (1 - STAYS) / classes
        joint = runs * ((1 - ODD) * likelihood + ODD / classes)
        fit = joint.sum(1)
        state["beliefs"], state["evidence"] = joint / fit[:, None], EVIDENCE_MEMORY * state["evidence"] + np.log(fit)
        weights = np.exp(state["evidence"] - state["evidence"].max())
        own = likelihood * ((1 - ODD) * runs + ODD / classes) / fit[:, None]
        return weights @ own / weights.sum() + 1e-30
