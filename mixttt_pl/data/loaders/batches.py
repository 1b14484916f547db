"""Other people's DataLoaders: their batches, their normalisation, and samples of their images."""

import random
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, islice
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, RandomSampler, Subset, TensorDataset

from mixttt_pl.common.checks import RANGE_SLACK, check_images, check_same_shape
from mixttt_pl.common.draws import choose
from mixttt_pl.common.tensors import as_bytes
from mixttt_pl.data.corruptions.names import CLEAN
from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.data.order import comes_by_class

Normalisation = tuple[list[float], list[float]]
Batch = tuple[Tensor, Tensor | None]
IMAGES_FOR_SCALE = 32
LOOKED_AT = 128
"""The images at the start of a loader that show whether one class comes after another."""
IMAGE_KEYS = ("image", "images", "img", "pixel_values", "x", "input", "inputs", "data")
LABEL_KEYS = ("label", "labels", "target", "targets", "y", "class")
# Where data sets, loaders and pipelines keep one another.
HOLDERS = ("dataset", "datasets", "subset", "transform", "transforms")

MOST_READ = 100_000
"""Of a source that cannot be indexed, which may have no end."""


def parts_of(item: Any) -> tuple[Any, Any]:
    """What stands in the place of the image and of the label, in a batch or in a Dataset's item."""
    if isinstance(item, Mapping):
        image, label = (next((item[key] for key in keys if key in item), None) for keys in (IMAGE_KEYS, LABEL_KEYS))
        return image, label
    return (item[0], item[1] if len(item) > 1 else None) if isinstance(item, tuple | list) else (item, None)


def split_batch(batch: Any) -> Batch:
    """The N x C x H x W images and the N labels, if any, of a tensor, a tuple or a dictionary."""
    images, labels = parts_of(batch)
    if not isinstance(images, Tensor) or images.ndim != 4:
        found = tuple(images.shape) if isinstance(images, Tensor) else type(images).__name__
        raise ValueError(
            "A batch must be N x C x H x W images, a tuple that starts with them, or a dictionary with one of the keys "
            f"{', '.join(IMAGE_KEYS)}. In their place this one has {found}."
        )
    if not isinstance(labels, Tensor):  # Such as the file names that a loader for predictions gives.
        return images, None
    labels = labels.reshape(len(images), -1)
    if labels.shape[1] > 1 and ((labels == 0) | (labels == 1)).all() and (labels.sum(1) == 1).all():
        return images, labels.long().argmax(1)
    return images, labels[:, 0].long() if labels.shape[1] == 1 and (labels == labels.long()).all() else None


def find_normalisation(images: Tensor, *holders: Any) -> Normalisation | None:
    """How a loader normalised these `images`: by a Normalize in the transforms, or else by `mean` and `std` attributes.

    A data set or data module may have such attributes without using them, so they count only for images outside [0, 1].
    """
    if images.dtype == torch.uint8:
        return None
    found = [(holder, values) for holder in _reachable(holders) if (values := normalisation_of(holder))]
    applied = [values for holder, values in found if callable(holder)]
    return next(iter(applied or ([] if are_pixels(images) else [values for _, values in found])), None)


def normalisation_of(holder: Any) -> Normalisation | None:
    """Its own attributes `mean` and `std`, if they are numbers."""
    try:
        mean, std = (torch.as_tensor(getattr(holder, name), dtype=torch.float64) for name in ("mean", "std"))
    except (AttributeError, TypeError, ValueError, RuntimeError):
        return None
    return mean.flatten().tolist(), std.flatten().tolist()


def are_pixels(images: Tensor) -> bool:
    """Whether floats lie in [0, 1]. NaN passes, for the Loop to refuse by name."""
    return not bool(((images < -RANGE_SLACK) | (images > 1 + RANGE_SLACK)).any())


def class_names(*holders: Any) -> list[str] | None:
    """The first attribute `classes` of a data module, a loader or a data set."""
    names = (getattr(holder, "classes", None) for holder in holders)
    if found := next((list(map(str, listed)) for listed in names if isinstance(listed, list | tuple)), None):
        return found
    inside = [holder.dataset for holder in holders if isinstance(holder, DataLoader | Subset)]
    return class_names(*inside) if inside else None


def first_images(batches: Iterable[Batch]) -> tuple[Tensor, Iterator[Batch]]:
    """The extremes of the first few dozen images, to tell their scale by; and all the batches, none read twice."""
    rest, first = iter(batches), []
    for batch in rest:
        first.append(batch)
        if sum(len(images) for images, _ in first) >= IMAGES_FOR_SCALE:
            break
    if not first:
        raise ValueError("The loader gives no images.")
    return torch.cat([torch.stack(images.aminmax()) for images, _ in first]), chain(first, rest)


def _reachable(holders: Iterable[Any]) -> Iterator[Any]:
    """These, each after all that it holds."""
    for holder in holders:
        if isinstance(holder, Mapping):
            inside = list(holder.values())
        elif isinstance(holder, list | tuple):
            inside = list(holder[:100])  # A list may be the data itself.
        else:
            inside = [getattr(holder, name, None) for name in HOLDERS]
            inside += holder.children() if isinstance(holder, torch.nn.Module) else []
        yield from _reachable(item for item in inside if item is not None)
        yield holder


def denormalised(images: Tensor, normalisation: Normalisation | None) -> Tensor:
    """Float32 pixels, in [0, 1] if the normalisation is the loader's. Bytes were not normalised."""
    if images.dtype == torch.uint8:
        return images.cpu() / 255
    mean, std = (torch.tensor(values, dtype=torch.float64)[:, None, None] for values in normalisation or ([0], [1]))
    if not {len(mean), len(std)} <= {1, images.shape[1]}:
        raise ValueError(f"The loader's images have {images.shape[1]} channels, and the mean has {len(mean)} values.")
    return (images.detach().cpu().double() * std + mean).float()


def sampled(loader: Any, count: int, seed: int) -> Any:
    """A loader of `count` of its images, chosen by the seed. One that cannot be indexed comes back as it is."""
    if not is_indexed(loader):
        return loader
    indices = sorted({int(index) for batch in loader.batch_sampler for index in batch})
    return over(loader, [indices[row] for row in choose(len(indices), count, seed)])


def is_indexed(loader: Any) -> bool:
    has_indices = isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset)
    return has_indices and loader.batch_sampler is not None


def over(loader: DataLoader, indices: list[int]) -> DataLoader:
    """A loader like this one, of these items of its data set."""
    workers: dict[str, Any] = {"num_workers": loader.num_workers, "worker_init_fn": loader.worker_init_fn}
    return DataLoader(loader.dataset, loader.batch_size or 64, sampler=indices, collate_fn=loader.collate_fn, **workers)


@contextmanager
def fixed_draws() -> Iterator[None]:
    """Makes a loader that shuffles, splits or augments give the same images at each start."""
    with isolate_rng(include_cuda=False):
        random.seed(0)
        np.random.seed(0)
        torch.default_generator.manual_seed(0)
        yield


def stand_in_trainer(stage: str) -> SimpleNamespace:
    """What hooks and data modules ask their Trainer about the stage and the devices."""
    stages = {"validating": stage == "validate", "testing": stage == "test", "predicting": stage == "predict"}
    devices = {"world_size": 1, "num_devices": 1, "global_rank": 0, "local_rank": 0, "is_global_zero": True}
    return SimpleNamespace(training=False, sanity_checking=False, current_epoch=0, global_step=0, **stages, **devices)


def named_loaders(loaders: Any) -> dict[str, Any]:
    """From whatever a dataloader hook may return."""
    loaders = getattr(loaders, "iterables", loaders)  # A CombinedLoader
    if isinstance(loaders, Mapping):
        return {str(name): loader for name, loader in loaders.items()}
    if not isinstance(loaders, list | tuple):
        return {CLEAN: loaders}
    return {CLEAN: loaders[0]} if len(loaders) == 1 else {f"loader_{n}": loader for n, loader in enumerate(loaders)}


def targets_of(batch: Any) -> Tensor | None:
    """A batch's masks or label vectors, as the loader gives them."""
    if isinstance(batch, Mapping):
        found = [batch[key] for key in ("mask", "masks", *LABEL_KEYS) if key in batch]
    else:
        found = list(batch[1:]) if isinstance(batch, tuple | list) else []
    return found[0] if found and isinstance(found[0], Tensor) else None


def shuffled_rows(
    loader: Any, read: Callable[[Any], Batch], batches: float, seed: int
) -> Iterator[tuple[list[int], Tensor]]:
    """If its first `batches` come class by class: batches of their images in a random order, each with its places."""
    if not is_indexed(loader) or isinstance(loader.sampler, RandomSampler):
        return
    with fixed_draws():
        indices = [
            int(index) for number, batch in enumerate(loader.batch_sampler) if number < batches for index in batch
        ]
        first = [read(batch)[1] for batch in over(loader, indices[:LOOKED_AT])]
    if any(labels is None for labels in first) or not comes_by_class(torch.cat(first).tolist()):  # type: ignore[arg-type]
        return
    places, start = np.random.default_rng(seed).permutation(len(indices)).tolist(), 0
    for batch in over(loader, [indices[place] for place in places]):
        images, _ = read(batch)
        yield places[start : start + len(images)], images
        start += len(images)


def labelled_source(loader: Any, count: int, seed: int, normalisation: Normalisation | None = None) -> TensorDataset:
    """Up to `count` of a DataLoader's images as uint8, with its normalisation undone, and their labels.

    Args:
        normalisation: Assumed for images outside [0, 1], if the loader does not show its own.
    """
    with fixed_draws():
        first, batches = first_images(map(split_batch, sampled(loader, count, seed)))
        assumed = None if are_pixels(first) else normalisation
        return gathered(batches, count, seed, find_normalisation(first, loader) or assumed)


def gathered(batches: Iterable[Batch], count: int, seed: int, normalisation: Normalisation | None) -> TensorDataset:
    """An even sample of `count` images from all the batches, as bytes in a temporary file, and their labels.

    With a `normalisation` undone they may overshoot [0, 1], as erased ones do.
    """
    rng, shape = np.random.default_rng(seed), None
    labels: list[int] = []
    all_labels = []
    with tempfile.TemporaryFile() as file:
        for seen, (image, label) in enumerate(islice(_as_bytes(batches, normalisation), max(count, MOST_READ))):
            check_same_shape(shape := shape or image.shape, image.shape)
            all_labels.append(label)
            place = seen if seen < count else int(rng.integers(seen + 1))  # Reservoir sampling.
            if place < count:
                file.seek(place * image.numel())
                file.write(image.contiguous().numpy().data)
                labels[place : place + 1] = [label]
        if len(all_labels) == MOST_READ > count and len({*all_labels}) > 1 and comes_by_class(all_labels):
            raise ValueError(
                f"The source gives one class after another, and only its first {MOST_READ:,} images are read. "
                "Shuffle it, or give a Dataset that can be indexed."
            )
        assert shape is not None
        file.flush()
        images = torch.from_numpy(np.memmap(file, np.uint8, "r+", shape=(len(labels), *shape)))
    return TensorDataset(images, torch.tensor(labels))


def _as_bytes(batches: Iterable[Batch], normalisation: Normalisation | None) -> Iterator[tuple[Tensor, int]]:
    for images, labels in batches:
        pixels = denormalised(images, normalisation)
        if normalisation is None:
            check_images(pixels, name="source images")
        numbers = [UNLABELLED] * len(pixels) if labels is None else labels.tolist()
        yield from zip(as_bytes(pixels), numbers, strict=True)
