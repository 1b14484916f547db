"""The ways in which a model may have been fed in training, and how well each suits its first BatchNorm."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mixttt_pl.common.tensors import as_floats
from mixttt_pl.data.loaders.batches import normalisation_of
from mixttt_pl.models.norms import image_moments
from mixttt_pl.models.private import PrivateModel, classify

Values = tuple[float, ...]
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
USUAL = ((0.0,), (1.0,)), IMAGENET, ((0.5,), (0.5,)), ((0.0,), (1 / 255,)), ((0.0,), (255.0,))
"""The means and standard deviations for [0, 1], ImageNet's input, [-1, 1], 0 to 255, and 0 to 1 / 255."""
CAFFE = (0.4076, 0.458, 0.485), (1 / 255,) * 3
VALUES_IN_A_BATCH = 2**21
SMALLEST_SIDE = 8

FITS = 0.4
"""The largest distance that augmentation and sampling explain."""
MOST_IMAGES, FEWEST_IMAGES = 64, 12
# Where more than this share of the stored statistics is still their initial value, they say too little.
MOST_INITIAL = 0.1


@dataclass(frozen=True)
class Feed:
    """How pixels in [0, 1] reach the backbone: resized, perhaps reversed to BGR, and then normalised."""

    mean: Values
    std: Values
    size: tuple[int, int]
    bgr: bool = False

    def reversed(self) -> "Feed":
        """With the channels in the other order."""
        return replace(self, bgr=not self.bgr)

    def normalised(self, mean: Sequence[float], std: Sequence[float]) -> "Feed":
        """With another mean and standard deviation. For grey images, three values are averaged."""
        channels = len(self.mean)
        mean, std = (v if len(v) == channels else (sum(v) / len(v),) * channels for v in (mean, std))
        return replace(self, mean=_rounded(mean), std=_rounded(std))


class FedModel:
    """A copy of a model, with its images. `own` is how it feeds its backbone, as far as that shows from outside."""

    def __init__(self, model: nn.Module, images: Tensor, task: str | None) -> None:
        self.private, self.images = PrivateModel(model, task), images
        channels, height, width = images.shape[1:]
        first = getattr(model, "encoder", model) if hasattr(model, "heads") else model
        while isinstance(first, nn.Sequential) and len(first):
            first = first[0]
        mean, std = (None if list(first.children()) else normalisation_of(first)) or ([0.0], [1.0])
        plain = Feed((0.0,) * channels, (1.0,) * channels, (height, width), getattr(first, "bgr", False) is True)
        self.own = plain.normalised(mean, std)
        self._usual = [self.own.normalised(*pair) for pair in USUAL]
        self._usual += [replace(self.own, bgr=True).normalised(*CAFFE)] if channels == 3 else []
        try:
            self.private.inspect(self.inputs(images[:1], self.own))
        except (RuntimeError, AssertionError) as error:
            raise ValueError(f"The model cannot take the {(channels, height, width)} source images: {error}") from error

    def inputs(self, images: Tensor, feed: Feed) -> Tensor:
        """What the model must be given, for its backbone to be fed in that way."""
        images, own = as_floats(images.to(self.private.device), self.private.dtype), self.own
        if feed.size != own.size:
            images = nn.functional.interpolate(images, feed.size, mode="bilinear", antialias=True)
        if replace(feed, size=own.size) == own:
            return images
        mean, std, own_mean, own_std = (
            images.new_tensor(values)[:, None, None] for values in (feed.mean, feed.std, own.mean, own.std)
        )
        images = ((images.flip(1) if feed.bgr else images) - mean) / std * own_std + own_mean
        return images.flip(1) if own.bgr else images

    def batches(self, feed: Feed, rows: slice | np.ndarray) -> Iterator[Tensor]:
        size = max(1, VALUES_IN_A_BATCH // self.images[0].numel())
        return (self.inputs(part, feed) for part in self.images[rows].split(min(size, 64)))

    def logits(self, feed: Feed, rows: slice | np.ndarray = slice(None)) -> Tensor:
        """The task's rows."""
        parts = [self.private.task.rows(self.private.run(classify, batch)).cpu() for batch in self.batches(feed, rows)]
        return torch.cat(parts).double()

    @property
    def in_colour(self) -> bool:
        return self.images.shape[1] == 3 and not self.images[:, 0].equal(self.images[:, 2])

    def is_common(self, feed: Feed) -> bool:
        return feed in {replace(usual, bgr=feed.bgr) for usual in (self.own, *self._usual)}

    def normalisations(self) -> list[Feed]:
        """The common ones, and that by the images' own mean and standard deviation."""
        std, mean = torch.std_mean(as_floats(self.images[:, :, ::3, ::3]), (0, 2, 3))
        standardising = self.own.normalised(mean.tolist(), std.clamp(min=1e-3).tolist())
        return [*(feed for feed in self._usual if feed != self.own), standardising]

    def sizes(self, native: tuple[int, int] | None) -> Iterator[Feed]:
        """The files' `native` size, a half and a quarter, if the model takes them."""
        height, width = self.own.size
        sizes = [native] if native and native[0] * native[1] <= 4 * height * width else []
        for size in dict.fromkeys([*sizes, (height // 2, width // 2), (height // 4, width // 4)]):
            if size != self.own.size and min(size) >= SMALLEST_SIDE:
                with suppress(RuntimeError, AssertionError, ValueError):
                    self.logits(feed := replace(self.own, size=size), slice(1))
                    yield feed


def _rounded(values: Sequence[float]) -> Values:
    return tuple(float(f"{value:.4g}") for value in values)


class _ReachedError(Exception):
    """Ends a pass at the layer that was wanted. Its arguments are that layer and its input."""


@dataclass(frozen=True)
class FirstBatchNorm:
    """Compares what the first BatchNorm gets with what it stored in training. This needs no labels.

    Each measurement stops there, and so costs a small part of a pass.
    """

    model: FedModel
    layer: nn.Module
    mean: Tensor
    variance: Tensor

    @classmethod
    def of(cls, model: FedModel) -> "FirstBatchNorm | None":
        """None without such a layer, or if it was hardly trained, or for too few images."""
        layers = [norm.layer for norm in model.private.norms if norm.stores_statistics]
        if not layers or len(model.images) < FEWEST_IMAGES:
            return None
        layer, _ = _run_until(model, model.inputs(model.images[:1], model.own), layers)
        if layer is None:
            return None
        # What is left in the running mean and variance of their initial 0 and 1 is taken out.
        mean, variance = layer.running_mean.cpu().double(), layer.running_var.cpu().double()
        steps = int(getattr(layer, "num_batches_tracked", None) or 0)
        initial = (1 - (getattr(layer, "momentum", None) or 1)) ** steps
        if variance.min() < 0.99 * initial or (not steps and mean.any()):  # It started elsewhere, or was not counted.
            initial = 0
        if initial > MOST_INITIAL or variance.max() <= initial:
            return None
        return cls(model, layer, mean / (1 - initial), (variance - initial) / (1 - initial))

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
        """2 x channels: the difference of the means in standard deviations, and the log ratio of the latter."""
        batches = self.model.batches(feed, slice(MOST_IMAGES))
        moments = [image_moments(_run_until(self.model, batch, [self.layer])[1]).cpu().double() for batch in batches]
        mean, squares = torch.cat(moments).mean(0).chunk(2)
        alive = self.variance > 1e-4 * self.variance.max()  # Weight decay leaves some filters at 0.
        variance = (squares - mean.square()).clamp(min=1e-12)
        gaps = [(mean - self.mean) / variance.maximum(self.variance).sqrt(), (variance / self.variance).log() / 2]
        return torch.stack(gaps)[:, alive].nan_to_num(50, 50, -50).numpy()


def _run_until(model: FedModel, inputs: Tensor, layers: list[Any]) -> tuple[Any, Any]:
    """The first of these layers to run, and its input. Both are None if none runs."""

    def stop(layer: Any, given: tuple[Tensor, ...]) -> None:
        raise _ReachedError(layer, given[0])

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(stop, prepend=True))
        try:
            model.private.run(classify, inputs)
        except _ReachedError as reached:
            return reached.args[0], reached.args[1]
    return None, None
