"""What a method is given of the training data."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.data import Dataset

from mixttt_pl.data.preprocessing import Preprocessing
from mixttt_pl.models.private import PrivateModel
from mixttt_pl.source.pool import Pool, Reader
from mixttt_pl.source.summary import Summary, from_stored_statistics, measure

Indexed = Tensor | Dataset
LazyImages = Callable[[Preprocessing], Indexed]
"""Gives the images once the shape of the test images is known, as a folder must."""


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
        self._shape: torch.Size | None = None

    @property
    def shape(self) -> torch.Size | None:
        """Of the latest test images. Overrides it opens a folder that waited for it, which checks the model."""
        return self._shape

    @shape.setter
    def shape(self, shape: torch.Size) -> None:
        self._shape = shape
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
