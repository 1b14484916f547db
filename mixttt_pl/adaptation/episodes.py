"""Weights on their way from the source's, with their optimiser's state."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from mixttt_pl.adaptation.method import Method
from mixttt_pl.adaptation.model import PrivateModel
from mixttt_pl.adaptation.optimiser import take_step


class Episodes:
    """One episode, whose `weights` are a vector, or `count` of them side by side as the rows of a matrix.

    Steps and resets work in place, so the tensors keep their addresses, as a CUDA graph needs.
    """

    def __init__(self, model: PrivateModel, method: Method, count: int = 1) -> None:
        self.model, self.method, self.count = model, method, count
        self.weights = model.source_weights.clone() if count == 1 else model.source_weights.repeat(count, 1)
        self.buffers = model.statistics_buffers() if method.statistics == "running" else {}
        self.optimizer: dict[str, Tensor] = {}
        self.steps = 0
        self.graphs: dict[Any, Callable[..., Any]] = {}
        """The updates captured on these tensors, by the shapes of their views."""

    def reset(self) -> None:
        self.weights.copy_(self.model.source_weights)
        for name, value in self.buffers.items():
            value.copy_(self.model.stored(name))
        for value in self.optimizer.values():
            value.zero_()
        self.steps = 0

    def update(self, loss: Tensor, gradient: Tensor | None, wanted: Tensor) -> Tensor:
        """Takes the step in each episode that wants one and whose step is finite. Tells for each whether it was."""
        finite = loss.isfinite()
        if gradient is not None:
            kind, lr = self.method.optimizer_for(self.model.classes)
            norm = gradient.norm(dim=-1)
            finite = finite & (norm * max(lr, 1)).isfinite()
            if self.method.clip is not None:
                gradient = gradient * (self.method.clip / (norm + 1e-6)).clamp(max=1)[..., None]
            active = (finite & wanted)[..., None]
            gradient = gradient.nan_to_num(0, 0, 0).mul_(active)
            take_step(kind, lr, self.method.momentum, self.weights, gradient, self.optimizer, active.to(gradient.dtype))
        return finite | ~wanted

    def drift(self) -> Tensor:
        """Each episode's distance from the source weights."""
        return (self.weights - self.model.source_weights).norm(dim=-1).view(-1)

    @property
    def memory(self) -> dict[str, Any]:
        tensors = {"weights": self.weights, "buffers": self.buffers, "optimizer": self.optimizer}
        return tensors | {"steps": self.steps, "names": list(self.model.adapted)}

    @memory.setter
    def memory(self, memory: dict[str, Any]) -> None:
        if memory["names"] != list(self.model.adapted):
            self.model.select(memory["names"])
        if memory["weights"].shape != self.model.source_weights.shape:
            raise ValueError("This state is of another model or method: it adapts another number of weights.")
        self.weights, self.buffers, self.steps = (
            memory["weights"].to(self.model.dtype),
            memory["buffers"],
            memory["steps"],
        )
        self.optimizer = {name: value.to(self.model.dtype) for name, value in memory["optimizer"].items()}
        self.graphs = {}

    def tensors(self) -> list[Tensor]:
        return [self.weights, *self.buffers.values(), *self.optimizer.values()]

    def undo_statistics(self, before: dict[str, Tensor], finite: Tensor) -> None:
        """Puts BatchNorm's statistics back unless the step was finite."""
        for name, value in self.buffers.items():
            value.copy_(torch.where(finite, value, before[name]))
