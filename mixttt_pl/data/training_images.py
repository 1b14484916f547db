"""The training images, and the part of them that is held out, which is known by its contents."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, DistributedSampler, default_collate

from mixttt_pl.data.builtin.cifar import cifar
from mixttt_pl.data.builtin.digits import digits
from mixttt_pl.data.images import Images, Selection, readable, shuffled
from mixttt_pl.data.options import DataOptions
from mixttt_pl.data.pictures.folder import FolderImages
from mixttt_pl.data.pictures.layout import training_folder
from mixttt_pl.data.pictures.listing import canonical, list_files
from mixttt_pl.data.preprocessing import Preprocessing, resized
from mixttt_pl.storage.old_data import held_out_count

Rows = list[int]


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
        return resized(digits(train=True), size)
    dataset = "cifar100" if options.dataset == "cifar100" else "cifar10"
    return resized(cifar(dataset, Path(options.root).expanduser(), True, options.download), size)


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
    thorough: bool = False,
) -> tuple[Images, Images]:
    """The images to train or mix with, and the held-out ones: those that a checkpoint's `record` says, or the last.

    Args:
        to_score: Refuse where the record does not fit these images, since the last ones may have been trained on.
    """
    images, rows = source_images(options, size, labelled, thorough), None
    if record and "holdout" in record:
        with nullcontext() if to_score else suppress(ValueError):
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
        training, held_out = split_source(options, size, True, earlier, thorough=True)
        self.deep_range = training.deep_range
        marks = [mark for row in range(len(held_out)) if (mark := _mark(held_out, row))]
        trained = _find(training, marks)  # A held-out image with a copy among these was trained on after all.
        unseen = [mark for mark in marks if mark not in trained]
        self.split = {"holdout": len(held_out), "source_count": len(training) + len(held_out), "held_out": unseen}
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
        world, rank = self.trainer.world_size, self.trainer.global_rank
        sampler: DistributedSampler = DistributedSampler(self.training, world, rank, seed=self.seed)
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


def last_rows(count: int, holdout: int | None) -> tuple[Rows, Rows]:
    """The rows to train on, and the last ones, which are held out: by default a tenth, and at most 2,000."""
    held = min(2000, count // 10) if holdout is None else holdout
    if held >= count:
        raise ValueError(f"Holding out {held} of {count} training images leaves none: lower --data.holdout.")
    return list(range(count - held)), list(range(count - held, count))


def recorded_rows(images: Images, record: Mapping[str, Any], holdout: int | None) -> tuple[Rows, Rows]:
    """As `last_rows`, holding out only images that the checkpoint with this `record` held out."""
    if holdout is not None and holdout > record["holdout"]:
        raise ValueError(
            f"The checkpoint held out {record['holdout']} images, and was trained on the rest, so --data.holdout "
            f"cannot be {holdout}."
        )
    if record["held_out"] is None:
        return last_rows(len(images), held_out_count(record, len(images), holdout))
    copies = _find(images, record["held_out"])
    held = [copies[mark].pop() for mark in reversed(record["held_out"]) if copies.get(mark)][:holdout][::-1]
    if record["holdout"] and holdout != 0 and not held:
        raise ValueError(
            f"None of the {record['holdout']} images that the checkpoint held out is among these, unless it was "
            "trained on a copy. Give its own training images."
        )
    unused = {*held, *(row for rows in copies.values() for row in rows)} if held else set()
    return [row for row in range(len(images)) if row not in unused], held


def _find(images: Images, marks: Collection[str]) -> dict[str, Rows]:
    """The rows that have each of the marks."""
    wanted, sizes, found = set(marks), {mark.partition(":")[0] for mark in marks}, defaultdict(list)
    for row in range(len(images)):
        if (mark := _mark(images, row, sizes)) in wanted:
            found[mark].append(row)
    return found


def _mark(images: Images, row: int, sizes: Collection[str] | None = None) -> str:
    """The length and hash of an image's file, or of its pixels. Empty for a file that has none of the `sizes`."""
    with suppress(OSError):
        if sizes is not None and (path := images.path(row)) and str(Path(path).stat().st_size) not in sizes:
            return ""
    content = images.content(row)
    return f"{len(content)}:{hashlib.sha256(content).hexdigest()[:16]}" if content else ""
