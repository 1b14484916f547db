"""Any LightningDataModule as shifts and source images."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor
from torch.utils.data import TensorDataset

from mixttt_pl.common.checks import RANGE_SLACK
from mixttt_pl.common.tensors import as_bytes
from mixttt_pl.data.corruptions.names import CLEAN, checked
from mixttt_pl.data.images import UNLABELLED, Images
from mixttt_pl.data.loaders.batches import (
    Batch,
    Normalisation,
    class_names,
    denormalised,
    find_normalisation,
    first_images,
    fixed_draws,
    gathered,
    named_loaders,
    sampled,
    split_batch,
    stand_in_trainer,
)
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.data.order import Shift, comes_by_class
from mixttt_pl.data.shifts import domain_shifts, shifts_of
from mixttt_pl.storage.identity import array_digest
from mixttt_pl.storage.old_data import loader_counted_as_sorted

# Each stage's loaders: the first that the data module defines. Tuning never falls back on the test images.
HOOKS = {
    "validate": {"val_dataloader": "validate"},
    "test": {"test_dataloader": "test"},
    "predict": {"predict_dataloader": "predict", "test_dataloader": "test"},
}
FLAGS = "--model.mean and --model.std, or as the data module's attributes `mean` and `std`"


class LoadedImages(Images):
    """Batches of pixels and labels, read once into a temporary file. Pixels are kept as bytes where that is exact.

    Reading ends at the `limit`, unless the labels so far are `sorted_by_class`, where it must draw from them all.
    """

    def __init__(self, batches: Iterable[Batch], limit: int | None, sorted_by_class: Callable[[Any], bool]) -> None:
        self.classes, self.low, self.high = [], np.inf, -np.inf
        self.offset, self.scale = 0.0, 1.0
        """`read` gives (pixels - offset) / scale."""
        self._shape: tuple[int, ...] = ()
        labels, sizes = list[int](), [0]
        with tempfile.TemporaryFile() as file:
            for pixels, batch_labels in batches:
                stored = self._stored(pixels)
                file.write(stored.data)
                sizes += [stored[0].nbytes] * len(stored)
                labels += [UNLABELLED] * len(pixels) if batch_labels is None else batch_labels.tolist()
                if limit is not None and len(labels) >= limit:
                    if not sorted_by_class(labels):
                        break
                    limit = None
            file.flush()
            self._file = np.asarray(np.memmap(file, np.uint8, "r"))
        self.labels, self._starts = np.array(labels, np.int64), np.cumsum(sizes)
        self._digest = array_digest(self._file)

    def read(self, index: int) -> np.ndarray:
        raw, size = self._file[self._starts[index] : self._starts[index + 1]], math.prod(self._shape)
        if len(self._file) == len(self) * size and self.scale == 1:
            return raw.reshape(self._shape)
        pixels = raw / np.float32(255) if len(raw) == size else raw.view(np.float32)
        return (pixels.reshape(self._shape) - np.float32(self.offset)) / np.float32(self.scale)

    def digest(self) -> str:
        return self._digest

    def _stored(self, pixels: Tensor) -> np.ndarray:
        """N x H x W x C."""
        pixels = pixels.permute(0, 2, 3, 1).contiguous()
        self._shape = self._shape or tuple(pixels.shape[1:])
        if pixels.shape[1:] != self._shape:
            raise ValueError(f"The loader's images differ in size: {self._shape[:2]} and {tuple(pixels.shape[1:3])}.")
        if not pixels.isfinite().all():
            raise ValueError("The loader gives NaN or infinite pixels.")
        self.low, self.high = min(self.low, pixels.min().item()), max(self.high, pixels.max().item())
        rounded = as_bytes(pixels)
        return (rounded if (rounded - pixels * 255).abs().max() < 1e-3 else pixels).numpy()


class ModuleData:
    """Reads a data module's loaders once, and undoes their normalisation. Several loaders are several domains.

    Args:
        stage: validate, test or predict.
        mean: With `std`, the loaders' normalisation. By default it is looked for in their transforms.

    Attributes:
        mean: With `std`, what turns the images of the shifts back into those that the loaders gave.
        shape: An image's channels, height and width.
        classes: The class names, if the data module or its data set has them.
        options: With the loader's batch size, unless another was asked for.
    """

    def __init__(
        self,
        module: Any,
        options: ShiftOptions,
        stage: str,
        mean: list[float] | None = None,
        std: list[float] | None = None,
    ) -> None:
        if options.images or options.dataset:
            raise ValueError("--datamodule takes the place of --data.images and --data.dataset: give only one.")
        if (mean is None) != (std is None):
            raise ValueError("With --datamodule, give both --model.mean and --model.std, or neither.")
        self.module, self.stage, self._gives_bytes = module, stage, False
        with fixed_draws():
            loaders = self._loaders(options.shift_names)
        first = next(iter(loaders.values()))
        self._normalisation = stated = (mean, std) if mean and std else None
        reorders = options.shuffle or options.class_order or options.stream in ("sorted", "mixed")
        # Otherwise a loader keeps its order, and need not be read past the limit.
        whole = reorders or options.class_subset is True or options.is_imbalanced
        self._by_class: Callable[[Any], bool] = comes_by_class
        if options.legacy_order:
            self._by_class = partial(loader_counted_as_sorted, reorders=bool(reorders))
        self._images: dict[str, LoadedImages] = {}
        for number, (name, loader) in enumerate(loaders.items()):
            with fixed_draws():
                start, batches = first_images(self._batches(loader, number))
                if not number:
                    self._normalisation = stated or find_normalisation(start, *loaders.values(), module)
                pixels = ((denormalised(images, self._normalisation), labels) for images, labels in batches)
                self._images[name] = LoadedImages(pixels, None if whole else options.limit, self._by_class)
        shapes = {tuple(images[0][0].shape) for images in self._images.values()}
        if len(shapes) > 1:
            raise ValueError(f"The data module's loaders give images of several shapes: {sorted(shapes)}.")
        self.shape = shapes.pop()
        self.pixels_known = True
        mean, std = self._scale()
        self.mean, self.std = (np.broadcast_to(values, self.shape[0]).tolist() for values in (mean, std))
        self.classes = class_names(module, first)
        own_size = getattr(first, "batch_size", None) if options.batch_size == ShiftOptions.batch_size else None
        self.options = replace(options, batch_size=own_size or options.batch_size)

    @property
    def has_source(self) -> bool:
        return is_overridden("train_dataloader", self.module)

    def require_pixels(self, what: str) -> None:
        if not self.pixels_known:
            raise ValueError(
                f"{what} works on pixels in [0, 1], and the data module normalises them in a way that cannot be "
                f"found. Give its mean and standard deviation as {FLAGS}."
            )

    def shifts(self, classes: list[str], seed: int, labelled: bool) -> list[Shift]:
        for name, images in self._images.items():
            images.classes, valid = classes, (images.labels >= 0) & (images.labels < len(classes))
            if labelled and not valid.all():
                raise ValueError(
                    f"The loader {name!r} must give each image a class number from 0 to {len(classes) - 1}, as "
                    "(images, labels). `mixttt predict` needs no labels."
                )
            if not valid.all():
                images.labels = np.full(len(images), UNLABELLED)
            # Such an order would give the labels away, so it is shuffled as class folders are.
            images.sorted_by_class = self._by_class(images.labels)
        if list(self._images) != [CLEAN]:
            return domain_shifts(self._images, self.options, seed)
        if set(self.options.shift_names) - {CLEAN}:
            self.require_pixels("A corruption")
        return shifts_of(self._images[CLEAN], self.options, seed)

    def partners(self, count: int, seed: int) -> Tensor:
        """Up to `count` uint8 training images."""
        if not self.has_source:
            raise ValueError(
                "This method needs source images: give the data module a train_dataloader, or --data.source."
            )
        self.require_pixels("A method with source images")
        images, _ = self.training_images(count, seed).tensors
        if images.shape[1:] != self.shape:
            raise ValueError(f"The training images are {tuple(images.shape[1:])}, and the others {self.shape}.")
        return images

    def training_images(self, count: int, seed: int) -> TensorDataset:
        """Up to `count` uint8 images on the scale of the shifts' images, and their labels."""
        with fixed_draws():
            self._set_up("fit")
            loader = next(iter(named_loaders(self.module.train_dataloader()).values()))
            start, batches = first_images(self._batches(sampled(loader, count, seed), 0))
            normalisation = find_normalisation(start, loader) or self._normalisation
            return gathered(batches, count, seed, normalisation if self.pixels_known else (self.mean, self.std))

    def _loaders(self, asked: list[str]) -> dict[str, Any]:
        hook = next((hook for hook in HOOKS[self.stage] if is_overridden(hook, self.module)), None)
        if hook is None:
            raise ValueError(f"{type(self.module).__name__} has no {' or '.join(HOOKS[self.stage])}.")
        # Data modules ask their Trainer about the stage and the devices. Here every process reads all the images.
        self.module.trainer = stand_in_trainer(self.stage)
        self.module.prepare_data()
        self._set_up(HOOKS[self.stage][hook])
        loaders = named_loaders(getattr(self.module, hook)())
        if list(loaders) == [CLEAN]:
            return loaders
        return {name: loaders[name] for name in checked(asked or loaders, tuple(loaders))}

    def _set_up(self, stage: str) -> None:
        # Many data modules make their validation set only for fit. Many split at random in every call, so each call
        # gets the same draws, and no test or validation image becomes a source image.
        for name in ("fit", stage) if stage == "validate" else (stage,):
            with fixed_draws():
                self.module.setup(name)

    def _batches(self, loader: Any, number: int) -> Iterator[Batch]:
        for batch in loader:
            batch = self.module.on_after_batch_transfer(self.module.on_before_batch_transfer(batch, number), number)
            images, labels = split_batch(batch)
            self._gives_bytes = images.dtype == torch.uint8
            yield images, labels

    def _scale(self) -> Normalisation:
        """Where the normalisation is unknown, the span of the values stands in for it, which suits methods that never
        touch pixels.
        """
        low, high = min(i.low for i in self._images.values()), max(i.high for i in self._images.values())
        if low >= -RANGE_SLACK and high <= 1 + RANGE_SLACK:
            return self._normalisation or ([0.0], [1 / 255 if self._gives_bytes else 1.0])
        if self._normalisation is not None:
            raise ValueError(
                f"With the mean {self._normalisation[0]} and the std {self._normalisation[1]} undone, the data "
                f"module's pixels span [{low:.3g}, {high:.3g}], not [0, 1]. Give those that it uses as {FLAGS}."
            )
        self.pixels_known, span = False, max(high - low, 2.0)
        for images in self._images.values():
            images.offset, images.scale = low, span
        return [-low / span], [1 / span]
