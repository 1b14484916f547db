"""Images as spectra: the transform, each image's signature, and the filter."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.fft import dct, dctn, idctn, next_fast_len
from torch import Tensor, nn

BANDS = 10
POWER_FLOOR = 2e-6  # About the power of rounding to bytes.
SMALLEST_FAST_SIDE = 128  # Below it, and for a side with a large prime factor, matrix products beat the FFT.


@dataclass(frozen=True)
class Spectrum:
    """The orthonormal 2-D DCT of C x H x W images along given colour `axes`, the rows of a C x C matrix."""

    axes: Tensor
    rows: Tensor
    columns: Tensor

    @classmethod
    def of(cls, axes: Tensor, height: int, width: int) -> "Spectrum":
        bases = (
            torch.from_numpy(dct(np.eye(side), norm="ortho", axis=0, overwrite_x=True)) for side in (height, width)
        )
        fast = axes.is_cpu and all(next_fast_len(side) == side >= SMALLEST_FAST_SIDE for side in (height, width))
        return (_FastSpectrum if fast else cls)(axes, *(basis.to(axes.dtype).to(axes.device) for basis in bases))

    def __call__(self, images: Tensor) -> Tensor:
        """N x C x H x W coefficients. Those at frequency zero hold the mean colour."""
        return self._transform(_along_channels(self.axes, images))

    def filter(self, coefficients: Tensor, gain: Tensor, offset: Tensor) -> Tensor:
        """The images in [0, 1] after a gain for each coefficient and an offset for each channel."""
        planes = self._inverse(coefficients * gain)
        return _along_channels(self.axes.T, planes).add_(offset[..., None, None]).clamp_(0, 1)

    def signatures(self, coefficients: Tensor) -> Tensor:
        """N x (C x bands): the log of the mean power in each radial band of each colour axis."""
        return (coefficients.square().flatten(2) @ self._band_means + POWER_FLOOR).log().flatten(1)

    def spread(self, by_band: Tensor) -> Tensor:
        """N x (C x bands) values as N x C x H x W, interpolated between the bands, and 0 at frequency zero."""
        values = by_band.unflatten(1, (len(self.axes), -1)) @ self._interpolation
        return values.unflatten(2, (len(self.rows), len(self.columns)))

    @property
    def bands(self) -> int:
        """Tiny images have fewer than ten."""
        return self._band_means.shape[1]

    def _transform(self, planes: Tensor) -> Tensor:
        return self.rows @ planes @ self.columns.T

    def _inverse(self, planes: Tensor) -> Tensor:
        return self.rows.T @ planes @ self.columns

    @cached_property
    def _places(self) -> Tensor:
        """Each frequency's place on the scale of the bands, which are narrower at low frequencies."""
        down, across = (torch.arange(len(basis)).to(basis) / len(basis) for basis in (self.rows, self.columns))
        return BANDS * (torch.hypot(down[:, None], across).flatten() / 1.15) ** 0.75

    @cached_property
    def _band_means(self) -> Tensor:
        members = self._places.long().clamp(max=BANDS - 1)[:, None] == torch.arange(BANDS, device=self.axes.device)
        members[0] = False
        members = members[:, members.any(0)].to(self.axes)
        return members.div_(members.sum(0))

    @cached_property
    def _interpolation(self) -> Tensor:
        weights = torch.softmax(-2 * (self._places - (self._places @ self._band_means)[:, None]).square(), 0)
        weights[:, 0] = 0
        return weights


class _FastSpectrum(Spectrum):
    """By SciPy's FFT, in place. It runs only on a CPU, and can be neither traced nor differentiated."""

    def _transform(self, planes: Tensor, by: Callable = dctn) -> Tensor:
        threads = torch.get_num_threads()
        return torch.from_numpy(by(planes.numpy(), norm="ortho", axes=(-2, -1), overwrite_x=True, workers=threads))

    def _inverse(self, planes: Tensor) -> Tensor:
        return self._transform(planes, idctn)


def gain_at(cells: Tensor, size: list[int]) -> Tensor:
    """From a C x h x w gain for cells of frequencies, the one for each coefficient. It leaves the mean colour alone."""
    gain = nn.functional.interpolate(cells[None], size, mode="bilinear")[0]
    gain[:, 0, 0] = 1
    return gain


def _along_channels(matrix: Tensor, images: Tensor) -> Tensor:
    return (matrix @ images.flatten(2)).unflatten(2, images.shape[2:])
