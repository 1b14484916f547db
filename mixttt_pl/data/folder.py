"""Folders of image files: in class folders, labelled by a table, or unlabelled."""

import copy
import hashlib
import logging
import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np

from mixttt_pl.data.classes import some
from mixttt_pl.data.decode import decode, deep_extremes
from mixttt_pl.data.images import UNLABELLED, Images, UnreadableImageError
from mixttt_pl.data.labels import read_labels
from mixttt_pl.data.listing import canonical, list_images
from mixttt_pl.data.options import black_and_white
from mixttt_pl.preprocessing import Preprocessing

RANGE_SAMPLE = 16
log = logging.getLogger(__name__)


class FolderImages(Images):
    """The images below `root`, sorted by path and decoded when read. Each first-level folder is a class."""

    def __init__(
        self, root: Path, size: int | Preprocessing | None, pixel_range: float | list[float] | None = None
    ) -> None:
        self.root, self.size, self.files = root, size, list_images(root)
        self.pixel_range = black_and_white(pixel_range)
        self._digest: str | None = None
        self._label_by_folders()
        if pixel_range is None:
            self._warn_of_range()

    def read(self, index: int) -> np.ndarray:
        return decode(self.root / self.files[index], self.size, self.pixel_range)

    def path(self, index: int) -> str:
        return str(self.root / self.files[index])

    def digest(self) -> str:
        if self._digest is None:
            digest = hashlib.sha256(b"" if self.pixel_range is None else str(self.pixel_range).encode())
            for file in self.files:
                digest.update(os.fsencode(file))
                with suppress(OSError), (self.root / file).open("rb") as stream:  # Reading it will report it.
                    digest.update(hashlib.file_digest(stream, "sha256").digest())
            self._digest = digest.hexdigest()
        return self._digest

    def require_labels(self) -> None:
        loose = np.flatnonzero(self.labels == UNLABELLED)
        if len(loose):
            raise ValueError(
                f"{len(loose)} images, such as {self.path(loose[0])}, are in no class folder. Sort them as "
                f"{self.root}/CLASS/IMAGE. `mixttt test` also takes a CSV file as --data.labels, and `mixttt predict` "
                "needs no labels."
            )
        spellings = defaultdict(list)
        for name in self.classes:
            spellings[name.casefold()].append(name)
        for same in spellings.values():
            if len(same) > 1:
                log.warning(
                    "The class folders %s in %s differ only in case. Join them if they are one class.",
                    some(same),
                    self.root,
                )

    def below(self, folder: str) -> "FolderImages":
        """The images in a first-level folder. Unless a table gave the labels, its own folders are the classes."""
        rows = [row for row, file in enumerate(self.files) if canonical(file).startswith(f"{folder}/")]
        if not rows:
            raise ValueError(f"No picture in {self.root / folder} has a label.")
        part = self._part(rows)
        part.root = self.root / part.files[0].partition("/")[0]
        part.files = [file.partition("/")[2] for file in part.files]
        if self.unmatched is None:
            part._label_by_folders()
        else:
            part.sorted_by_class = _grouped(part.labels)
        return part

    def labelled_by(self, table: Path, classes: list[str], keep_unlabelled: bool) -> "FolderImages":
        """With the labels of a CSV file, which index `classes`."""
        labels, stray_rows = read_labels(table, self.root, self.files, classes)
        unlisted = [self.path(row) for row in np.flatnonzero(labels == UNLABELLED).tolist()]
        if unlisted:
            fate = "are not scored" if keep_unlabelled else "are left out"
            log.warning("%d pictures have no label in %s, and %s: %s.", len(unlisted), table, fate, some(unlisted))
        if stray_rows:
            log.warning("%d rows of %s have no picture in %s: %s.", len(stray_rows), table, self.root, some(stray_rows))
        rows = np.flatnonzero((labels != UNLABELLED) | keep_unlabelled).tolist()
        part = self._part(rows)
        part.labels, part.classes, part.sorted_by_class = labels[rows], classes, _grouped(labels[rows])
        part.unmatched = {"pictures_without_row": unlisted, "rows_without_picture": stray_rows}
        return part

    def _part(self, rows: list[int]) -> "FolderImages":
        part = copy.copy(self)
        part.files, part.labels, part._digest = [self.files[row] for row in rows], self.labels[rows], None
        return part

    def _label_by_folders(self) -> None:
        folders = [canonical(file.partition("/")[0]) if "/" in file else None for file in self.files]
        self.classes = sorted({folder for folder in folders if folder is not None})
        self.sorted_by_class = bool(self.classes)
        numbers: dict[str | None, int] = {name: number for number, name in enumerate(self.classes)}
        self.labels = np.array([numbers.get(folder, UNLABELLED) for folder in folders], np.int64)

    def _warn_of_range(self) -> None:
        """Looks at a few files of each type that can hold more than 8 bits."""
        extremes: list[float] = []
        for suffixes in ((".png",), (".tif", ".tiff"), (".pgm",)):
            files = [file for file in self.files if file.lower().endswith(suffixes)]
            for file in files[:: len(files) // RANGE_SAMPLE + 1]:
                with suppress(UnreadableImageError):
                    extremes += deep_extremes(self.root / file) or ()
        if not extremes:
            return
        low, high = int(min(extremes)), int(max(extremes))
        if low < 0 or high > 65535:
            effect, suggestion = "clipped", f"[{low},{high}]"
        elif high < 2**14:
            effect, suggestion = "nearly black", str(2 ** max(8, high.bit_length()) - 1)
        else:
            return
        log.warning(
            "Pictures in %s hold values from %d to %d. Read as 0 to 65535, they are %s. "
            "Give their range, as in --data.pixel_range %s.",
            *(self.root, low, high, effect, suggestion),
        )


def _grouped(labels: np.ndarray) -> bool:
    """Whether each class's images stand together."""
    labels = labels[labels != UNLABELLED]
    return np.count_nonzero(np.diff(labels)) == len(set(labels.tolist())) - 1
