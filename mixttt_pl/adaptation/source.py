"""What a method is given of the training data."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.data import Dataset

from mixttt_pl.adaptation.model import PrivateModel
from mixttt_pl.adaptation.pool import Pool

Images = Tensor | Dataset
LazyImages = Callable[[torch.Size], Images]
"""Gives the images once the C x H x W shape of the test images is known, as a folder must."""


class Source:
    """Reads the source images only if a method asks for them."""

    def __init__(self, model: PrivateModel, images: Images | LazyImages | None, size: int, seed: int) -> None:
        self._model, self._images, self._size, self._seed = model, images, size, seed
        self._pool: Pool | None = None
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
