"""Tells shifts apart by their images' whitened signatures: in time, and when they come mixed."""

from collections.abc import Iterable

import torch
from torch import Tensor

MOST_CLUSTERS = 24
SMALLEST_CLUSTER = 12
FINER, SMALLEST_FINE_CLUSTER = 0.1, 64
RIDGE = 0.1


def cluster(signatures: Tensor, separation: float) -> Tensor:
    """The centres of N x D signatures. A cluster splits while its halves lie `separation` apart, squared and over D.

    After a first split the shifts are known to be mixed. Many of them fill the gaps between each other, so from then
    on a far smaller distance will do, if both halves are large enough to measure.
    """
    done: list[Tensor] = []
    waiting = [signatures]
    while waiting:
        rows = waiting.pop(0)
        halves = None
        if len(done) + len(waiting) + 2 <= MOST_CLUSTERS:
            halves = _halves(rows, separation, SMALLEST_CLUSTER)
            if halves is None and (done or waiting):
                halves = _halves(rows, FINER * separation, SMALLEST_FINE_CLUSTER)
        done += [] if halves else [rows.mean(0)]
        waiting += halves or []
    centres = _refined(signatures, torch.stack(done))
    sizes = nearest(signatures, centres)[1].bincount(minlength=len(centres))
    return centres[sizes >= min(SMALLEST_CLUSTER // 2, int(sizes.max()))]


def nearest(signatures: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """For each signature, the mean squared difference from its nearest centre, and that centre's number."""
    return (signatures[:, None] - centres).square().mean(2).min(1)


def change_point(earlier: Tensor, latest: Tensor, limit: float, counts: Iterable[int]) -> int | None:
    """Which of `counts` of the `latest` signatures come from a new shift; None if no such run is far from the rest.

    Far is a squared Mahalanobis distance between the means, over D and beyond chance, above `limit`.
    """
    best, found = 0.0, None
    for count in counts:
        old, new = torch.cat([earlier, latest[:-count]]), latest[-count:]
        if len(old) >= 16:
            centred = torch.cat([old - old.mean(0), new - new.mean(0)])
            chance = 1 / len(old) + 1 / count
            distance = mahalanobis(new.mean(0) - old.mean(0), precision(centred))
            if distance > limit + 2 * chance and distance / chance > best:
                best, found = distance / chance, count
    return found


def precision(centred: Tensor) -> Tensor:
    """The inverse covariance of N x D rows, drawn towards the source's the more the fewer they are."""
    count, size = centred.shape
    identity = torch.eye(size, dtype=centred.dtype, device=centred.device)
    return torch.linalg.inv(centred.T @ centred / count + (RIDGE + size / count) * identity)


def mahalanobis(difference: Tensor, precision: Tensor) -> float:
    return float(difference @ precision @ difference) / len(difference)


def _halves(rows: Tensor, separation: float, smallest: int) -> list[Tensor] | None:
    for _ in range(4):
        if len(rows) < 2 * smallest:
            return None
        centred = rows - rows.mean(0)
        direction = torch.linalg.eigh(centred.T @ centred)[1][:, -1]
        direction = direction * direction[direction.abs().argmax()].sign()
        centres = _refined(rows, rows.mean(0) + torch.stack([direction, -direction]))
        second = nearest(rows, centres)[1] == 1
        smaller, larger = sorted([rows[~second], rows[second]], key=len)
        if len(smaller) >= max(smallest, len(rows) // 25):
            return [larger, smaller] if (centres[0] - centres[1]).square().mean() > separation else None
        rows = larger  # A few outliers would hide a real split.
    return None


def _refined(rows: Tensor, centres: Tensor) -> Tensor:
    """Lloyd's iterations."""
    for _ in range(8):
        members = torch.nn.functional.one_hot(nearest(rows, centres)[1], len(centres)).to(rows.dtype)
        sizes = members.sum(0)[:, None]
        centres = torch.where(sizes > 0, members.T @ rows / sizes.clamp(min=1), centres)
    return centres
