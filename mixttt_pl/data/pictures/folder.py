"""Folders of image files: in class folders, labelled by a table, or unlabelled."""

import copy
import hashlib
import logging
import math
import os
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from statistics import median

import numpy as np

from mixttt_pl.data.classes import some
from mixttt_pl.data.images import UNLABELLED, Images, UnreadableImageError
from mixttt_pl.data.labels.single import read_labels
from mixttt_pl.data.options import black_and_white
from mixttt_pl.data.order import is_sorted_by_class
from mixttt_pl.data.pictures.decode import FULL_RANGE, PixelRange, decode, header, shown_size, unscaled_values
from mixttt_pl.data.pictures.listing import FORMAT_NAMES, canonical, list_files, natural_order, suffix
from mixttt_pl.data.preprocessing import Preprocessing

SURVEYED = 128

ONE_PAGE_OF_8_BITS = (".jpg", ".jpeg", ".jpe", ".jfif", ".bmp")
DECODED = 16
# Pictures whose brightest pixel is below this share of their range were stored with fewer bits. Where the range is that
# of the training pictures, it takes more to doubt it, since darkness may be the shift.
DARK_BELOW, DARK_BELOW_TRAINED = 1 / 4, 1 / 16

log = logging.getLogger(__name__)


class FolderImages(Images):
    """The images below `root`, indexed in the order of their paths as text. Each first-level folder is a class.

    Args:
        pixel_range: For files of more than 8 bits. By default that of the training pictures, if `size` has it.
        thorough: Read the header of every file instead of a sample, and name all that is passed over.
    """

    def __init__(
        self,
        root: Path,
        size: int | Preprocessing | None,
        pixel_range: float | list[float] | None = None,
        thorough: bool = False,
    ) -> None:
        self.root, self.size = root, size
        self.files, others = list_files(root)
        self._digest: str | None = None
        self._from_table = False
        self._label_by_folders()
        paged, deep = survey(root, self.files if thorough else spaced(self.files, SURVEYED))
        self.pixel_range = self.deep_range = black_and_white(pixel_range)
        if pixel_range is None:
            self._take_range(deep, size.pixel_range if isinstance(size, Preprocessing) else None)
        if thorough:
            self._name_passed_over(others, paged)

    def read(self, index: int) -> np.ndarray:
        return decode(self.root / self.files[index], self.size, self.pixel_range)

    def path(self, index: int) -> str:
        return str(self.root / self.files[index])

    def size_of(self, index: int) -> tuple[int, int]:
        return shown_size(self.root / self.files[index])

    def digest(self) -> str:
        if self._digest is None:
            digest = hashlib.sha256(b"" if self.pixel_range is None else str(self.pixel_range).encode())
            for file in self.files:
                digest.update(os.fsencode(file))
                with suppress(OSError), open(f"{self.root}/{file}", "rb", buffering=0) as stream:  # noqa: PTH123
                    digest.update(hashlib.sha256(stream.readall()).digest())  # Decoding will report an error.
            self._digest = digest.hexdigest()
        return self._digest

    def require_labels(self) -> None:
        loose = np.flatnonzero(self.labels == UNLABELLED)
        if len(loose):
            raise ValueError(
                f"{len(loose)} images, such as {self.path(loose[0])}, are in no class folder. Sort them as "
                f"{self.root}/CLASS/IMAGE. `mixttt test` also takes a CSV or JSONL file as --data.labels, and "
                "`mixttt predict` needs no labels."
            )
        spellings = defaultdict(list)
        for name in self.classes:
            spellings[name.casefold()].append(name)
        for same in spellings.values():
            if len(same) > 1:
                message = "The class folders %s in %s differ only in case. Join them if they are one class."
                log.warning(message, some(same), self.root)

    def below(self, folder: str) -> "FolderImages":
        """The images in a first-level folder. Unless a table gave the labels, its own folders are the classes."""
        rows = [row for row, file in enumerate(self.files) if canonical(file).startswith(f"{folder}/")]
        if not rows:
            raise ValueError(f"No picture in {self.root / folder} has a label.")
        part = self._part(rows)
        part.root = self.root / part.files[0].partition("/")[0]
        part.files = [file.partition("/")[2] for file in part.files]
        if not self._from_table:
            part._label_by_folders()
        return part

    def labelled_by(self, table: Path, classes: list[str], keep_unlabelled: bool) -> "FolderImages":
        """With the labels of a table, which index `classes`."""
        labels, stray_rows = read_labels(table, self.root, self.files, classes)
        unlisted = [self.path(row) for row in np.flatnonzero(labels == UNLABELLED).tolist()]
        if unlisted:
            fate = "are not scored" if keep_unlabelled else "are left out"
            log.warning("%d pictures have no label in %s, and %s: %s.", len(unlisted), table, fate, some(unlisted))
        if stray_rows:
            log.warning("%d rows of %s have no picture in %s: %s.", len(stray_rows), table, self.root, some(stray_rows))
        rows = np.flatnonzero((labels != UNLABELLED) | keep_unlabelled).tolist()
        part = self._part(rows)
        part.labels, part.classes = labels[rows], classes
        part.unmatched = (self.unmatched or {}) | {"pictures_without_row": unlisted, "rows_without_picture": stray_rows}
        part._from_table = True
        return part

    def in_file_order(self, legacy: bool) -> "FolderImages":
        """To arrive as a file manager lists them, unless that is class by class. Call it once the labels are final.

        With `legacy`, they arrive in the order of their paths as text, unless they lie in folders or stand by class.
        """
        labels = self.labels[self.labels != UNLABELLED]
        if not legacy:
            self.order = natural_order(self.files)
            in_class_folders = not self._from_table and len(labels) > 0
            self.sorted_by_class = in_class_folders or is_sorted_by_class(self.labels[self.order])
        elif self._from_table:
            self.sorted_by_class = np.count_nonzero(np.diff(labels)) == len(set(labels.tolist())) - 1
        else:
            self.sorted_by_class = any("/" in file for file in self.files)
        return self

    def without(self, files: Collection[str]) -> "FolderImages":
        part = self._part([row for row, file in enumerate(self.files) if file not in files])
        if not len(part):
            raise ValueError(f"{self.root} holds no pictures but {some(self.files)}, which are left out.")
        part._label_by_folders()
        return part

    def _part(self, rows: list[int]) -> "FolderImages":
        part = copy.copy(self)
        part.files, part.labels, part._digest = [self.files[row] for row in rows], self.labels[rows], None
        return part

    def _label_by_folders(self) -> None:
        folders = [canonical(file.partition("/")[0]) if "/" in file else None for file in self.files]
        self.classes = sorted({folder for folder in folders if folder is not None})
        numbers: dict[str | None, int] = {name: number for number, name in enumerate(self.classes)}
        self.labels = np.array([numbers.get(folder, UNLABELLED) for folder in folders], np.int64)

    def _take_range(self, deep: list[str], trained: PixelRange | None) -> None:
        has_integers = check_deep_range(self.root, deep, trained)
        self.deep_range = trained or (FULL_RANGE if has_integers else None)
        self.pixel_range = None if trained == FULL_RANGE else trained

    def _name_passed_over(self, others: list[str], paged: list[str]) -> None:
        if others:
            message = "Leaving out %d files in %s that are not %s: %s."
            log.warning(message, len(others), self.root, FORMAT_NAMES, some(others))
        if paged:
            message = "%d files in %s have several pages or frames, and only the first of each is read: %s."
            log.warning(message, len(paged), self.root, some(paged))
        kinds = {"files_in_other_formats": others, "files_with_unread_pages": paged}
        self.unmatched = {kind: [str(self.root / file) for file in files] for kind, files in kinds.items() if files}


def survey(root: Path, files: list[str]) -> tuple[list[str], list[str]]:
    """The files that have more than one page or frame, and those that have more than 8 bits a channel."""
    paged, deep = [], []
    for file in files:
        if suffix(file) not in ONE_PAGE_OF_8_BITS:
            with suppress(UnreadableImageError):  # Reading it will report it.
                pages, is_deep = header(root / file)
                paged += [file] if pages > 1 else []
                deep += [file] if is_deep else []
    return paged, deep


def spaced(files: list[str], count: int) -> list[str]:
    """Up to `count` files, from all over the list."""
    return files[:: len(files) // count + 1]


def check_deep_range(root: Path, deep: list[str], trained: PixelRange | None) -> bool:
    """Refuses deep files that do not suit the range of the training pictures, or 16 bits if that is unknown.

    The range is never guessed, since a dark 12-bit picture and a bright 10-bit one hold the same values.

    Returns:
        Whether any of the files is read in that range. Floats are otherwise read as 0 to 1.
    """
    black, white = trained or FULL_RANGE
    lows, highs, too_bright = [], [], []
    for file in spaced(deep, DECODED):
        with suppress(UnreadableImageError):
            values = unscaled_values(root / file)
            if values is not None and (values.dtype.kind != "f" or (black, white) != FULL_RANGE):
                lows.append(int(values.min()))
                highs.append(math.ceil(values.max()))
                too_bright.append(np.count_nonzero(values > white) > np.count_nonzero(values > black) / 2)
    if not highs:
        return False
    low, high = min(lows), max(highs)
    mostly_too_bright = 2 * sum(too_bright) >= len(too_bright)
    if mostly_too_bright if trained else low < black or high > white:
        effect = "clipped"
    elif 0 < (median(highs) - black) / (white - black) < (DARK_BELOW_TRAINED if trained else DARK_BELOW):
        effect = "nearly black"
    else:
        return True
    fitting = f'"[{low},{high}]"' if low < 0 else 2 ** high.bit_length() - 1
    raise ValueError(
        f"Pictures in {root} hold values from {low} to {high}. Read as {black:g} to {white:g}"
        f"{', as in training' if trained else ''}, they would be {effect}. Give their range, as in "
        f"--data.pixel_range {fitting}."
    )
