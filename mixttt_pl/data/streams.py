"""Lays shifts out as streams, cuts those into batches, and deals them to devices."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from mixttt_pl.data.images import UnreadableImageError
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.data.shifts import Shift


@dataclass(frozen=True)
class Span:
    """A batch's place. A position numbers an image among all those of the run, in the order of their arrival."""

    stream: int
    start: int
    stop: int


class ShiftData(LightningDataModule):
    """Batches of uint8 images that know their positions. Labels stay here, for scoring at the end.

    Args:
        whole_shifts: Make each shift one batch, for the offline methods.
        whole_streams: Give each stream to one device, for the methods that carry state from batch to batch.
    """

    def __init__(
        self, shifts: list[Shift], options: ShiftOptions, seed: int, whole_shifts: bool, whole_streams: bool
    ) -> None:
        super().__init__()
        self.shifts, self.options, self.whole_streams = shifts, options, whole_streams
        counts = [len(shift.indices) for shift in shifts]
        self.shift_of = np.repeat(np.arange(len(shifts)), counts)
        self.index_of = np.concatenate([shift.indices for shift in shifts])
        if options.stream == "mixed":
            order = np.random.default_rng(seed).permutation(sum(counts))
            self.shift_of, self.index_of, counts = self.shift_of[order], self.index_of[order], [sum(counts)]
        self.spans = list(self._cut(counts, whole_shifts))
        self.done = np.zeros(len(self.index_of), bool)
        """The positions that an earlier start finished."""

    def label_of(self, positions: np.ndarray) -> np.ndarray:
        pairs = zip(self.shift_of[positions], self.index_of[positions], strict=True)
        return np.array([self.shifts[shift].images.labels[index] for shift, index in pairs], np.int64)

    def loader(self) -> DataLoader:
        assert self.trainer is not None
        rank, world = self.trainer.global_rank, self.trainer.world_size
        mine = [s for n, s in enumerate(self.spans) if (s.stream if self.whole_streams else n) % world == rank]
        left = [span for span in mine if not self.done[span.start : span.stop].all()]
        # Lightning refuses an empty loader, so a device without work gets an empty batch.
        batches = _Batches(self.shifts, self.shift_of, self.index_of, left or [Span(0, 0, 0)])
        return DataLoader(batches, batch_size=None, num_workers=self.options.num_workers)

    val_dataloader = test_dataloader = predict_dataloader = loader

    def _cut(self, counts: list[int], whole_shifts: bool) -> Iterator[Span]:
        stop = 0
        for number, count in enumerate(counts):
            start, stop = stop, stop + count
            size = count if whole_shifts else self.options.batch_size
            for first in range(start, stop, size):
                yield Span(0 if self.options.stream == "continual" else number, first, min(first + size, stop))


@dataclass
class _Batches(Dataset):
    shifts: list[Shift]
    shift_of: np.ndarray
    index_of: np.ndarray
    spans: list[Span]

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, number: int) -> dict[str, Any]:
        span, images, positions, unreadable = self.spans[number], [], [], {}
        for position in range(span.start, span.stop):
            try:
                images.append(self.shifts[self.shift_of[position]].images[int(self.index_of[position])][0])
                positions.append(position)
            except UnreadableImageError as error:
                unreadable[position] = str(error)
        pixels = torch.stack(images) if images else torch.empty(0)
        return {"stream": span.stream, "images": pixels, "positions": positions, "unreadable": unreadable}
