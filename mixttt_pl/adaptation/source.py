"""What a method is given of the training data."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.data import Dataset

from mixttt_pl.adaptation.model import PrivateModel
from mixttt_pl.adaptation.pool import Pool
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
        self._pool: Pool | None = None
        self._summary = summary and summary.to(model.device, model.dtype)
        self.has_summary = summary is not None
        self.shape: torch.Size | None = None
        """Of the latest test images."""

    @property
    def has_images(self) -> bool:
        return self._images is not None

    @property
    def pool(self) -> Pool | None:
        """The source images, if there are any."""
        if self._pool is None and self._images is not None:
            images = self._images
            if callable(images) and not isinstance(images, Dataset):
                if self.shape is None:
                    return None
                images = images(self.shape)
            self._pool = Pool(images, self._size, self._seed, self._model.source_weights)
        return self._pool

    @property
    def summary(self) -> Summary:
        """The one given, or else that of the images, or else a stand-in from BatchNorm's stored statistics."""
        assert self.shape is not None
        if self._summary is None and self.pool is not None:
            self._summary = measure(self._model, self.pool)
        if self._summary is None or (not self._summary.count and self._summary.shape != list(self.shape)):
            self._summary = from_stored_statistics(self._model, self.shape)
        if self._summary.shape != list(self.shape):
            own, given = tuple(self._summary.shape), tuple(self.shape)
            raise ValueError(
                f"The source's summary is of {own} images, and the test images are {given}: give them one shape."
            )
        return self._summary
