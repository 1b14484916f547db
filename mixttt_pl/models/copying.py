"""Copies any model, so that adapting never touches the caller's."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)
SCRIPTED = "This is a TorchScript model, whose layers cannot be reached"


class PassThrough(nn.Module):
    """Calls its one child, which keeps the name that a wrapper gave it, and so its weights keep theirs."""

    def __init__(self, name: str, child: nn.Module) -> None:
        super().__init__()
        self._modules[name] = child

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        return next(self.children())(*inputs, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name in self._modules or name.startswith("_"):
            return super().__getattr__(name)
        return getattr(next(self.children()), name)


def copy_model(model: nn.Module) -> nn.Module:
    """A deep copy in eval mode, also of a model that keeps the results of earlier passes, as `weight_norm` does."""
    with _DetachingCopies():
        copy = deepcopy(model)
    for layer in copy.modules():
        # `model.forward = torch.compile(model.forward)` leaves a function that would still call the original.
        forward = vars(layer).get("forward")
        if inspect.isfunction(forward) and getattr(inspect.unwrap(forward), "__self__", None) in {*model.modules()}:
            del layer.forward
    with suppress(NotImplementedError):  # A module from torch.export has its mode built in.
        copy.eval()
    return copy


def eager_copy(model: nn.Module) -> nn.Module:
    """As `copy_model`, with a PassThrough in place of each compiled or parallel wrapper, and without gradients."""
    copy = _unwrapped(copy_model(model))
    for parameter in copy.parameters():
        parameter.detach_().grad = None
    return copy


def is_scripted(model: nn.Module) -> bool:
    return isinstance(model, torch.jit.ScriptModule)


def _unwrapped(model: nn.Module) -> nn.Module:
    if is_scripted(model):
        return model
    for name, child in model._modules.items():
        model._modules[name] = None if child is None else _unwrapped(child)
    if isinstance(model, PARALLEL) or list(model._modules) == ["_orig_mod"]:
        return PassThrough(*next(model.named_children())).eval()
    return model


class _DetachingCopies(TorchFunctionMode):
    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def device_of(model: nn.Module) -> torch.device:
    return next(chain(model.parameters(), model.buffers(), [torch.empty(0)])).device


def dtype_of(model: nn.Module, default: torch.dtype) -> torch.dtype:
    """That of its first floating-point weight."""
    return next((weight.dtype for weight in model.parameters() if weight.is_floating_point()), default)
