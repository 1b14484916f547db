"""Where a shift's images lie among the signatures, when one cluster is really two, and when a shift has changed."""

from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
import torch

from mixttt_pl.common.tensors import on_host, product
from mixttt_pl.methods.auto import constants
from mixttt_pl.methods.auto.frames import Frames
from mixttt_pl.methods.auto.passes import Answer
from mixttt_pl.tasks.task import Task


@dataclass(frozen=True)
class Cluster:
    """A Student's t distribution fitted to the latest `members`, which are N x D signatures.

    Args:
        whitener: D x D; maps an offset from the `centre` to independent values of variance 1.
        log_volume: Half the log determinant of the covariance.
        unfitted: How many members have come since the fit.
    """

    members: np.ndarray
    centre: np.ndarray
    whitener: np.ndarray
    log_volume: float
    unfitted: int = 0

    @classmethod
    def of(cls, members: np.ndarray) -> "Cluster":
        """Few members say little of a covariance. So it shrinks to its diagonal, and that to the source's identity."""
        count, size = members.shape
        centre = members.mean(0)
        scatter = product((members - centre).T, members - centre)
        variances = (scatter.diagonal() + constants.SOURCE_MEMBERS) / (count + constants.SOURCE_MEMBERS)
        covariance = (scatter + size * np.diag(variances)) / (count + size)
        root = np.linalg.cholesky(covariance + constants.RIDGE * np.eye(size))
        whitener = np.ascontiguousarray(np.linalg.inv(root).T)
        return cls(members[-constants.WINDOW :], centre, whitener, float(np.log(root.diagonal()).sum()))

    @property
    def stale(self) -> bool:
        return self.unfitted > len(self.members) / 4

    def with_members(self, signatures: np.ndarray) -> "Cluster":
        members = np.concatenate([self.members, signatures])[-constants.WINDOW :]
        return replace(self, members=members, unfitted=self.unfitted + len(signatures))

    def distances(self, signatures: np.ndarray) -> np.ndarray:
        """Squared Mahalanobis distances per dimension: about 1 for a member."""
        whitened = product(signatures - self.centre, self.whitener)
        return np.einsum("ij,ij->i", whitened, whitened) / len(self.centre)

    def log_density(self, distances: np.ndarray) -> np.ndarray:
        """Up to a constant that all clusters share."""
        size, tails = len(self.centre), constants.TAILS
        return -self.log_volume - (tails + size) / 2 * np.log1p(distances * size / tails)


def split(members: np.ndarray) -> list[np.ndarray]:
    """The members in as many parts as have a clear gap between them, the largest first."""
    if len(members) < 2 * constants.SMALLEST_PART:
        return [members]
    centred = members - members.mean(0)
    widest = torch.linalg.eigh(torch.from_numpy(product(centred.T, centred)))[1].numpy().T[-3:]  # See `product`.
    bimodality, second = max((_two_means(centred, centred @ axis > 0) for axis in widest), key=lambda found: found[0])
    if bimodality < constants.BIMODAL + constants.BIMODAL_BY_CHANCE / len(members) ** 0.5:
        return [members]
    return sorted([*split(members[second]), *split(members[~second])], key=len, reverse=True)


def _two_means(points: np.ndarray, second: np.ndarray) -> tuple[float, np.ndarray]:
    """Refines a cut in two. Gives the share of the variance along the line between the halves that the cut explains."""
    for _ in range(6):
        if not 0 < second.sum() < len(second):
            return 0.0, second
        low, high = points[~second].mean(0), points[second].mean(0)
        places = points @ (high - low)
        second = places > (low + high) @ (high - low) / 2
    smaller = min(second.sum(), (~second).sum())
    if smaller < constants.SMALLEST_PART or np.square(high - low).mean() < constants.SEPARATION:
        return 0.0, second
    between = (places[second].mean() - places[~second].mean()) ** 2 / 4
    return between / (between + (places[second].var() + places[~second].var()) / 2), second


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
        read = on_host(torch.cat([*answer.activations, task.shares(answer.logits)], 1))
        rows = np.concatenate([frames.signatures, read], 1)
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
    """Compares the `latest` few images with the `usual` ones, for a change that no one image shows, such as a style."""

    usual: Block | None = None
    latest: Block | None = None

    def with_block(self, block: Block, alarm: bool) -> "Watch | None":
        """None if the shift has changed, and an `alarm` is wanted. It looks whenever a few more images have come."""
        latest = block + self.latest
        due = latest.count // constants.STRAYS > (latest.count - block.count) // constants.STRAYS
        if alarm and due and self.usual and self.usual.distance(latest) > 1:
            return None
        return Watch(latest + self.usual) if latest.count >= constants.WATCH_BLOCK else Watch(self.usual, latest)
