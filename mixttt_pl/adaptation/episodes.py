"""Weights on their way from the source's, with their optimiser."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from mixttt_pl.adaptation.method import Method
from mixttt_pl.adaptation.objectives.base import Gradient, Objective, Views
from mixttt_pl.adaptation.working import WorkingModel, classify

# Keeps small float16 gradients from vanishing. It is fixed, since a GradScaler would couple the episodes.
FLOAT16_LOSS_SCALE = 1024.0


class Episodes:
    """One episode, whose `weights` are a vector, or `count` of them side by side as the rows of a matrix."""

    def __init__(self, model: WorkingModel, method: Method, count: int = 1) -> None:
        self.model, self.method, self.count = model, method, count
        self.weights = (model.source.clone() if count == 1 else model.source.repeat(count, 1)).requires_grad_()
        self.buffers = model.fresh_buffers()
        self.steps = 0

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        if self.method.optimizer == "adam":
            return torch.optim.Adam([self.weights], self.method.lr)
        return torch.optim.SGD([self.weights], self.method.lr, self.method.momentum)

    def gradient(self, objective: Objective, views: Views) -> Gradient:
        def differentiate(weights: Tensor, views: Views) -> Gradient:
            loss = self._run(objective.loss, views, weights, self.model.statistics)
            if not loss.requires_grad:
                return loss, None
            scale = FLOAT16_LOSS_SCALE if torch.float16 in (self.model.low_precision, self.model.like.dtype) else 1
            return loss.detach(), torch.autograd.grad(loss.sum() * scale, weights)[0] / scale

        self._buffers_before = {name: value.clone() for name, value in self.buffers.items()}
        return objective.gradient(differentiate, self.weights, views)

    @torch.no_grad()
    def update(self, loss: Tensor, gradient: Tensor | None) -> Tensor:
        """Takes the step, except where it is not finite. Tells for each episode whether it was."""
        self.steps += 1
        finite = loss.isfinite()
        if gradient is not None:
            norm = gradient.norm(dim=-1)
            finite = finite & (norm * max(self.method.lr, 1)).isfinite()
            if self.method.clip is not None:
                gradient = gradient * (self.method.clip / (norm + 1e-6)).clamp(max=1)[..., None]
        if self.count == 1 and not finite:
            self.buffers = self._buffers_before
        elif gradient is not None:
            # Side by side, the gradient is dropped instead: asking the device which episodes failed would stall it.
            self.weights.grad = gradient if self.count == 1 else torch.where(finite[:, None], gradient, 0)
            self.optimizer.step()
            self.weights.grad = None
        return finite.view(-1)

    @torch.no_grad()
    def predict(self, images: Tensor, function: Callable[..., Any] = classify) -> Any:
        """Side by side, each episode sees its own image."""
        statistics = "source" if self.model.statistics == "running" else self.model.statistics
        result = self._run(function, (images,), self.weights, statistics)
        if self.count == 1:
            return result
        return tuple(part[:, 0] for part in result) if isinstance(result, tuple) else result[:, 0]

    def drift(self) -> Tensor:
        """Each episode's distance from the source weights."""
        return (self.weights.detach() - self.model.source).norm(dim=-1).view(-1)

    def state_dict(self) -> dict[str, Any]:
        optimizer = self.optimizer.state_dict()["state"]
        return {"weights": self.weights.detach(), "buffers": self.buffers, "steps": self.steps, "optimizer": optimizer}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.weights.detach().copy_(state["weights"])
        self.buffers, self.steps = state["buffers"], state["steps"]
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state["optimizer"]})

    def _run(self, function: Callable[..., Any], inputs: Views, weights: Tensor, statistics: Any) -> Any:
        if self.count > 1:
            inputs = tuple(rows.unflatten(0, (self.count, -1)) for rows in inputs)
        return self.model.run(function, *inputs, weights=weights, buffers=self.buffers, statistics=statistics)
