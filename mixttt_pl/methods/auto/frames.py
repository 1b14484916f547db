"""A call's images with what `auto` reads from their pixels: a signature, and whether each is new evidence."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from mixttt_pl.common.checks import check_pixels
from mixttt_pl.common.tensors import in_parts, on_host, product
from mixttt_pl.methods.auto import constants
from mixttt_pl.source.summary import Summary

SKETCH_SIDE, SKETCH_STRIDE = 7, 4


@dataclass(frozen=True)
class Frames:
    """N images.

    Args:
        images: N x C x H x W, as they came.
        coefficients: Their DCT along the source's colour axes.
        signatures: N x D log power by band and colour axis, whitened by the source's.
        detail: The log power in the finer half of the bands, as it is.
        sketches: 13 low frequencies of each, too few to show it.
        blank: Which images show nothing.
        novel: Which are evidence: neither blank, nor a repeat of an earlier one.
    """

    images: Tensor
    coefficients: Tensor
    signatures: np.ndarray
    detail: np.ndarray
    sketches: np.ndarray
    blank: np.ndarray
    novel: np.ndarray

    def __len__(self) -> int:
        return len(self.novel)

    def __getitem__(self, mask: np.ndarray) -> "Frames":
        return self if mask.all() else Frames(*(values[mask] for values in vars(self).values()))


@dataclass(frozen=True)
class Seen:
    """The latest novel images, each as its sketch and its `detail`."""

    sketches: np.ndarray
    detail: np.ndarray


def read_frames(images: Tensor, summary: Summary) -> Frames:
    """In one read from the device, which also checks the pixels. All that are not blank count as novel."""
    spectra = [(own := summary.spectrum(part), summary.spectrum.signatures(own)) for part in in_parts(images)]
    coefficients, bands = spectra[0] if len(spectra) == 1 else map(torch.cat, zip(*spectra, strict=True))
    corners = coefficients[:, 0, :SKETCH_SIDE, :SKETCH_SIDE].flatten(1)[:, ::SKETCH_STRIDE]
    extremes = torch.stack(images.aminmax()).expand(len(images), 2)
    read, width = on_host(torch.cat([extremes, bands, summary.whitened(bands), corners], 1)), bands.shape[1]
    check_pixels(images, *read[0, :2])
    by_axis, signatures, sketches = np.split(read[:, 2:], [width, 2 * width], 1)
    by_axis = by_axis.reshape(*images.shape[:2], -1)
    blank, detail = by_axis.max((1, 2)) < 2 * math.log(constants.BLANK), by_axis[:, :, by_axis.shape[2] // 2 :]
    return Frames(images, coefficients, signatures, detail.reshape(len(images), -1), sketches, blank, ~blank)


def without_repeats(frames: Frames, seen: Seen | None) -> tuple[Frames, Seen]:
    """The frames, of which repeats are no longer novel; and `seen` with the novel ones added."""
    sketches, novel = frames.sketches, frames.novel.copy()
    seen = seen or Seen(sketches[:0], frames.detail[:0])
    for start in range(0, len(frames), constants.WINDOW):
        rows, first = slice(start, start + constants.WINDOW), len(seen.sketches)
        parts = np.concatenate([seen.sketches, sketches[rows]]), np.concatenate([seen.detail, frames.detail[rows]])
        novel[rows] &= ~_repeats(Seen(*parts), first)
        dropped = first + np.flatnonzero(~novel[rows])
        seen = Seen(*((np.delete(part, dropped, 0) if len(dropped) else part)[-constants.WINDOW :] for part in parts))
    return replace(frames, novel=novel), seen


def _repeats(seen: Seen, first: int) -> np.ndarray:
    """For the images from `first` on: whether an earlier one has the same content under the same shift."""
    sketches = seen.sketches
    squares = np.einsum("ij,ij->i", sketches, sketches)
    contrast = squares - sketches[:, 0] ** 2  # Without the mean brightness, which would dwarf the rest.
    distances = squares[first:, None] + squares - 2 * product(sketches[first:], sketches.T)
    later, earlier = np.nonzero(distances <= constants.REPEAT * (contrast[first:, None] + contrast) + 1e-9)
    if len(later) == len(distances):  # Each is near only itself.
        return np.zeros(len(distances), bool)
    alike = np.square(seen.detail[first + later] - seen.detail[earlier]).mean(1) < constants.REPEAT_DETAIL
    return np.bincount(later[alike & (earlier < first + later)], minlength=len(distances)) > 0
