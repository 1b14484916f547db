"""The ways in which a model may have been fed in training, and a model that can be run with each."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from mixttt_pl.common.tensors import as_floats
from mixttt_pl.data.loaders.batches import normalisation_of
from mixttt_pl.models.private import PrivateModel, classify

Values = tuple[float, ...]
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CAFFE = (0.4076, 0.458, 0.485), (1 / 255,) * 3
VALUES_IN_A_BATCH = 2**21
SMALLEST_SIDE = 8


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

    def normalised(self, mean: Values, std: Values) -> "Feed":
        """With another mean and standard deviation. For grey images, three values are averaged."""
        channels = len(self.mean)
        mean, std = (v if len(v) == channels else (sum(v) / len(v),) * channels for v in (mean, std))
        return replace(self, mean=_rounded(mean), std=_rounded(std))


class FedModel:
    """A copy of a model. `own` is how it feeds its backbone, as far as that shows from outside."""

    def __init__(self, model: nn.Module, example: Tensor, task: str | None = None) -> None:
        self.private = PrivateModel(model, task)
        channels, height, width = example.shape[1:]
        first = getattr(model, "encoder", model) if hasattr(model, "heads") else model
        while isinstance(first, nn.Sequential) and len(first):
            first = first[0]
        mean, std = (None if list(first.children()) else normalisation_of(first)) or ([0.0], [1.0])
        plain = Feed((0.0,) * channels, (1.0,) * channels, (height, width), getattr(first, "bgr", False) is True)
        self.own = plain.normalised(tuple(mean), tuple(std))
        try:
            self.private.inspect(self.inputs(example[:1], self.own))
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

    def batches(self, images: Tensor, feed: Feed) -> Iterator[Tensor]:
        size = max(1, VALUES_IN_A_BATCH // images[0].numel())
        return (self.inputs(part, feed) for part in images.split(min(size, 64)))

    def logits(self, images: Tensor, feed: Feed) -> Tensor:
        """The task's rows."""
        rows = [self.private.task.rows(self.private.run(classify, batch)).cpu() for batch in self.batches(images, feed)]
        return torch.cat(rows).double()

    def usual(self) -> list[Feed]:
        """The common normalisations: none, ImageNet's, [-1, 1], 0 to 255, 0 to 1 / 255, and Caffe's."""
        pairs = [((0.0,), (1.0,)), IMAGENET, ((0.5,), (0.5,)), ((0.0,), (1 / 255,)), ((0.0,), (255.0,))]
        feeds = [self.own.normalised(*pair) for pair in pairs]
        if len(self.own.mean) == 3:
            feeds.append(replace(self.own, bgr=True).normalised(*CAFFE))
        return [feed for feed in feeds if feed != self.own]

    def standardising(self, images: Tensor) -> Feed:
        """By the images' own mean and standard deviation."""
        std, mean = torch.std_mean(as_floats(images[:, :, ::3, ::3]), (0, 2, 3))
        return self.own.normalised(tuple(mean.tolist()), tuple(std.clamp(min=1e-3).tolist()))

    def sizes(self, images: Tensor, native: tuple[int, int] | None) -> Iterator[Feed]:
        """The files' `native` size, a half and a quarter, if the model takes them."""
        height, width = self.own.size
        sizes = [native] if native and native[0] * native[1] <= 4 * height * width else []
        for size in dict.fromkeys([*sizes, (height // 2, width // 2), (height // 4, width // 4)]):
            if size != self.own.size and min(size) >= SMALLEST_SIDE:
                with suppress(RuntimeError, AssertionError, ValueError):
                    self.logits(images[:1], feed := replace(self.own, size=size))
                    yield feed


def _rounded(values: Values) -> Values:
    return tuple(float(f"{value:.4g}") for value in values)
