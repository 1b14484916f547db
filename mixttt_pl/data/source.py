"""The training images, and the part of them that is held out."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, DistributedSampler, default_collate

from mixttt_pl.data.cifar import cifar
from mixttt_pl.data.digits import digits
from mixttt_pl.data.folder import FolderImages
from mixttt_pl.data.images import Images, Selection, readable, shuffled
from mixttt_pl.data.options import DataOptions


def split_source(
    options: DataOptions, size: int | None, labelled: bool, record: Mapping[str, Any] | None = None
) -> tuple[Images, Images]:
    """The images to train or mix with, and the held-out ones. No seed changes the split.

    Given a checkpoint's `record`, the images that it was trained on are split as they were then.
    """
    if options.source is not None:
        folder = FolderImages(Path(options.source).expanduser(), size)
        if labelled:
            folder.require_labels()
        images = shuffled(folder)
    elif options.dataset == "digits":
        images = digits(train=True)
    else:
        dataset = "cifar100" if options.dataset == "cifar100" else "cifar10"
        images = cifar(dataset, Path(options.root).expanduser(), True, options.download)
    held = min(2000, len(images) // 10)
    if options.holdout is not None:
        held = options.holdout
    elif record and record.get("source_count") == len(images):
        held = record["holdout"]
    if held >= len(images):
        raise ValueError(f"Holding out {held} of {len(images)} training images leaves none: lower --data.holdout.")
    cut = len(images) - held
    return Selection(images, range(cut)), Selection(images, range(cut, len(images)))


class SourceData(LightningDataModule):
    """Batches of uint8 images and labels for `fit`."""

    def __init__(self, options: DataOptions, size: int, seed: int) -> None:
        super().__init__()
        self.options, self.seed = options, seed
        training, held_out = split_source(options, size, labelled=True)
        self.split = {"holdout": len(held_out), "source_count": len(training) + len(held_out)}
        (self.training, problems), (self.held_out, more) = readable(training), readable(held_out)
        self.unreadable = problems + more
        if len(self.training) < 2 or len(self.training.classes) < 2:
            raise ValueError("Training needs at least two classes and two readable images.")

    def record(self) -> dict[str, Any]:
        """What a checkpoint keeps about its data."""
        return {**self.split, "unreadable": self.unreadable}

    def train_dataloader(self) -> DataLoader:
        assert self.trainer is not None
        # Keyed by seed and epoch, so a resumed run sees the order of an unbroken one.
        sampler: DistributedSampler = DistributedSampler(
            self.training, self.trainer.world_size, self.trainer.global_rank, seed=self.seed
        )
        lone_last = len(sampler) % self.options.batch_size == 1  # BatchNorm cannot train on it.
        return self._loader(self.training, sampler=sampler, batch_size=self.options.batch_size, drop_last=lone_last)

    def val_dataloader(self) -> Any:
        assert self.trainer is not None
        if not len(self.held_out):
            return []
        rows = torch.arange(len(self.held_out))
        world = self.trainer.world_size
        rounds = -(-len(rows) // (world * self.options.batch_size))
        # Every device takes the same number of batches, some perhaps empty, and no image is repeated.
        batches = [batch.tolist() for batch in rows.tensor_split(rounds * world)][self.trainer.global_rank :: world]
        return self._loader(self.held_out, batch_sampler=batches, collate_fn=_collate)

    def _loader(self, images: Images, **arguments: Any) -> DataLoader:
        workers = self.options.num_workers
        return DataLoader(images, num_workers=workers, persistent_workers=workers > 0, **arguments)


def _collate(items: list[Any]) -> Any:
    return default_collate(items) if items else (torch.empty(0), torch.empty(0))
