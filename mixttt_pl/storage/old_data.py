"""What format version 1 made of the pictures: which it read, when it shuffled them, and which it held out."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mixttt_pl.storage.files import png_count

log = logging.getLogger(__name__)

Content = dict[str, Any]


def unread_files(files: list[str]) -> list[str]:
    """It did not know JPEG 2000."""
    return [file for file in files if file.lower().endswith((".jp2", ".j2k", ".jpx"))]


def folder_counted_as_sorted(files: list[str], labels: np.ndarray, by_table: bool) -> bool:
    """Whether it took a folder for sorted by class, and shuffled it. `labels` are those of the files that have one."""
    if by_table:
        return np.count_nonzero(np.diff(labels)) == len(set(labels.tolist())) - 1
    return any("/" in file for file in files)


def loader_counted_as_sorted(labels: np.ndarray, reorders: bool) -> bool:
    """It kept a data module's order, unless an option `reorders` the images anyway."""
    return reorders and bool(min(labels) >= 0 and (np.diff(labels) >= 0).all())


def held_out_count(record: Mapping[str, Any], images: int, asked: int | None) -> int | None:
    """For a checkpoint without `held_out`: how many of the last of so many images to hold out. None is the default."""
    if record["source_count"] not in (None, images):
        raise ValueError(
            f"The checkpoint was trained with {record['source_count']} images, and there are {images} now. It does "
            "not record which it held out. Put the training images back as they were, or fit again."
        )
    return record["holdout"] if asked is None and record["source_count"] else asked


def mark_with_its_count(mark: Content, root: Path, count_pictures: Callable[[Path, str | None], int | None]) -> Content:
    """The first marks of `mixttt corrupt` had no count. Its source beside `root` gives it, or else its fullest folder.

    Args:
        count_pictures: Gives the readable pictures of a folder, if that has the given digest.
    """
    if "count" in mark:
        return mark
    source = root.resolve().with_name(root.resolve().name.removesuffix("-C"))
    if (count := count_pictures(source, mark.get("images")) if source != root.resolve() else None) is None:
        log.warning("%s does not record whether it was finished. Running its `mixttt corrupt` again makes sure.", root)
        count = max(map(png_count, root.glob("[!.]*/[1-5]")), default=0)
    return mark | {"count": count}
