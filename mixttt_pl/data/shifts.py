"""Finds the shifted images that the --data options name."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from mixttt_pl.data.cifar import cifar, cifar10_1
from mixttt_pl.data.cifar_c import FOLDERS, cifar_c
from mixttt_pl.data.classes import match_classes
from mixttt_pl.data.corruptions.apply import Corrupted
from mixttt_pl.data.corruptions.names import ALL, CLEAN, TEST, checked
from mixttt_pl.data.digits import SIZE as DIGIT_SIZE
from mixttt_pl.data.digits import digits
from mixttt_pl.data.folder import FolderImages
from mixttt_pl.data.folder_c import stored_corruptions
from mixttt_pl.data.generated import is_generated
from mixttt_pl.data.images import UNLABELLED, Images
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.preprocessing import Preprocessing

# Each built-in data set's class count and image size.
BUILT_IN = {"cifar10": (10, 32), "cifar10.1": (10, 32), "cifar100": (100, 32), "digits": (10, DIGIT_SIZE)}
Found = tuple[Images, str | None]


@dataclass(frozen=True)
class Shift:
    """`indices` are the images to use, in the order of their arrival. Clean images have severity 0 and no `origin`."""

    name: str
    severity: int
    images: Images
    indices: np.ndarray
    origin: str | None


def with_dataset(options: ShiftOptions, classes: list[str], size: int | Preprocessing) -> ShiftOptions:
    """Fills in the built-in data set that suits a model, and checks that it does."""
    channels, height, width = Preprocessing.of(size).shape
    suited = "cifar100" if len(classes) == 100 else "digits" if height == DIGIT_SIZE else "cifar10"
    dataset = options.dataset or suited
    count, side = BUILT_IN[dataset]
    if (count, 3, side, side) != (len(classes), channels, height, width):
        pixels = f"{height if height == width else f'{height} x {width}'}-pixel{' grey' if channels == 1 else ''}"
        raise ValueError(
            f"The model has {len(classes)} classes and takes {pixels} images, and {dataset} has {count} classes "
            f"and {side} pixels. Choose a checkpoint for this data, or give your own with --data.images."
        )
    return replace(options, dataset=dataset)  # type: ignore[arg-type]


def shifts_to_test(
    options: ShiftOptions, classes: list[str], size: int | Preprocessing, seed: int, labelled: bool
) -> list[Shift]:
    root = Path(options.root).expanduser()
    if options.images is not None:
        folder = Path(options.images).expanduser()
        read = partial(_folder, classes=classes, size=size, labelled=labelled)
        if stored := stored_corruptions(folder):
            default = [name for name in stored if name in TEST] or stored
            return _shifts(options, default, seed, partial(_stored, folder, read))
        return shifts_of(read(folder), options, seed)
    if options.dataset in FOLDERS:
        return _shifts(options, list(TEST), seed, partial(_cifar, options, root, classes))
    if options.dataset == "digits":
        return shifts_of(digits(train=False), options, seed, TEST)
    return shifts_of(cifar10_1(root), options, seed)


def shifts_of(images: Images, options: ShiftOptions, seed: int, default: tuple[str, ...] = (CLEAN,)) -> list[Shift]:
    """Shifts that are made from clean images as they are read."""

    def find(name: str, severity: int) -> Found:
        return (images, None) if name == CLEAN else (Corrupted(images, name, severity), "generated")

    return _shifts(options, list(default), seed, find)


def match_labels(images: Images, classes: list[str]) -> Images:
    """Numbers a folder's labels as the model numbers its classes."""
    numbers = np.array([*match_classes(images.classes, classes), UNLABELLED])
    images.labels, images.classes = numbers[images.labels], classes
    return images


def _shifts(options: ShiftOptions, default: list[str], seed: int, find: Callable[[str, int], Found]) -> list[Shift]:
    names = [options.shifts] if isinstance(options.shifts, str) else options.shifts or default
    order = cache(lambda count: np.random.default_rng(seed).permutation(count))
    shifts = []
    for name in checked(names, (*ALL, CLEAN)):
        for severity in [0] if name == CLEAN else options.severities:
            images, origin = find(name, severity)
            indices = (order(len(images)) if images.sorted_by_class else np.arange(len(images)))[: options.limit]
            if options.stream == "sorted":
                indices = indices[images.labels[indices].argsort(kind="stable")]
            shifts.append(Shift(name, severity, images, indices, origin))
    return shifts


def _cifar(options: ShiftOptions, root: Path, classes: list[str], name: str, severity: int) -> Found:
    assert options.dataset is not None
    if name == CLEAN:
        return cifar(options.dataset, root, False, options.download), None
    images = cifar_c(options.dataset, root, name, severity, classes, options.download)
    return images, _origin(root / FOLDERS[options.dataset])


def _stored(root: Path, read: Callable[[Path], Images], name: str, severity: int) -> Found:
    folder = root / name / str(severity)
    if not folder.is_dir():
        raise ValueError(
            f"{folder} does not exist. Choose with --data.shifts and --data.severity from those in {root}."
        )
    return read(folder), _origin(root)


def _origin(folder: Path) -> str:
    return "generated" if is_generated(folder) else "official"


def _folder(root: Path, classes: list[str], size: int | Preprocessing, labelled: bool) -> Images:
    images = FolderImages(root, size)
    if labelled:
        images.require_labels()
        return match_labels(images, classes)
    with suppress(ValueError):  # Folders that are not the model's classes only group the pictures.
        return match_labels(images, classes)
    images.labels = np.full(len(images), UNLABELLED)
    return images
