"""The source images that the check runs on, and what their labels say about the model's outputs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mixttt_pl.data.classes import ClassNames
from mixttt_pl.data.images import UNLABELLED, Images, UnreadableImageError
from mixttt_pl.data.loaders.batches import class_names, fixed_draws, parts_of, sampled, split_batch
from mixttt_pl.models.architecture import numbered
from mixttt_pl.source.pool import check_source_type, image_of, stacked

IMAGES = 200  # 2% of a run of 10,000.
# Of large images, as many are taken as fit into the bytes, but no fewer than the count.
MOST_BYTES, FEWEST_LARGE_IMAGES = 2**26, 32


@dataclass(frozen=True)
class Sample:
    """N x C x H x W images in random order, as uint8 or as the floats that the model takes.

    Args:
        labels: N numbers, with UNLABELLED where there is none.
        names: What the labels index, such as folders. Without them, the labels are the numbers of outputs.
    """

    images: Tensor
    labels: np.ndarray
    names: list[str] | None = None


@dataclass(frozen=True)
class Targets:
    """The output that each image of a sample should get, or UNLABELLED.

    Args:
        certain: The labels are classes of this model. Others may be cameras or days, and count only if it agrees.
        ordered: They claim which output is which class, so that any other order is a fault.
    """

    outputs: np.ndarray
    certain: bool = False
    ordered: bool = False


def draw(source: Any, names: list[str] | None = None) -> Sample:
    """From a tensor or a Dataset. Where its labels are known beforehand, every class gets the same share."""
    check_source_type(source)
    images, labels = [], []
    with fixed_draws():
        for row in map(int, _in_turn(source)):
            with suppress(UnreadableImageError):
                item = source[row]
                images.append(image_of(item))
                labels.append(_label(item))
            if images and len(images) >= min(IMAGES, max(FEWEST_LARGE_IMAGES, MOST_BYTES // images[0].numel())):
                break
    if not images:
        raise ValueError("source holds no images that can be read.")
    return Sample(stacked(images), np.array(labels), names or class_names(source))


def draw_as_given(loader: Any) -> Sample:
    """From a loader whose images the model takes as they are, on whatever scale."""
    with fixed_draws():
        batches = list(map(split_batch, sampled(loader, IMAGES, 0)))
    images = [image for part, _ in batches for image in part]
    labels = [[UNLABELLED] * len(part) if numbers is None else numbers.tolist() for part, numbers in batches]
    rows = np.random.default_rng(0).permutation(len(images))
    return Sample(stacked(images)[rows], np.concatenate(labels)[rows], class_names(loader))


def targets(sample: Sample, classes: Sequence[str] | None, count: int) -> Targets:
    """Matches the labels with a model's `count` outputs: by name if it has `classes`, and else by position."""
    labels, names = sample.labels, sample.names
    present = np.unique(labels[labels >= 0])
    if names is None or present.max(initial=0) >= len(names):
        usable = len(present) > 1 and present.max() < count
        return Targets(labels if usable else np.full(len(labels), UNLABELLED), len(present) == count, ordered=True)
    known = ClassNames(list(classes or numbered(count)))
    matches = [min(found) if len(found := known.named(name)) == 1 else UNLABELLED for name in names]
    if len(names) == count and (classes is None or UNLABELLED in matches):
        return Targets(labels, certain=classes is None, ordered=classes is None)
    certain = UNLABELLED not in matches and (len(names) == count or known.classes != numbered(count))
    return Targets(np.array([*matches, UNLABELLED])[labels], certain, ordered=True)


def restricted(sample: Sample, classes: Sequence[str], kept: Sequence[str]) -> Sample:
    """For logits that are restricted to some of the `classes`: without the images that are known to be of others."""
    found = targets(sample, classes, len(classes))
    numbers = np.array([*(kept.index(name) if name in kept else UNLABELLED for name in classes), UNLABELLED])
    labels = numbers[found.outputs]
    if not found.certain or labels.max() == UNLABELLED:
        return Sample(sample.images, labels)
    rows = np.flatnonzero(labels != UNLABELLED)
    return Sample(sample.images[rows], labels[rows], list(kept))


def _in_turn(source: Any) -> np.ndarray:
    """All rows in random order, with the classes taking turns."""
    rows = np.random.default_rng(0).permutation(len(source))
    labels = np.asarray(source.labels if isinstance(source, Images) else getattr(source, "targets", []), object)
    if labels.shape != rows.shape:
        return rows
    _, classes = np.unique(labels[rows].astype(str), return_inverse=True)
    by_class = classes.argsort(kind="stable")
    turns = np.empty(len(rows), int)
    turns[by_class] = np.arange(len(rows)) - np.searchsorted(classes[by_class], classes[by_class])
    return rows[turns.argsort(kind="stable")]


def _label(item: Any) -> int:
    image, label = parts_of(item)
    if isinstance(label, int | np.number | np.ndarray | Tensor):
        with suppress(TypeError):
            _, labels = split_batch((image[None], torch.as_tensor(label)))
            return UNLABELLED if labels is None else max(int(labels), UNLABELLED)
    return UNLABELLED
