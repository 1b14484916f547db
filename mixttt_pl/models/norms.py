"""Normalisation layers: how to recognise them, and one wrapper that gives a layer the statistics of a pass."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

from mixttt_pl.common.tensors import precise

Statistics = Literal["source", "batch", "running", "prior"]
Buffers = dict[str, Tensor]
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


def batch_moments(values: Tensor, batches: int = 1) -> Tensor:
    """The mean of `image_moments` over each of so many equal batches that lie one after another."""
    values = precise(values) if values.ndim > 2 else precise(values)[..., None]
    (images, channels, *sides), places = values.shape, list(range(2, values.ndim))
    # Where each channel's values lie together, a norm is several times as fast, and needs no copy of them.
    together = values.is_contiguous()
    squares = torch.linalg.vector_norm(values, dim=places).square_() if together else values.square().sum(places)
    sums = torch.cat([values.sum(places), squares], 1)
    sums = sums if images == batches else sums.view(batches, -1, 2 * channels).sum(1)
    return sums.div_(images // batches * math.prod(sides))


def apply_affine(values: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """Maps the channels of N x C x ... values."""
    if scale.dtype != values.dtype:
        scale, shift = scale.to(values.dtype), shift.to(values.dtype)
    shape = (-1, values.shape[1], *[1] * (values.ndim - 2))
    return torch.addcmul(shift.view(shape), values, scale.view(shape))


def folded(layer: Any, scale: Tensor, shift: Tensor) -> Buffers:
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
    """Wraps the `forward` of one BatchNorm or GroupNorm, which may be a subclass's own. Hooks would cost more."""

    def __init__(self, name: str, number: int, layer: Any, normalisation: Normalisation) -> None:
        self.key = str(number)
        """What a summary knows it by, whatever wraps the model."""
        self.name, self.layer, self._normalisation = name, layer, normalisation
        self.stores_statistics = is_batch_norm(layer)
        # In training mode, SyncBatchNorm would mix the streams of all devices.
        trains_alone = isinstance(layer, _BatchNorm) and not isinstance(layer, nn.SyncBatchNorm)
        self._can_train = self.stores_statistics and trains_alone
        self._listener: Callable[[Tensor, Tensor], object] | None = None
        self.folded: tuple[Affine | None, Buffers] = None, {}
        """The latest map that was folded into the stored statistics, and those."""
        self._own_forward, layer.forward = layer.forward, self._forward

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

    def _forward(self, values: Tensor, *others: Any, **named: Any) -> Any:
        statistics, correction = self._normalisation.statistics, self._normalisation.correction
        if statistics != "source" and (not self.stores_statistics or values.numel() == values.shape[1]):
            statistics = "source"  # One value a channel has no variance.
        affine, buffers = self._plan(values, statistics, correction(self, values) if correction else None)
        listener, self._listener = self._listener, None
        flags = vars(self.layer)  # nn.Module's own __setattr__ costs more than a small layer's arithmetic.
        stored, momentum = flags["_buffers"], flags.get("momentum")
        if self._can_train:
            flags["training"], flags["track_running_stats"] = statistics in ("batch", "running"), statistics != "batch"
        if listener:  # At this momentum, it writes the batch's statistics into the scratch buffers.
            flags.update(track_running_stats=True, momentum=1.0)
            buffers = {name: torch.zeros_like(stored[name]) for name in TRACKED}
        flags["_buffers"] = stored | buffers if buffers else stored
        try:
            output = self._own_forward(apply_affine(values, *affine) if affine else values, *others, **named)
        finally:
            flags["_buffers"] = stored
            if listener:
                flags["momentum"] = momentum
        if listener:
            biased = 1 - values.shape[1] / values.numel()
            listener(precise(buffers["running_mean"]), precise(buffers["running_var"]) * biased)
        return output

    def _plan(self, values: Tensor, statistics: Statistics, affine: Affine | None) -> tuple[Affine | None, Buffers]:
        """The map to apply to the input, and the buffers to run with in place of the stored ones."""
        if statistics == "prior":
            return affine, self._with_prior(values)
        if statistics != "source":
            return (affine, {}) if self._can_train else self._as_if_training(values, statistics)
        if affine is not self.folded[0]:
            if not (affine and self._can_train) or affine[0].ndim > 1 or affine[0].requires_grad:
                return affine, {}
            # Folding spares a pass over the activations, and a map that stays the same is folded once.
            self.folded = affine, folded(self.layer, *affine)
        return None, self.folded[1]

    def _with_prior(self, values: Tensor) -> Buffers:
        """The stored statistics, moved towards those of the values."""
        layer, share = self.layer, 1 / (PRIOR_IMAGES + 1)
        variance, mean = torch.var_mean(values.detach().to(layer.running_mean.dtype), [0, *range(2, values.ndim)])
        return {
            "running_mean": layer.running_mean.lerp(mean, share),
            "running_var": layer.running_var.lerp(variance, share),
        }

    def _as_if_training(self, values: Tensor, statistics: Statistics) -> tuple[Affine, Buffers]:
        """For a frozen BatchNorm, which has no training mode: the map of its input, and the buffers to run with."""
        (mean, variance), stored = channel_moments(values), self.layer._buffers
        if statistics == "batch":
            return self.normalising_by(mean, variance), {}
        count = values.numel() / values.shape[1]
        stored["running_mean"].data.lerp_(mean.detach().to(stored["running_mean"]), 0.1)
        stored["running_var"].data.lerp_(variance.detach().to(stored["running_var"]) * count / (count - 1), 0.1)
        return self.normalising_by(mean, variance), {name: stored[name].clone() for name in TRACKED[:2]}
