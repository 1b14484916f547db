"""SGD and Adam on rows of weights, any of which can sit a step out.

torch.optim would move such a row by its momentum, and counts Adam's steps for all rows together.
"""

import math

import torch
from torch import Tensor

ADAM_BETAS, ADAM_EPS = (0.9, 0.999), 1e-8
NESTEROV_MOMENTUM = 0.9


def take_step(
    kind: str, lr: float, momentum: float, weights: Tensor, gradient: Tensor, state: dict[str, Tensor], active: Tensor
) -> None:
    """Changes `weights` and `state` in place, and reads nothing back from the device.

    Args:
        gradient: Like `weights`, a vector or episodes x weights. It must be 0 in the rows that are not active.
        active: 1 or 0 for each row, shaped to broadcast over it.
    """

    def buffer(name: str, like: Tensor = weights) -> Tensor:
        if name not in state:
            state[name] = torch.zeros_like(like)
        return state[name]

    if kind == "adam":
        steps = buffer("step", active).add_(active).clamp(min=1)
        first, second = (-torch.expm1(steps * math.log(beta)) for beta in ADAM_BETAS)
        mean = buffer("exp_avg").lerp_(gradient, active * (1 - ADAM_BETAS[0]))
        square = buffer("exp_avg_sq").lerp_(gradient.square(), active * (1 - ADAM_BETAS[1]))
        weights.addcmul_(mean / (square / second).sqrt_().add_(ADAM_EPS), active / first, value=-lr)
        return
    momentum = momentum or NESTEROV_MOMENTUM * (kind == "nesterov")
    if momentum:
        velocity = buffer("momentum_buffer").mul_(1 - active * (1 - momentum)).add_(gradient)
        gradient = gradient.add(velocity, alpha=momentum) if kind == "nesterov" else velocity
    weights.addcmul_(gradient, active, value=-lr)
