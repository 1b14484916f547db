"""Normalisation layers: how to recognise them, and one wrapper that gives a layer the statistics of a pass."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

from mixttt_pl.common.tensors import precise

Statistics = Literal["source", "batch", "running", "prior"]
Affine = tuple[Tensor, Tensor]
"""A scale and a shift for each channel: both C, or both N x C."""
Correction = Callable[["NormLayer", Tensor], Affine | None]
"""Sees the input of each BatchNorm and GroupNorm, in the order they run, and may give a map to apply to it."""

TORCH_NORMS = (_NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)
NORM_NAME = re.compile(r"norm|rms|(^|_)[blg]n(\d|_|$)", re.IGNORECASE)
PRIOR_IMAGES = 16
TRACKED = ("running_mean", "running_var", "num_batches_tracked")


def is_batch_norm(layer: nn.Module) -> bool:
    """Whether it normalises by stored statistics, as BatchNorm and its frozen forms do."""
    stored = all(isinstance(getattr(layer, name, None), Tensor) for name in ("running_mean", "running_var"))
    return stored and (isinstance(layer, _BatchNorm) or "BatchNorm" in class_name(layer) or hasattr(layer, "eps"))


def norm_weights(name: str, layer: nn.Module) -> list[Tensor]:
    """The scale and shift of a normalisation layer; nothing for any other.

    A class that is not torch's counts if it or its attribute is named as a norm, and all its weights are vectors.
    """
    weights: list[Tensor] = list(layer.parameters())
    if isinstance(layer, TORCH_NORMS):
        return weights
    if is_batch_norm(layer):  # The frozen forms keep theirs as buffers.
        return weights or [value for key, value in layer.named_buffers() if key in ("weight", "bias")]
    named = NORM_NAME.search(class_name(layer)) or NORM_NAME.search(name.rpartition(".")[2])
    vectors = all(weight.squeeze().ndim <= 1 for weight in weights) or "LayerNorm" in class_name(layer)
    return weights if named and vectors else []


def class_name(layer: nn.Module) -> str:
    return getattr(layer, "original_name", type(layer).__name__)  # TorchScript keeps it so.


def channel_moments(values: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance of each channel of N x C x ... values."""
    variance, mean = torch.var_mean(precise(values), [0, *range(2, values.ndim)], correction=0)
    return mean, variance


def image_moments(values: Tensor) -> Tensor:
    """N x 2C: each image's channel means of N x C x ... values, then their mean squares."""
    values = precise(values) if values.ndim > 2 else precise(values)[..., None]
    places = list(range(2, values.ndim))
    return torch.cat([values.mean(places), values.square().mean(places)], 1)


def batch_moments(values: Tensor) -> Tensor:
    """The mean of `image_moments` over the images."""
    values, places = precise(values), [0, *range(2, values.ndim)]
    return torch.cat([values.mean(places), values.square().mean(places)])


def apply_affine(values: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """Maps the channels of N x C x ... values."""
    shape = (-1, values.shape[1], *[1] * (values.ndim - 2))
    return torch.addcmul(shift.to(values.dtype).view(shape), values, scale.to(values.dtype).view(shape))


def folded(layer: Any, scale: Tensor, shift: Tensor) -> dict[str, Tensor]:
    """The stored statistics with which a BatchNorm acts as if its input had been mapped."""
    mean, variance, eps = layer.running_mean, layer.running_var, getattr(layer, "eps", 1e-5)
    return {
        "running_mean": (mean - shift).div_(scale).to(mean.dtype),
        "running_var": (variance.to(scale.dtype) + eps).div_(scale.square()).sub_(eps).to(variance.dtype),
    }


@dataclass
class Normalisation:
    """How the pass that is under way normalises. All of a model's NormLayers share one."""

    statistics: Statistics = "source"
    correction: Correction | None = None


class NormLayer:
    """Wraps one BatchNorm or GroupNorm by hooks, so that a subclass's own `forward` still runs."""

    def __init__(self, name: str, number: int, layer: Any, normalisation: Normalisation) -> None:
        self.key = str(number)
        """What a summary knows it by, whatever wraps the model."""
        self.name, self.layer, self._normalisation = name, layer, normalisation
        self.stores_statistics = is_batch_norm(layer)
        # In training mode, SyncBatchNorm would mix the streams of all devices.
        trains_alone = isinstance(layer, _BatchNorm) and not isinstance(layer, nn.SyncBatchNorm)
        self._can_train = self.stores_statistics and trains_alone
        self._replaced: dict[str, Tensor] = {}
        self._listener: Callable[[Tensor, Tensor], object] | None = None
        self._momentum = getattr(layer, "momentum", None)
        self._folded: tuple[Affine | None, dict[str, Tensor]] = None, {}
        layer.register_forward_pre_hook(self._before)
        layer.register_forward_hook(self._after, always_call=True)

    def normalising_by(self, mean: Tensor, variance: Tensor) -> Affine:
        """The map of its input that makes a BatchNorm act as if it had stored these statistics."""
        eps = getattr(self.layer, "eps", 1e-5)
        scale = ((self.layer.running_var + eps) / (variance + eps)).sqrt()
        return scale, self.layer.running_mean - scale * mean

    def report_moments(self, values: Tensor, listener: Callable[[Tensor, Tensor], object]) -> None:
        """Gives the listener the `channel_moments` of this input: where the layer computes them anyway, its own."""
        if self._can_train and self._normalisation.statistics == "batch" and values.numel() > values.shape[1]:
            self._listener = listener
        else:
            listener(*channel_moments(values.detach()))

    def _before(self, layer: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
        values, statistics, correction = inputs[0], self._normalisation.statistics, self._normalisation.correction
        if not self.stores_statistics or values.numel() == values.shape[1]:  # One value a channel has no variance.
            statistics = "source"
        affine = correction(self, values) if correction else None
        if self._can_train:
            _set_flags(layer, training=statistics in ("batch", "running"), track_running_stats=statistics != "batch")
            if self._listener:  # At this momentum, it writes the batch's statistics into the scratch buffers.
                _set_flags(layer, track_running_stats=True, momentum=1.0)
                self._replace({name: torch.zeros_like(layer._buffers[name]) for name in TRACKED})
        elif statistics in ("batch", "running"):
            return (apply_affine(values, *self._as_if_training(values, statistics)), *inputs[1:])
        if statistics == "prior":
            own = torch.var_mean(values.detach().to(layer.running_mean.dtype), [0, *range(2, values.ndim)])
            share = 1 / (PRIOR_IMAGES + 1)
            mean, variance = layer.running_mean.lerp(own[1], share), layer.running_var.lerp(own[0], share)
            self._replace({"running_mean": mean, "running_var": variance})
        if affine is None:
            return None
        if self._can_train and statistics == "source" and affine[0].ndim == 1 and not affine[0].requires_grad:
            # Folding spares a pass over the activations, and a map that stays the same is folded once.
            if affine is not self._folded[0]:
                self._folded = affine, folded(layer, *affine)
            self._replace(self._folded[1])
            return None
        return (apply_affine(values, *affine), *inputs[1:])

    def _as_if_training(self, values: Tensor, statistics: Statistics) -> Affine:
        """For a frozen BatchNorm, which has no training mode."""
        mean, variance = channel_moments(values)
        if statistics == "running":
            count, buffers = values.numel() / values.shape[1], self.layer._buffers
            buffers["running_mean"].data.lerp_(mean.detach().to(buffers["running_mean"]), 0.1)
            buffers["running_var"].data.lerp_(variance.detach().to(buffers["running_var"]) * count / (count - 1), 0.1)
            self._replace({name: buffers[name].clone() for name in ("running_mean", "running_var")})
        return self.normalising_by(mean, variance)

    def _replace(self, buffers: dict[str, Tensor]) -> None:
        self._replaced = {name: self.layer._buffers[name] for name in buffers}
        self.layer._buffers.update(buffers)

    def _after(self, layer: Any, inputs: tuple[Tensor, ...], _: Any) -> None:
        if self._replaced:
            used = {name: layer._buffers[name] for name in self._replaced}
            layer._buffers.update(self._replaced)
            listener, self._listener, self._replaced = self._listener, None, {}
            if listener:
                _set_flags(layer, momentum=self._momentum)
                biased = 1 - inputs[0].shape[1] / inputs[0].numel()
                listener(precise(used["running_mean"]), precise(used["running_var"]) * biased)


def _set_flags(layer: nn.Module, **flags: object) -> None:
    vars(layer).update(flags)  # nn.Module's own __setattr__ costs more than a small layer's arithmetic.
