"""Folders of image files."""

import copy
import hashlib
import logging
import math
import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median

import numpy as np

from mixttt_pl.data.classes import some
from mixttt_pl.data.images import UNLABELLED, Images, UnreadableImageError
from mixttt_pl.data.options import black_and_white
from mixttt_pl.data.pictures.decode import FULL_RANGE, decode, deep_values, is_deep, opened, shown_size, stated_range
from mixttt_pl.data.pictures.listing import FORMAT_NAMES, canonical, list_files, suffix
from mixttt_pl.data.preprocessing import Preprocessing

SURVEYED, DECODED = 128, 16
ONE_PAGE_OF_8_BITS = (".jpg", ".jpeg", ".jpe", ".jfif", ".bmp")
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
        self.label_by_folders()
        paged, deep = _survey(root, self.files if thorough else _spaced(self.files, SURVEYED))
        self.pixel_range = self.deep_range = black_and_white(pixel_range)
        if pixel_range is None:
            trained = size.pixel_range if isinstance(size, Preprocessing) else None
            has_integers = _check_deep_range(root, deep, trained)
            self.deep_range = trained or (FULL_RANGE if has_integers else None)
            self.pixel_range = None if trained == FULL_RANGE else trained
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

    def part(self, rows: list[int]) -> "FolderImages":
        part = copy.copy(self)
        part.files, part.labels, part._digest = [self.files[row] for row in rows], self.labels[rows], None
        return part

    def below(self, folder: str) -> "FolderImages":
        """The images in a first-level folder, which becomes their root. They keep their labels."""
        part = self.part([row for row, file in enumerate(self.files) if canonical(file).startswith(f"{folder}/")])
        if not len(part):
            raise ValueError(f"No picture in {self.root / folder} has a label.")
        part.root = self.root / part.files[0].partition("/")[0]
        part.files = [file.partition("/")[2] for file in part.files]
        return part

    def label_by_folders(self) -> None:
        folders = [canonical(file.partition("/")[0]) if "/" in file else None for file in self.files]
        self.classes = sorted({folder for folder in folders if folder is not None})
        numbers: dict[str | None, int] = {name: number for number, name in enumerate(self.classes)}
        self.labels = np.array([numbers.get(folder, UNLABELLED) for folder in folders], np.int64)

    def _name_passed_over(self, others: list[str], paged: list[str]) -> None:
        if others:
            message = "Leaving out %d files in %s that are not %s: %s."
            log.warning(message, len(others), self.root, FORMAT_NAMES, some(others))
        if paged:
            message = "%d files in %s have several pages or frames, and only the first of each is read: %s."
            log.warning(message, len(paged), self.root, some(paged))
        kinds = {"files_in_other_formats": others, "files_with_unread_pages": paged}
        self.unmatched = {kind: [str(self.root / file) for file in files] for kind, files in kinds.items() if files}


def _survey(root: Path, files: list[str]) -> tuple[list[str], list[str]]:
    """The files that have more than one page or frame, and those that have more than 8 bits a channel."""
    paged, deep = [], []
    for file in files:
        if suffix(file) not in ONE_PAGE_OF_8_BITS:
            with suppress(UnreadableImageError), opened(root / file) as stored:  # Reading it will report an error.
                has_depth, pages = is_deep(stored), getattr(stored, "n_frames", 1)
                paged += [file] if pages > 1 else []
                deep += [file] if has_depth else []
    return paged, deep


def _spaced(files: list[str], count: int) -> list[str]:
    """Up to `count` files, from all over the list."""
    return files[:: len(files) // count + 1]


def _check_deep_range(root: Path, deep: list[str], trained: tuple[float, float] | None) -> bool:
    """Refuses deep files that do not suit the range of the training pictures, or 16 bits if that is unknown.

    The range is never guessed, since a dark 12-bit picture and a bright 10-bit one hold the same values.

    Returns:
        Whether any of the files is read in that range. Floats are otherwise read as 0 to 1.
    """
    black, white = trained or FULL_RANGE
    lows, highs, too_bright = [], [], []
    for file in _spaced(deep, DECODED):
        with suppress(UnreadableImageError), opened(root / file) as stored:
            values = None if stated_range(stored) else np.nan_to_num(deep_values(stored)[..., :3])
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
