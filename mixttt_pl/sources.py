"""Turns whatever a caller gives as `source` into images for the Loop, and checks the model against them."""

import sys
from functools import partial
from os import PathLike
from pathlib import Path

from torch import Size, Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from mixttt_pl.adaptation.source import Images, LazyImages
from mixttt_pl.checking.check import Subject, check_model
from mixttt_pl.checking.sample import Sample, draw
from mixttt_pl.data.given import folder_source, labelled_source
from mixttt_pl.data.loaders import class_names
from mixttt_pl.models.architecture import Architecture

Given = Tensor | Dataset | DataLoader | str | PathLike[str]


def source_images(
    source: Given, model: nn.Module, count: int, seed: int, check: bool = False, order_matters: bool = False
) -> Images | LazyImages:
    """A folder is read with the model's own preprocessing, or else at the size of the first test images.

    Args:
        check: Refuse a model that does not fit them, as soon as they can be read.
        order_matters: Also refuse one whose outputs are their classes in another order.
    """

    def checked(images: Images) -> Images:
        if check:
            check_against(model, draw(images, class_names(source)), order_matters)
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
        return partial(_checked_folder, source, model, count, seed, order_matters)
    return partial(folder_source, source, count=count, seed=seed)


def check_against(model: nn.Module, sample: Sample, order_matters: bool) -> None:
    """Prints the check's line. It goes to standard error, since the caller's standard output may be data."""
    architecture = getattr(model, "architecture", None)
    recorded = isinstance(architecture, Architecture)
    classes = architecture.classes if isinstance(architecture, Architecture) else None
    print(check_model(Subject(model, classes, recorded, order_matters), sample), file=sys.stderr)


def _checked_folder(
    folder: str | PathLike[str], model: nn.Module, count: int, seed: int, order_matters: bool, shape: Size
) -> Images:
    images = folder_source(folder, shape, count, seed)
    check_against(model, draw(images), order_matters)
    return images
