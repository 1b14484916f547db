"""Lays shifts out as streams, cuts those into batches, and deals them to devices."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from mixttt_pl.common.tensors import as_floats
from mixttt_pl.data.images import UnreadableImageError
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.data.order import Shift, arrival_order


@dataclass(frozen=True)
class Span:
    """A batch's place. A position numbers an image among all those of the run, in the order of their arrival."""

    stream: int
    start: int
    stop: int


class ShiftData(LightningDataModule):
    """Batches of images that know their positions. Labels stay here, for scoring at the end.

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
            counts = self._mix(seed)
        self.spans = list(self._cut(counts, whole_shifts))
        self.done = np.zeros(len(self.index_of), bool)
        """The positions that an earlier start finished."""

    def label_of(self, positions: np.ndarray) -> np.ndarray:
        pairs = zip(self.shift_of[positions], self.index_of[positions], strict=True)
        return np.array([self.shifts[shift].images.labels[index] for shift, index in pairs], np.int64)

    def file_rank_of(self, positions: np.ndarray) -> np.ndarray:
        """Each image's place in the file order of its shift."""
        sets = [shift.images for shift in self.shifts]
        ranks = [range(len(images)) if images.order is None else images.order.argsort() for images in sets]
        pairs = zip(self.shift_of[positions], self.index_of[positions], strict=True)
        return np.array([ranks[shift][index] for shift, index in pairs], np.int64)

    def stream_of(self, positions: np.ndarray) -> np.ndarray:
        spans = np.searchsorted([span.stop for span in self.spans], positions, side="right")
        return np.array([span.stream for span in self.spans])[spans]

    def images_at(self, positions: Iterable[int]) -> torch.Tensor:
        """N x C x H x W, read again."""
        return _stacked([self.shifts[self.shift_of[place]].images[int(self.index_of[place])][0] for place in positions])

    def sample(self, stream: int, count: int, batch_size: int) -> Iterator[torch.Tensor]:
        """Batches of up to `count` of a stream's images in all. Their contents alone choose and order them."""
        positions = np.flatnonzero(self.stream_of(np.arange(len(self.done))) == stream)
        contents = (self.shifts[self.shift_of[place]].images.content(int(self.index_of[place])) for place in positions)
        keys = [hashlib.sha256(content).digest() for content in contents]
        chosen = positions[sorted(range(len(keys)), key=keys.__getitem__)[:count]]
        starts = range(0, len(chosen), batch_size)
        spans = [Span(stream, start, min(start + batch_size, len(chosen))) for start in starts]
        batches = _Batches(self.shifts, self.shift_of[chosen], self.index_of[chosen], spans)
        for batch in DataLoader(batches, batch_size=None, num_workers=self.options.num_workers):
            if batch["positions"]:
                yield batch["images"]

    def unmatched(self) -> dict[str, list[str]]:
        """What was passed over in any shift, by kind."""
        found: dict[str, list[str]] = {}
        for shift in self.shifts:
            for kind, names in (shift.images.unmatched or {}).items():
                found[kind] = list(dict.fromkeys([*found.get(kind, []), *names]))
        return found

    def loader(self) -> DataLoader:
        assert self.trainer is not None
        rank, world = self.trainer.global_rank, self.trainer.world_size
        mine = [s for n, s in enumerate(self.spans) if (s.stream if self.whole_streams else n) % world == rank]
        left = [span for span in mine if not self.done[span.start : span.stop].all()]
        # Lightning refuses an empty loader, so a device without work gets an empty batch.
        batches = _Batches(self.shifts, self.shift_of, self.index_of, left or [Span(0, 0, 0)])
        return DataLoader(batches, batch_size=None, num_workers=self.options.num_workers)

    val_dataloader = test_dataloader = predict_dataloader = loader

    def _mix(self, seed: int) -> list[int]:
        """Shuffles the shifts of each cycle together, and gives the cycles' lengths."""
        cycle_of = np.array([shift.cycle for shift in self.shifts])[self.shift_of]
        rng, cycles = np.random.default_rng(seed), []
        for cycle in np.unique(cycle_of):
            positions = rng.permutation(np.flatnonzero(cycle_of == cycle))
            cycles.append(positions[arrival_order(self.label_of(positions), replace(self.options, shuffle=False), rng)])
        order = np.concatenate(cycles)
        self.shift_of, self.index_of = self.shift_of[order], self.index_of[order]
        return [len(positions) for positions in cycles]

    def _cut(self, counts: list[int], whole_shifts: bool) -> Iterator[Span]:
        stop, stream = 0, 0
        for number, count in enumerate(counts):
            if number and not self.options.one_stream and self.shifts[number].cycle == 1:
                stream += 1
            start, stop = stop, stop + count
            size = count if whole_shifts else self.options.batch_size
            for first in range(start, stop, size):
                yield Span(stream, first, min(first + size, stop))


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
        return {"stream": span.stream, "images": _stacked(images), "positions": positions, "unreadable": unreadable}


def _stacked(images: list[torch.Tensor]) -> torch.Tensor:
    if len({image.dtype for image in images}) > 1:  # In a mixed stream, only some shifts may be bytes.
        images = [as_floats(image) for image in images]
    return torch.stack(images) if images else torch.empty(0)
