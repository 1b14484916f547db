"""The training images, and the part of them that is held out."""

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, DistributedSampler, default_collate

from mixttt_pl.data.builtin.cifar import cifar
from mixttt_pl.data.builtin.digits import digits
from mixttt_pl.data.holdout import SplitError, last_rows, record_split, recorded_rows
from mixttt_pl.data.images import Images, Selection, readable, shuffled
from mixttt_pl.data.options import DataOptions
from mixttt_pl.data.pictures.folder import FolderImages
from mixttt_pl.data.pictures.layout import training_folder
from mixttt_pl.data.pictures.listing import canonical, list_files
from mixttt_pl.data.preprocessing import Preprocessing


def source_folder(options: DataOptions) -> Path:
    """--data.source, or its training split if it has splits."""
    assert options.source is not None
    return training_folder(Path(options.source).expanduser())


def source_images(
    options: DataOptions, size: int | Preprocessing | None, labelled: bool, thorough: bool = False
) -> Images:
    """All the training images, in an order that no seed changes. `thorough` is as in `FolderImages`."""
    if options.source is not None:
        folder = FolderImages(source_folder(options), size, options.pixel_range, thorough)
        if labelled:
            folder.require_labels()
        return shuffled(folder)
    if options.dataset == "digits":
        return digits(train=True)
    dataset = "cifar100" if options.dataset == "cifar100" else "cifar10"
    return cifar(dataset, Path(options.root).expanduser(), True, options.download)


def source_classes(options: DataOptions) -> list[str]:
    """The sorted class folders of --data.source."""
    if options.source is None:
        return []
    files, _ = list_files(source_folder(options))
    return sorted({canonical(file.partition("/")[0]) for file in files if "/" in file})


def split_source(
    options: DataOptions,
    size: int | Preprocessing | None,
    labelled: bool,
    record: Mapping[str, Any] | None = None,
    to_score: bool = False,
) -> tuple[Images, Images]:
    """The images to train or mix with, and the held-out ones: those that a checkpoint's `record` says, or the last.

    Args:
        to_score: Refuse where the record does not fit these images, since the last ones may have been trained on.
    """
    return _split(source_images(options, size, labelled), options, record, to_score)


def _split(
    images: Images, options: DataOptions, record: Mapping[str, Any] | None, to_score: bool = False
) -> tuple[Images, Images]:
    rows = None
    if record and "holdout" in record:
        with nullcontext() if to_score else suppress(SplitError):
            rows = recorded_rows(images, record, options.holdout)
    training, held_out = rows or last_rows(len(images), options.holdout)
    return Selection(images, training), Selection(images, held_out)


class SourceData(LightningDataModule):
    """Batches of uint8 images and labels for `fit`. What an `earlier` checkpoint held out stays held out."""

    def __init__(
        self, options: DataOptions, size: int | Preprocessing, seed: int, earlier: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__()
        self.options, self.seed = options, seed
        images = source_images(options, size, labelled=True, thorough=True)
        self.deep_range = images.deep_range
        training, held_out = _split(images, options, earlier)
        self.split = record_split(training, held_out)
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
