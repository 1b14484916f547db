"""Turns whatever a caller gives as `source` into what a method knows of it, and checks the model against it."""

import sys
from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from mixttt_pl.common.draws import choose
from mixttt_pl.data.images import Selection, readable
from mixttt_pl.data.loaders.batches import class_names, labelled_source
from mixttt_pl.data.pictures.folder import FolderImages
from mixttt_pl.data.pictures.layout import training_folder
from mixttt_pl.data.preprocessing import Preprocessing
from mixttt_pl.models.architecture import recorded
from mixttt_pl.models.private import PrivateModel
from mixttt_pl.source.check.check import Advice, Subject, check_model
from mixttt_pl.source.check.sample import Sample, draw
from mixttt_pl.source.measuring import from_stored_statistics, measure
from mixttt_pl.source.pool import Pool, Reader
from mixttt_pl.source.summary import Summary

Indexed = Tensor | Dataset
LazyImages = Callable[[Preprocessing], Indexed]
"""Gives the images once the shape of the test images is known, as a folder must."""

Given = Tensor | Dataset | DataLoader | str | PathLike[str]


class Source:
    """Reads the source images only if a method asks for them."""

    def __init__(
        self, model: PrivateModel, images: Indexed | LazyImages | None, summary: Summary | None, size: int, seed: int
    ) -> None:
        self._model, self._images, self._size, self._seed = model, images, size, seed
        self._reader: Reader | None = None
        self._summary = summary and summary.to(model.device, model.dtype)
        self.given_summary, self.has_summary = summary, summary is not None
        self._resized: Summary | None = None
        self.shape: torch.Size | None = None

    def note_shape(self, shape: torch.Size) -> None:
        """Of the latest test images. It opens a folder that waited for their shape, which checks the model."""
        self.shape = shape
        self._opened()

    @property
    def has_images(self) -> bool:
        return self._images is not None

    @property
    def reader(self) -> Reader | None:
        """The source images, if there are any, without holding them in memory."""
        if self._reader is None and (images := self._opened()) is not None:
            self._reader = Reader(images, self._size, self._seed, self._model.source_weights)
        return self._reader

    @property
    def pool(self) -> Pool | None:
        """The source images in memory, if there are any."""
        if not isinstance(self._reader, Pool) and (images := self._opened()) is not None:
            self._reader = Pool(images, self._size, self._seed, self._model.source_weights)
        return self._reader if isinstance(self._reader, Pool) else None

    @property
    def summary(self) -> Summary:
        """The one given, or else that of the images, or else a stand-in from BatchNorm's stored statistics."""
        assert self.shape is not None
        if self._summary is None and self.reader is not None:
            self._summary = measure(self._model, self.reader)
        if self._summary is None or (not self._summary.count and self._summary.shape != list(self.shape)):
            self._summary = from_stored_statistics(self._model, self.shape)
        if self._summary.shape == list(self.shape):
            return self._summary
        if not self._model.task.spatial or self._summary.shape[0] != self.shape[0]:
            own, given = tuple(self._summary.shape), tuple(self.shape)
            raise ValueError(
                f"The source's summary is of {own} images, and the test images are {given}: give them one shape."
            )
        if self._resized is None or self._resized.shape != list(self.shape):
            self._resized = self._summary.resized(list(self.shape))
        return self._resized

    def _opened(self) -> Indexed | None:
        if callable(self._images) and not isinstance(self._images, Dataset):
            if self.shape is None:
                return None
            (channels, height, width), resize = self.shape, "squash" if self._model.task.spatial else "fit"
            self._images = self._images(Preprocessing(height, width, resize, channels=channels))  # type: ignore[arg-type]
        return self._images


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
    checker = partial(_check, model, class_names(source), order_matters, task) if check else None
    if isinstance(source, IterableDataset):
        source = DataLoader(source, 64)
    if isinstance(source, DataLoader):
        source = labelled_source(source, count, seed)
    if not isinstance(source, str | PathLike):
        if checker and (isinstance(source, Dataset) or not callable(source)):
            checker(source)
        return source
    if not Path(source).expanduser().is_dir():
        raise ValueError(f"{source} is not a folder.")
    if recorded(model, "image_size"):
        return folder_source(source, recorded(model, "preprocessing"), count, seed, checker)
    return partial(folder_source, source, count=count, seed=seed, checker=checker)


def indexed_images(
    source: Given, model: nn.Module, count: int, seed: int, check: bool, task: str | None = None
) -> Indexed:
    """As `given_images`, where no test images will come to give a folder its size."""
    images = given_images(source, model, count, seed, check, task=task)
    if callable(images) and not isinstance(images, Dataset):
        raise ValueError("This model does not say what size it takes: give a Dataset or tensor in place of the folder.")
    return images  # type: ignore[return-value]


def check_against(model: nn.Module, sample: Sample, order_matters: bool, task: str | None = None) -> None:
    """Prints the check's line. It goes to standard error, since the caller's standard output may be data."""
    subject = Subject(model, recorded(model, "classes"), bool(recorded(model, "backbone")), order_matters, task=task)
    print(check_model(subject, sample, Advice()), file=sys.stderr)


def _check(model: nn.Module, names: list[str] | None, order_matters: bool, task: str | None, images: Indexed) -> None:
    check_against(model, draw(images, names), order_matters, task)


def folder_source(
    path: str | PathLike[str],
    size: Preprocessing,
    count: int,
    seed: int,
    checker: Callable[[Indexed], None] | None = None,
) -> Dataset:
    """A Dataset of up to `count` readable uint8 images below a folder."""
    folder = FolderImages(training_folder(Path(path).expanduser()), size)
    images, problems = readable(Selection(folder, choose(len(folder), count, seed)))
    if not len(images):
        raise ValueError(f"No source image can be read: {problems[0]}")
    if checker:
        checker(images)
    return images
