"""Notices that a shift has changed in a way that no single image shows, such as a new style."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch

from mixttt_pl.common.tensors import on_host
from mixttt_pl.methods.auto import constants
from mixttt_pl.methods.auto.frames import Frames
from mixttt_pl.methods.auto.passes import Answer
from mixttt_pl.tasks.task import Task


@dataclass(frozen=True)
class Block:
    """Sums over `count` images: of their signatures and activations, of the squares of those, and of their predictions.

    Args:
        starts: Where the signature, and each depth's activations, begin among the `values`.
    """

    count: int
    values: np.ndarray
    squares: np.ndarray
    labels: np.ndarray
    starts: list[int]

    @classmethod
    def of(cls, frames: Frames, answer: Answer, task: Task) -> "Block":
        widths = [frames.signatures.shape[1], *(part.shape[1] for part in answer.activations)]
        *starts, end = accumulate(widths, initial=0)
        rows = np.concatenate(
            [frames.signatures, on_host(torch.cat([*answer.activations, task.shares(answer.logits)], 1))], 1
        )
        sums = rows.sum(0)
        return cls(len(rows), sums[:end], np.square(rows[:, :end]).sum(0), sums[end:], starts)

    def __add__(self, other: "Block | None") -> "Block":
        if other is None:
            return self
        sums = self.values + other.values, self.squares + other.squares, self.labels + other.labels
        return Block(self.count + other.count, *sums, self.starts)

    def distance(self, other: "Block") -> float:
        """The gap between the means, at the depth where it is widest, over the gap that would show a change.

        The allowance grows with chance, and with the change in the predicted labels, which moves activations too.
        """
        means = [block.values / block.count for block in (self, other)]
        scatter = self.squares - self.values * means[0] + other.squares - other.values * means[1]
        variance = np.add.reduceat(scatter, self.starts) / max(1, self.count + other.count - 2)
        gap = (np.add.reduceat(np.square(means[0] - means[1]), self.starts) / (variance + 1e-12)).max()
        chance = 1 / self.count + 1 / other.count
        labels = max(0.0, np.square(self.labels / self.count - other.labels / other.count).sum() - chance / 2)
        return gap / (constants.CHANGE + constants.CHANGE_BY_CHANCE * chance + constants.CHANGE_BY_LABELS * labels)


@dataclass(frozen=True)
class Watch:
    """Compares the `latest` few images with the `usual` ones before them."""

    usual: Block | None = None
    latest: Block | None = None

    def with_block(self, block: Block, alarm: bool) -> "Watch | None":
        """None if the shift has changed, and an `alarm` is wanted. It looks whenever a few more images have come."""
        latest = block + self.latest
        due = latest.count // constants.STRAYS > (latest.count - block.count) // constants.STRAYS
        if alarm and due and self.usual and self.usual.distance(latest) > 1:
            return None
        return Watch(latest + self.usual) if latest.count >= constants.WATCH_BLOCK else Watch(self.usual, latest)
