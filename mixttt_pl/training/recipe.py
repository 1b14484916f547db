"""The settings of source training, and the short recipe's optimiser."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor, nn

from mixttt_pl.common.checks import bounded, check_bounds

WARMUP_STEPS = 50


@dataclass(frozen=True)
class Recipe:
    """Source training.

    Args:
        optimizer: sgd has momentum 0.9. muon is Muon on convolutions, and Adam at a quarter of the rate on the rest.
        lr: The peak learning rate.
        weight_decay: For muon, on convolutions only.
        schedule: linear warms up, then falls to zero. cosine falls to a thousandth. steps divides by 10 at milestones.
        milestones: The epochs after which the steps schedule divides the rate.
        augment: The classifier's view: a padded crop, a resized crop, or SimCLR's.
        flip: Mirror half the images. By default only CIFAR's, since a mirror changes digits, text and arrows.
        small_epochs: So many first epochs see the images shrunk to three quarters of their side, which is cheaper.
        rotations: How many rotations of an image the rotation head sees: one at random, or all four.
        auxiliary_share: The share of each batch that the auxiliary head sees.
        class_weight: The weight of the classification loss.
        auxiliary_weight: The weight of the auxiliary loss.
        freeze_encoder: Train only the classifier and the auxiliary head; with class_weight 0, only the head.
    """

    optimizer: Literal["sgd", "adamw", "muon"] = "muon"
    lr: float = bounded(0.02, low=0)
    weight_decay: float = bounded(0.05, low=0)
    schedule: Literal["linear", "cosine", "steps"] = "linear"
    milestones: list[int] = field(default_factory=list)
    augment: Literal["crop", "resized_crop", "simclr"] = "crop"
    flip: bool | None = None
    small_epochs: int = bounded(0, low=0)
    rotations: Literal[1, 4] = 1
    auxiliary_share: float = bounded(1.0, low=0.01, high=1)
    class_weight: float = bounded(1.0, low=0)
    auxiliary_weight: float = bounded(1.0, low=0)
    freeze_encoder: bool = False

    def __post_init__(self) -> None:
        check_bounds(self)

    def rate_factor(self, step: int, steps: int, epochs: int) -> float:
        """What multiplies `lr` at a step, counted from 0, in a run of so many steps and epochs."""
        epoch = step * epochs // steps
        if self.schedule == "steps":
            return 0.1 ** sum(epoch >= milestone for milestone in self.milestones)
        if self.schedule == "cosine":
            return 1e-3 + (1 - 1e-3) * (1 + math.cos(math.pi * (epoch + 1) / epochs)) / 2
        return min(1, (step + 1) / min(WARMUP_STEPS, max(1, steps // 10))) * max(0, 1 - step / steps)


class MuonAdam(torch.optim.AdamW):
    """Muon (orthogonalised Nesterov momentum) on convolution kernels, and Adam without decay on all else.

    torch.optim.Muon refuses kernels, and a second optimiser would cost Lightning's clipping and accumulation flags.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], lr: float, weight_decay: float) -> None:
        parameters = list(parameters)
        kernels, others = [p for p in parameters if p.ndim == 4], [p for p in parameters if p.ndim != 4]
        groups: Any = [{"params": kernels, "lr": lr, "weight_decay": weight_decay}, {"params": others}]
        super().__init__(groups, lr=lr / 4, weight_decay=0)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        group = self.param_groups[0]
        with torch.no_grad():
            for kernel in group["params"]:
                if kernel.grad is None:
                    continue
                self.state[kernel].setdefault("step", torch.tensor(0.0))  # Adam looks for it when it loads a state.
                momentum = self.state[kernel].setdefault("momentum_buffer", torch.zeros_like(kernel))
                momentum.mul_(0.9).add_(kernel.grad)
                update = orthogonalise(kernel.grad.add(momentum, alpha=0.9).flatten(1))
                kernel.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update.view(kernel.shape), alpha=group["lr"])
                kernel.grad = None  # Adam now passes over it.
        super().step()
        return loss


def orthogonalise(matrix: Tensor) -> Tensor:
    """Pushes the singular values towards 1 with four Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T.contiguous()
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(4):
        gram = x @ x.T
        x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
    return x
