"""Compares what a model's first BatchNorm gets with what it stored in training. This needs no labels."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mixttt_pl.models.norms import image_moments
from mixttt_pl.models.private import classify
from mixttt_pl.source.check.feeds import FedModel, Feed

FITS = 0.4
"""The largest distance that augmentation and sampling explain. docs/checking.md has the measurements."""
IMAGES, FEWEST_IMAGES = 64, 12
# Where more than this share of the stored statistics is still their initial value, they say too little.
MOST_INITIAL = 0.1


class _ReachedError(Exception):
    """Ends a pass at the layer that was wanted. Its arguments are that layer and its input."""


class FirstBatchNorm:
    """The first BatchNorm that runs. Each measurement stops there, and so costs a small part of a pass."""

    def __init__(self, model: FedModel, images: Tensor, layer: Any, mean: Tensor, variance: Tensor) -> None:
        self._model, self._images, self._layer, self._mean, self._variance = model, images, layer, mean, variance

    @classmethod
    def of(cls, model: FedModel, images: Tensor) -> "FirstBatchNorm | None":
        """None without such a layer, or if it was hardly trained, or for too few images."""
        layers = [norm.layer for norm in model.private.norms if norm.stores_statistics]
        if not layers or len(images) < FEWEST_IMAGES:
            return None
        reached = _run_until(model, model.inputs(images[:1], model.own), layers)
        stored = reached and _stored(reached[0])
        return cls(model, images[:IMAGES], reached[0], *stored) if reached and stored else None

    def distance(self, feed: Feed) -> float:
        """The median over the channels of the length of their `_gaps`."""
        return float(np.median(np.hypot(*self._gaps(feed))))

    def fitted(self, start: Feed) -> Feed:
        """The mean and standard deviation that fit best, near those of `start`."""
        from scipy.optimize import least_squares  # Slow to import, and needed only for a model that does not fit.

        def moved(steps: np.ndarray) -> Feed:
            shift, log_scale = steps.reshape(2, -1)
            mean, std = np.array(start.mean) + shift * start.std, np.exp(log_scale.clip(-20, 20)) * start.std
            return replace(start, mean=tuple(mean.tolist()), std=tuple(std.tolist()))

        def residuals(steps: np.ndarray) -> np.ndarray:
            # Grey images leave the channels' differences open, so a small penalty keeps those as they were.
            rows = (steps - 1).reshape(2, -1)
            return np.append(self._gaps(moved(steps - 1)), 0.3 * (rows - rows.mean(1, keepdims=True)))

        # From 1, since the step of the finite differences is relative.
        best = moved(least_squares(residuals, np.ones(2 * len(start.mean)), diff_step=0.02, max_nfev=12).x - 1)
        return best.normalised(best.mean, best.std)

    def _gaps(self, feed: Feed) -> np.ndarray:
        """2 x channels: the difference of the means in standard deviations, and the log ratio of those deviations."""
        moments = []
        for batch in self._model.batches(self._images, feed):
            reached = _run_until(self._model, batch, [self._layer])
            assert reached is not None
            moments.append(image_moments(reached[1]).cpu().double())
        mean, squares = torch.cat(moments).mean(0).chunk(2)
        alive = self._variance > 1e-4 * self._variance.max()  # Weight decay leaves some filters at 0.
        variance = (squares - mean.square()).clamp(min=1e-12)
        gaps = [(mean - self._mean) / variance.maximum(self._variance).sqrt(), (variance / self._variance).log() / 2]
        return torch.stack(gaps)[:, alive].nan_to_num(50, 50, -50).numpy()


def _run_until(model: FedModel, inputs: Tensor, layers: list[Any]) -> tuple[Any, Tensor] | None:
    def stop(layer: Any, given: tuple[Tensor, ...]) -> None:
        raise _ReachedError(layer, given[0])

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(stop, prepend=True))
        try:
            model.private.run(classify, inputs)
        except _ReachedError as reached:
            return reached.args[0], reached.args[1]
    return None


def _stored(layer: Any) -> tuple[Tensor, Tensor] | None:
    """The running mean and variance, without what is left in them of their initial 0 and 1."""
    mean, variance = layer.running_mean.cpu().double(), layer.running_var.cpu().double()
    steps = int(getattr(layer, "num_batches_tracked", None) or 0)
    initial = (1 - (getattr(layer, "momentum", None) or 1)) ** steps
    if variance.min() < 0.99 * initial or (not steps and mean.any()):  # It did not start there, or was not counted.
        initial = 0
    if initial > MOST_INITIAL or variance.max() <= initial:
        return None
    return mean / (1 - initial), (variance - initial) / (1 - initial)
