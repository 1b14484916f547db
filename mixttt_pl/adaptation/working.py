"""The Loop's own copy of a model, run with any values of the weights that adapt."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from mixttt_pl.adaptation.method import Method, Statistics
from mixttt_pl.adaptation.objectives.base import precise
from mixttt_pl.adaptation.precision import region
from mixttt_pl.adaptation.selection import adapted_names
from mixttt_pl.adaptation.statistics import BatchNorms

Buffers = dict[str, Tensor]


class WorkingModel(nn.Module):
    """The adapted weights travel as one vector, in at least float32. `source` is that vector before any step."""

    def __init__(self, model: nn.Module, method: Method) -> None:
        super().__init__()
        if not isinstance(model, nn.Module) or next(model.parameters(), None) is None:
            raise TypeError(f"The model must be an nn.Module with weights, and this is a {type(model).__name__}.")
        self.model = deepcopy(model).eval().requires_grad_(False)
        self.like = next(self.model.parameters())
        self.adapted = {name: self.model.get_parameter(name) for name in adapted_names(self.model, method)}
        self.source = precise(torch.cat([self.like.new_empty(0), *(p.flatten() for p in self.adapted.values())]))
        self.norms = BatchNorms(self.model)
        self.statistics: Statistics = method.statistics if self.norms.buffer_names else "source"
        self.low_precision: torch.dtype | None = None
        """What autocast computes in, if anything."""
        self._watched: tuple[Tensor | None, list[Tensor]] = None, []
        self.model.register_forward_hook(self._logits)
        if self.like.dtype.itemsize < 4:
            for entry in (self.model, getattr(self.model, "encoder", self.model)):
                entry.register_forward_pre_hook(lambda _, inputs: (inputs[0].to(self.like.dtype), *inputs[1:]))

    def forward(self, function: Callable[..., Any], *inputs: Any) -> Any:
        return function(self.model, *inputs)

    def run(
        self,
        function: Callable[..., Any],
        *inputs: Any,
        weights: Tensor | None = None,
        buffers: Buffers | None = None,
        statistics: Statistics = "source",
    ) -> Any:
        """`function(model, *inputs)`. With a matrix of weights, each row is an episode, and takes its row of inputs."""

        def call(weights: Tensor | None, *inputs: Any) -> Any:
            values = (buffers or {}) | ({} if weights is None else self.unflatten(weights))
            return functional_call(self, {f"model.{name}": v for name, v in values.items()}, (function, *inputs))

        self.norms.mode = statistics
        batched = weights is not None and weights.ndim == 2
        with region(self.like.device, self.low_precision, batched):
            return (torch.vmap(call) if batched else call)(weights, *inputs)

    def unflatten(self, weights: Tensor) -> dict[str, Tensor]:
        parts = weights.split([p.numel() for p in self.adapted.values()]) if self.adapted else []
        return {
            name: part.view(p.shape).to(p.dtype) for (name, p), part in zip(self.adapted.items(), parts, strict=True)
        }

    def fresh_buffers(self) -> Buffers:
        """Copies of the buffers that steps will change."""
        names = self.norms.buffer_names if self.statistics == "running" else []
        return {name: self.model.get_buffer(name).clone() for name in names}

    @contextmanager
    def watching(self, images: Tensor) -> Iterator[list[Tensor]]:
        """Collects the logits of any pass over this very tensor, so that a loss can double as the prediction."""
        self._watched = (None if self.statistics == "running" else images), []
        try:
            yield self._watched[1]
        finally:
            self._watched = None, []

    def _logits(self, _: nn.Module, inputs: tuple[Tensor, ...], output: Any) -> Tensor:
        logits = getattr(output, "logits", output)  # Transformers wrap theirs.
        if not isinstance(logits, Tensor) or logits.ndim != 2:
            got = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise ValueError(f"The model must return N x classes logits, and returned {got}.")
        if inputs[0] is self._watched[0]:
            self._watched[1].append(precise(logits.detach()))
        return precise(logits)


def classify(model: nn.Module, images: Tensor) -> Tensor:
    return model(images)


def classify_with_features(model: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    """The logits, and what the last Linear layer made them from."""
    features = []
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear)]
    hooks = [layer.register_forward_pre_hook(lambda _, inputs: features.append(inputs[0])) for layer in layers]
    try:
        logits = model(images)
    finally:
        for hook in hooks:
            hook.remove()
    return logits, precise(features[-1]).flatten(1) if features else logits


def activation_bytes(model: nn.Module, image: Tensor) -> int:
    """What the layers output for a batch of one image: about what a backward pass must keep."""
    outputs: dict[int, Tensor] = {}

    def note(_: nn.Module, __: Any, output: Any) -> None:
        if isinstance(output, Tensor):
            outputs[output.data_ptr()] = output

    hooks = [layer.register_forward_hook(note) for layer in model.modules()]
    try:
        model(image)
    finally:
        for hook in hooks:
            hook.remove()
    return sum(output.nbytes for output in outputs.values())
