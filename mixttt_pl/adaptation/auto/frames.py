"""A call's images with what `auto` reads from their pixels: a signature, and whether each is new evidence."""

import math
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from mixttt_pl.adaptation.auto import constants
from mixttt_pl.adaptation.summary import Summary

SKETCH_SIDE, SKETCH_STRIDE = 7, 4


@dataclass(frozen=True)
class Frames:
    """N images.

    Args:
        images: N x C x H x W, as they came.
        coefficients: Their DCT along the source's colour axes.
        signatures: N x D log power by band and colour axis, whitened by the source's.
        detail: The log power in the finer half of the bands, as it is.
        blank: Which images show nothing.
        novel: Which are evidence: neither blank, nor a repeat of an earlier one.
    """

    images: Tensor
    coefficients: Tensor
    signatures: np.ndarray
    detail: np.ndarray
    blank: np.ndarray
    novel: np.ndarray

    def __len__(self) -> int:
        return len(self.novel)

    def __getitem__(self, mask: np.ndarray) -> "Frames":
        return self if mask.all() else Frames(*(values[mask] for values in vars(self).values()))


@dataclass(frozen=True)
class Seen:
    """The latest novel images, each as its `detail` and as a sketch: 13 low frequencies, too few to show it."""

    sketches: np.ndarray
    detail: np.ndarray


def read_frames(images: Tensor, summary: Summary) -> Frames:
    """All that are not blank count as novel."""
    coefficients = summary.spectrum(images)
    bands = summary.spectrum.signatures(coefficients)
    by_axis = on_host(bands).reshape(*images.shape[:2], -1)
    blank, detail = by_axis.max((1, 2)) < 2 * math.log(constants.BLANK), by_axis[:, :, by_axis.shape[2] // 2 :]
    return Frames(
        images, coefficients, on_host(summary.whitened(bands)), detail.reshape(len(images), -1), blank, ~blank
    )


def without_repeats(frames: Frames, seen: Seen | None) -> tuple[Frames, Seen]:
    """The frames, of which repeats are no longer novel; and `seen` with the novel ones added."""
    corner = on_host(frames.coefficients[:, 0, :SKETCH_SIDE, :SKETCH_SIDE])
    sketches, novel = corner.reshape(len(frames), -1)[:, ::SKETCH_STRIDE], frames.novel.copy()
    seen = seen or Seen(sketches[:0], frames.detail[:0])
    for start in range(0, len(frames), constants.WINDOW):
        rows, first = slice(start, start + constants.WINDOW), len(seen.sketches)
        parts = (
            np.concatenate([seen.sketches, sketches[rows]]),
            np.concatenate([seen.detail, frames.detail[rows]]),
        )
        novel[rows] &= ~_repeats(Seen(*parts), first)
        dropped = first + np.flatnonzero(~novel[rows])
        seen = Seen(*((np.delete(part, dropped, 0) if len(dropped) else part)[-constants.WINDOW :] for part in parts))
    return replace(frames, novel=novel), seen


def picked(mask: np.ndarray) -> np.ndarray | slice:
    """An index for the rows of a mask. For all rows it copies nothing."""
    return slice(None) if mask.all() else mask


def on_host(values: Tensor) -> np.ndarray:
    return values.cpu().numpy().astype(np.float64)


def _repeats(seen: Seen, first: int) -> np.ndarray:
    """For the images from `first` on: whether an earlier one has the same content under the same shift."""
    sketches = seen.sketches
    squares = np.einsum("ij,ij->i", sketches, sketches)
    contrast = squares - sketches[:, 0] ** 2  # Without the mean brightness, which would dwarf the rest.
    distances = squares[first:, None] + squares - 2 * sketches[first:] @ sketches.T
    later, earlier = np.nonzero(distances <= constants.REPEAT * (contrast[first:, None] + contrast) + 1e-9)
    if len(later) == len(distances):  # Each is near only itself.
        return np.zeros(len(distances), bool)
    alike = np.square(seen.detail[first + later] - seen.detail[earlier]).mean(1) < constants.REPEAT_DETAIL
    return np.bincount(later[alike & (earlier < first + later)], minlength=len(distances)) > 0
