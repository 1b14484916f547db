"""Turns whatever a caller gives as `source` into images for the Loop, and checks the model against them."""

import sys
from functools import partial
from os import PathLike
from pathlib import Path

from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from mixttt_pl.common.draws import choose
from mixttt_pl.data.images import Selection, readable
from mixttt_pl.data.loaders.batches import class_names
from mixttt_pl.data.loaders.gathering import labelled_source
from mixttt_pl.data.pictures.folder import FolderImages
from mixttt_pl.data.pictures.layout import training_folder
from mixttt_pl.data.preprocessing import Preprocessing
from mixttt_pl.models.architecture import Architecture
from mixttt_pl.source.check.check import Subject, check_model
from mixttt_pl.source.check.sample import Sample, draw
from mixttt_pl.source.knowledge import Indexed, LazyImages

Given = Tensor | Dataset | DataLoader | str | PathLike[str]


def given_images(
    source: Given | LazyImages,
    model: nn.Module,
    count: int,
    seed: int,
    check: bool = False,
    order_matters: bool = False,
    task: str | None = None,
) -> Indexed | LazyImages:
    """A folder is read with the model's own preprocessing, or else at the size of the first test images.

    Args:
        check: Refuse a model that does not fit them, as soon as they can be read.
        order_matters: Also refuse one whose outputs are their classes in another order.
    """

    def checked(images: Indexed) -> Indexed:
        if check:
            check_against(model, draw(images, class_names(source)), order_matters, task)
        return images

    if isinstance(source, IterableDataset):
        source = DataLoader(source, 64)
    if isinstance(source, DataLoader):
        return checked(labelled_source(source, count, seed))
    if not isinstance(source, str | PathLike):
        return source if callable(source) and not isinstance(source, Dataset) else checked(source)
    if not Path(source).expanduser().is_dir():
        raise ValueError(f"{source} is not a folder.")
    architecture = getattr(model, "architecture", None)
    if isinstance(architecture, Architecture) and architecture.image_size:
        return checked(folder_source(source, architecture.preprocessing, count, seed))
    if check:
        return partial(_checked_folder, source, model, count, seed, order_matters, task)
    return partial(folder_source, source, count=count, seed=seed)


def check_against(model: nn.Module, sample: Sample, order_matters: bool, task: str | None = None) -> None:
    """Prints the check's line. It goes to standard error, since the caller's standard output may be data."""
    architecture = getattr(model, "architecture", None)
    recorded = isinstance(architecture, Architecture)
    classes = architecture.classes if isinstance(architecture, Architecture) else None
    print(check_model(Subject(model, classes, recorded, order_matters, task=task), sample), file=sys.stderr)


def _checked_folder(
    folder: str | PathLike[str],
    model: nn.Module,
    count: int,
    seed: int,
    order_matters: bool,
    task: str | None,
    size: Preprocessing,
) -> Indexed:
    images = folder_source(folder, size, count, seed)
    check_against(model, draw(images), order_matters, task)
    return images


def folder_source(path: str | PathLike[str], size: Preprocessing, count: int, seed: int) -> Dataset:
    """A Dataset of up to `count` readable uint8 images below a folder."""
    folder = FolderImages(training_folder(Path(path).expanduser()), size)
    images, problems = readable(Selection(folder, choose(len(folder), count, seed)))
    if not len(images):
        raise ValueError(f"No source image can be read: {problems[0]}")
    return images
