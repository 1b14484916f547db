"""Which weights adapt, and SGD and Adam on rows of them, any of which can sit a step out.

torch.optim would move such a row by its momentum, and counts Adam's steps for all rows together.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from mixttt_pl.loop.objective import Objective
from mixttt_pl.models.norms import norm_weights
from mixttt_pl.models.private import PrivateModel

ADAM_BETAS, ADAM_EPS = (0.9, 0.999), 1e-8
NESTEROV_MOMENTUM = 0.9


@dataclass(frozen=True)
class Optimiser:
    """Which weights adapt, and how. `Method` describes each setting but Adam's `betas`."""

    kind: str
    lr: float | str
    momentum: float
    clip: float | None
    steps: int
    weights: str
    depth: float
    betas: tuple[float, float] = ADAM_BETAS

    def resolved(self, objective: Objective | None, classes: int) -> tuple[str, float]:
        """The kind and the rate, with the objective's choice for so many classes in place of a word."""
        kind, lr = objective.optimizer_for(classes) if objective else ("sgd", 1e-3)
        return kind if self.kind == "auto" else self.kind, lr if isinstance(self.lr, str) else self.lr


class AdaptedWeights:
    """The weights that adapt, with the optimiser's state: a vector, or a row for each of `count` episodes.

    Steps and resets work in place, so the tensors keep their addresses, as a CUDA graph needs.
    """

    def __init__(
        self,
        model: PrivateModel,
        settings: Optimiser,
        objective: Objective | None,
        running: bool = False,
        count: int = 1,
    ) -> None:
        """With `running`, the steps also move copies of BatchNorm's statistics."""
        self.model, self.settings, self.objective, self.count = model, settings, objective, count
        self.weights = model.source_weights.clone() if count == 1 else model.source_weights.repeat(count, 1)
        self.buffers = model.statistics_buffers() if running else {}
        self.optimizer: dict[str, Tensor] = {}
        self.steps = 0

    def reset(self) -> None:
        self.weights.copy_(self.model.source_weights)
        for name, value in self.buffers.items():
            value.copy_(self.model.stored(name))
        for value in self.optimizer.values():
            value.zero_()
        self.steps = 0

    def update(self, loss: Tensor, gradient: Tensor | None, wanted: Tensor) -> Tensor:
        """Takes the step in each episode that wants one and whose step is finite. Tells for each whether it was.

        It reads nothing back from the device.
        """
        finite = loss.isfinite()
        if gradient is not None:
            kind, lr = self.settings.resolved(self.objective, self.model.classes)
            norm = gradient.norm(dim=-1)
            finite = finite & (norm * max(lr, 1)).isfinite()
            if self.settings.clip is not None:
                gradient = gradient * (self.settings.clip / (norm + 1e-6)).clamp(max=1)[..., None]
            active = (finite & wanted)[..., None]
            self._step(kind, lr, gradient.nan_to_num(0, 0, 0).mul_(active), active.to(gradient.dtype))
        return finite | ~wanted

    def _step(self, kind: str, lr: float, gradient: Tensor, active: Tensor) -> None:
        """`active` is 1 or 0 for each row, shaped to broadcast over it. The other rows' gradient must be 0."""

        def buffer(name: str, like: Tensor = self.weights) -> Tensor:
            if name not in self.optimizer:
                self.optimizer[name] = torch.zeros_like(like)
            return self.optimizer[name]

        if kind == "adam":
            steps, betas = buffer("step", active).add_(active).clamp(min=1), self.settings.betas
            first, second = (-torch.expm1(steps * math.log(beta)) if beta else 1 for beta in betas)
            mean = buffer("exp_avg").lerp_(gradient, active * (1 - betas[0]))
            square = buffer("exp_avg_sq").lerp_(gradient.square(), active * (1 - betas[1]))
            gradient, active = mean / (square / second).sqrt_().add_(ADAM_EPS), active / first
        elif momentum := self.settings.momentum or NESTEROV_MOMENTUM * (kind == "nesterov"):
            velocity = buffer("momentum_buffer").mul_(1 - active * (1 - momentum)).add_(gradient)
            gradient = gradient.add(velocity, alpha=momentum) if kind == "nesterov" else velocity
        self.weights.addcmul_(gradient, active, value=-lr)

    def drift(self) -> Tensor:
        """Each episode's distance from the source weights."""
        return (self.weights - self.model.source_weights).norm(dim=-1).view(-1)

    @property
    def memory(self) -> dict[str, Any]:
        tensors = {"weights": self.weights, "buffers": self.buffers, "optimizer": self.optimizer}
        return tensors | {"steps": self.steps, "names": list(self.model.adapted)}

    @memory.setter
    def memory(self, memory: dict[str, Any]) -> None:
        self.model.select(memory["names"])
        if memory["weights"].shape != self.model.source_weights.shape:
            raise ValueError("This state is of another model or method: it adapts another number of weights.")
        optimizer, self.steps = memory["optimizer"], memory["steps"]
        if self.weights.shape == memory["weights"].shape and optimizer.keys() <= self.optimizer.keys():
            for name, value in self.optimizer.items():
                value.copy_(optimizer[name]) if name in optimizer else value.zero_()
            self.weights.copy_(memory["weights"])
        else:
            self.weights = memory["weights"].to(self.model.dtype)
            self.optimizer = {name: value.to(self.model.dtype) for name, value in optimizer.items()}
        for name, value in self.buffers.items():
            value.copy_(memory["buffers"][name])

    def tensors(self) -> list[Tensor]:
        return [self.weights, *self.buffers.values(), *self.optimizer.values()]


def adapted_names(model: nn.Module, objective: Objective | None, settings: Optimiser) -> list[str]:
    """The names of the weights that a method's steps change."""
    if objective is None:
        return []
    heads = getattr(model, "heads", None)
    heads = heads if isinstance(heads, nn.ModuleDict) else nn.ModuleDict()
    head = objective.head
    if head is not None and head not in heads:
        raise ValueError(
            f"{type(objective).__name__} needs a {head} head, and this model has "
            f"{' and '.join(f'a {name} head' for name in heads) or 'none'}. Train one with `mixttt fit --model.head "
            f"{head}` or mixttt_pl.add_head, or choose a method that needs none, such as auto or tent."
        )
    of_norms = {weight for name, layer in model.named_modules() for weight in norm_weights(name, layer)}
    weights = _named_weights(model, of_norms if settings.weights == "norm" else set())
    auxiliary = set(heads.parameters())
    chosen = set(_leading([weight for weight in weights if weight not in auxiliary], settings.depth))
    if settings.weights == "norm":
        chosen &= of_norms
    elif settings.weights != "all":
        encoder = getattr(model, "encoder", None)
        if not isinstance(encoder, nn.Module):
            raise ValueError("This model has no `encoder`: wrap it in mixttt_pl.Network, or adapt weights='all'.")
        chosen &= set(encoder.parameters())
    if settings.weights == "encoder+head" and head is not None:
        chosen |= set(heads[head].parameters())
    names = [name for weight, name in weights.items() if weight in chosen and weight.is_floating_point()]
    if not (names := objective.select(names)) and not objective.optional:
        what = "BatchNorm, GroupNorm or LayerNorm with a scale" if settings.weights == "norm" else "such weights"
        raise ValueError(
            f"Nothing to adapt with weights={settings.weights} and depth={settings.depth}: the model has no {what} "
            "there. Adapt weights=all, or raise depth."
        )
    return names


def _named_weights(model: nn.Module, buffers: set[Tensor]) -> dict[Tensor, str]:
    """Each parameter and each of these buffers with its first name, in the order of declaration."""
    found: dict[Tensor, str] = {}
    for prefix, layer in model.named_modules():
        own = [(name, value) for name, value in layer.named_buffers(prefix, recurse=False) if value in buffers]
        for name, value in [*layer.named_parameters(prefix, recurse=False), *own]:
            found.setdefault(value, name)
    return found


def _leading(weights: list[Tensor], share: float) -> list[Tensor]:
    """The weights declared before the first layer that lies beyond the share. A layer is a matrix or kernel."""
    layers = [place for place, weight in enumerate(weights) if weight.ndim > 1]
    kept = round(share * len(layers))
    return weights if kept == len(layers) else weights[: layers[kept]]
