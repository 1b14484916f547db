"""What a method is given of the training data."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.data import Dataset

from mixttt_pl.adaptation.model import PrivateModel
from mixttt_pl.adaptation.pool import Pool, Reader
from mixttt_pl.adaptation.summary import Summary, from_stored_statistics, measure

Images = Tensor | Dataset
LazyImages = Callable[[torch.Size], Images]
"""Gives the images once the C x H x W shape of the test images is known, as a folder must."""


class Source:
    """Reads the source images only if a method asks for them."""

    def __init__(
        self, model: PrivateModel, images: Images | LazyImages | None, summary: Summary | None, size: int, seed: int
    ) -> None:
        self._model, self._images, self._size, self._seed = model, images, size, seed
        self._reader: Reader | None = None
        self._summary = summary and summary.to(model.device, model.dtype)
        self.has_summary = summary is not None
        self._shape: torch.Size | None = None

    @property
    def shape(self) -> torch.Size | None:
        """Of the latest test images. Setting it opens a folder that waited for it, which checks the model."""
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
        if self._summary.shape != list(self.shape):
            own, given = tuple(self._summary.shape), tuple(self.shape)
            raise ValueError(
                f"The source's summary is of {own} images, and the test images are {given}: give them one shape."
            )
        return self._summary

    def _opened(self) -> Images | None:
        if callable(self._images) and not isinstance(self._images, Dataset):
            if self.shape is None:
                return None
            self._images = self._images(self.shape)
        return self._images
