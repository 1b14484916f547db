"""The short recipe's optimiser."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn


class MuonAdam(torch.optim.AdamW):
    """Muon (orthogonalised Nesterov momentum) on convolution kernels, and Adam without decay on all else.

    torch.optim.Muon refuses kernels, and a second optimiser would cost Lightning's clipping and accumulation flags.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], lr: float, weight_decay: float) -> None:
        parameters = list(parameters)
        kernels: dict[str, Any] = {
            "params": [p for p in parameters if p.ndim == 4],
            "lr": lr,
            "weight_decay": weight_decay,
        }
        super().__init__([kernels, {"params": [p for p in parameters if p.ndim != 4]}], lr=lr / 4, weight_decay=0)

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
