"""The contrastive task with feature alignment: TTT++ (Liu et al., 2021)."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mixttt_pl.common.augment import resized_crop
from mixttt_pl.common.checks import bounded
from mixttt_pl.common.draws import Draws
from mixttt_pl.common.tensors import full_precision, precise
from mixttt_pl.loop.objective import Mix, Views
from mixttt_pl.methods.simclr import Contrastive
from mixttt_pl.source.pool import Pool

Moments = tuple[Tensor, Tensor]


class Reference(NamedTuple):
    """The source's moments in one space, and how far two source samples of the queue's size lie apart."""

    moments: Moments
    mean_noise: Tensor
    covariance_noise: Tensor


@dataclass
class AlignedContrastive(Contrastive):
    """The contrastive task, while the test set's feature means and covariances are drawn to the source's.

    Args:
        feature_scale: The weight of alignment in the encoder's space.
        projection_scale: The weight of alignment in the projection head's space.
        queue: Feature rows behind the test moments. It shrinks to fit the test set and the pool.
        statistics_epochs: So many first epochs only move BatchNorm's statistics.
        contrastive_epochs: So many further epochs go without alignment.
    """

    feature_scale: float = bounded(0.05, low=0)
    projection_scale: float = bounded(0.2, low=0)
    queue: int = bounded(1536, low=0)
    statistics_epochs: int = bounded(2, low=0)
    contrastive_epochs: int = bounded(1, low=0)

    needs_source = True
    offline_only = True
    published_lr = 1e-2

    def __post_init__(self) -> None:
        super().__post_init__()
        self._references: dict[int, list[Reference]] = {}

    def rows(self, images: int) -> int:
        return 3 * images

    def prepare(self, model: Any, pool: Pool) -> None:
        if len(pool) < 4:
            raise ValueError(f"TTT++ needs at least 4 source images, and has {len(pool)}.")
        rng = Draws([(0,)], pool.images.device)
        with torch.no_grad():
            parts = []
            for rows in rng.permutation(len(pool)).split(64):
                with full_precision(rows):
                    images = resized_crop(pool[rows], rng, self.flip)
                parts.append(_spaces(model, images))
        self._source = [torch.cat(space) for space in zip(*parts, strict=True)]

    def start_epoch(self, epoch: int, images: Tensor, batch_size: int, rng: Draws) -> None:
        if batch_size < 2:
            raise ValueError("TTT++ needs at least 2 test images in a batch.")
        half_pool = len(self._source[0]) // 2
        queue = max(1, min(self.queue, len(images), half_pool) // batch_size) * batch_size
        self.memory["sizes"] = {"batch_size": batch_size, "queue": queue}
        if queue not in self._references:
            self._references[queue] = [reference(space, min(queue, half_pool)) for space in self._source]
        self._epoch, self._images = epoch, images
        self._batches = list(rng.permutation(len(images)).split(batch_size))

    def views(self, images: Tensor, mix: Mix, rng: Draws) -> Views:
        self._batches = [rows for rows in self._batches[1:] + self._batches[:1] if len(rows) == len(images)]
        return *super().views(images, mix, rng), self._images[self._batches[0]]

    def loss(self, model: Any, *views: Tensor) -> Tensor:
        *pair, plain = views
        with torch.set_grad_enabled(self._epoch >= self.statistics_epochs):
            loss = super().loss(model, *pair)
        if self._epoch < self.statistics_epochs + self.contrastive_epochs:
            return loss
        with _counted_twice(model):
            spaces = _spaces(model, plain)
        references = self._references[self.memory["sizes"]["queue"]]
        with full_precision(plain):
            for space, scale in enumerate((self.feature_scale, self.projection_scale)):
                loss = loss + scale * misalignment(references[space], self._queued(space, spaces[space]))
        return loss

    def sizes(self) -> dict[str, int]:
        return self.memory.get("sizes", {})

    def _queued(self, space: int, live: Tensor) -> Tensor:
        """The live rows, and the ring once it is full. As in TTT++, the ring is written before it is read."""
        room = self.memory["sizes"]["queue"] // len(live) - 1
        ring = self.memory.get(f"ring{space}", [])
        if not room or not live.isfinite().all():
            return live
        self.memory[f"ring{space}"] = [*ring, live.detach()][-room:]
        return torch.cat([live, *self.memory[f"ring{space}"]]) if len(ring) >= room else live


def moments(rows: Tensor) -> Moments:
    return rows.mean(0), rows.T.cov()


def distances(first: Moments, second: Moments) -> tuple[Tensor, Tensor]:
    """Between the means, and between the covariances."""
    return (first[0] - second[0]).square().mean(), (first[1] - second[1]).square().mean() / 4


def reference(rows: Tensor, size: int) -> Reference:
    first, *later = rows[: len(rows) // size * size].split(size)
    anchor = moments(first)
    noise = torch.stack([torch.stack(distances(anchor, moments(batch))) for batch in later]).mean(0).clamp(min=1e-20)
    return Reference(moments(torch.cat(later)), noise[0], noise[1])


def misalignment(source: Reference, rows: Tensor) -> Tensor:
    mean, covariance = distances(source.moments, moments(rows))
    return covariance / source.covariance_noise + 0.5 * mean / source.mean_noise


def _spaces(model: Any, images: Tensor) -> tuple[Tensor, Tensor]:
    features = model.encoder(images)
    return precise(features).flatten(1), precise(model.heads["projection"](features))


@contextmanager
def _counted_twice(model: nn.Module) -> Iterator[None]:
    """TTT++ passes the batch once for each space. One pass at this momentum moves the statistics as far."""
    layers = [m for m in model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm) and m.momentum]
    stored = [layer.momentum or 0 for layer in layers]
    for layer, momentum in zip(layers, stored, strict=True):
        layer.momentum = 1 - (1 - momentum) ** 2
    try:
        yield
    finally:
        for layer, momentum in zip(layers, stored, strict=True):
            layer.momentum = momentum
