"""Reads masks as class numbers."""

import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mixttt_pl.data.classes import some
from mixttt_pl.data.corruptions.generated import is_generated
from mixttt_pl.data.images import UNLABELLED, Images, Truth, UnreadableImageError
from mixttt_pl.data.labels.colours import COLOUR, code_name, colour_codes, ignored_codes, read_colours
from mixttt_pl.data.pictures.decode import opened, upright
from mixttt_pl.data.pictures.depth import deep_values, is_deep

WHITE, DEEP_WHITE = 255, 65535


class Contents(NamedTuple):
    size: tuple[int, ...]
    codes: set[int]
    sha256: bytes


class MaskReader:
    """Reads a mask's pixels as codes: values, palette indices or colours. `numbers` gives each known code's class.

    Args:
        colours: --data.colours.
        ignore: --data.ignore.
    """

    def __init__(self, classes: list[str], colours: str | None, ignore: int | str | list[int | str] | None) -> None:
        self.count, self.table, self.ignore_given = max(len(classes), 2), colours, ignore is not None
        ignored = [] if ignore is None else ignore if isinstance(ignore, list) else [ignore]
        self._white_is_class = ignore == []
        if colours is None:
            self.numbers, self._by_colour = {number: number for number in range(self.count)}, False
        else:
            self.numbers, self._by_colour = read_colours(Path(colours).expanduser(), classes, ignored)
        if self.count == 2 and colours is None:
            self.numbers |= {WHITE: 1, DEEP_WHITE: 1}
        elif ignore is None and not self._by_colour:
            self.numbers.setdefault(WHITE, UNLABELLED)
        self.numbers |= dict.fromkeys([UNLABELLED, *ignored_codes(ignored, colours is not None)], UNLABELLED)
        self.contents = cache(self._contents)

    def read(self, path: Path) -> np.ndarray:
        codes = self._codes(path)
        present = _distinct(codes)
        return np.array(self._classes(path, present), np.int64)[np.searchsorted(present, codes)]

    def check_together(self, paths: list[Path]) -> None:
        """Refuses masks in which 255 could as well be the foreground as the ignored value."""
        holders = {code: path for path in reversed(paths) for code in self.contents(path).codes}
        if self.table or WHITE not in holders:
            return
        if self.count == 2 and 1 in holders and self.numbers[WHITE] == self.numbers[1] and not self._white_is_class:
            raise ValueError(
                f"{holders[1]} holds the value 1 and {holders[WHITE]} holds 255, so 255 may be the second class or "
                'mark pixels to ignore. Give --data.ignore 255, or --data.ignore "[]" if both are the second class.'
            )
        if 2 < self.count <= WHITE and holders.keys() <= {0, WHITE} and not self.ignore_given:
            raise ValueError(
                f"The masks, such as {holders[WHITE]}, hold only 0 and 255, and the model has {self.count} classes. "
                "Give each value's class in --data.colours, or --data.ignore 255 if it marks pixels to ignore."
            )

    def _contents(self, path: Path) -> Contents:
        codes = self._codes(path)
        self._classes(path, present := _distinct(codes))
        return Contents(codes.shape, set(present), hashlib.sha256(path.read_bytes()).digest())

    def _classes(self, path: Path, codes: list[int]) -> list[int]:
        if not (unknown := [code for code in codes if code not in self.numbers]):
            return [self.numbers[code] for code in codes]
        known = f"{self.table} does not list" if self.table else f"are no class numbers from 0 to {self.count - 1}"
        blurred = " So many suggest that it was resized with interpolation." if len(unknown) > 20 else ""
        raise ValueError(
            f"The mask {path} holds {'colours' if unknown[-1] >= COLOUR else 'values'} that {known}: "
            f"{some([code_name(code) for code in unknown])}.{blurred} Give each one's class in a file, as "
            "--data.colours, or leave its pixels out with --data.ignore."
        )

    def _codes(self, path: Path) -> np.ndarray:
        """H x W."""
        try:
            with opened(path) as stored:
                if stored.format in ("JPEG", "MPO"):
                    raise ValueError("JPEG is lossy, and blurs the classes at every edge. Save the masks as PNG")
                values = deep_values(stored) if is_deep(stored) else np.atleast_3d(np.asarray(stored))
                if stored.mode == "P":
                    codes = self._palette_codes(stored.getpalette() or [], values[..., 0], stored.format == "GIF")
                elif stored.mode == "1":
                    codes = values[..., 0] * (WHITE if WHITE in self.numbers and self.table else 1)
                else:
                    codes = _plain_codes(values)
                return upright(codes, stored)
        except UnreadableImageError as error:  # A run would skip such a picture.
            raise ValueError(f"Cannot use the mask {error}.") from error

    def _palette_codes(self, palette: list[int], indices: np.ndarray, is_gif: bool) -> np.ndarray:
        """The indices, unless a table gives colours. A grey GIF has a palette only because every GIF has."""
        colours = colour_codes(np.reshape(palette + [0] * (768 - len(palette)), (256, 3)))
        if not self._by_colour:
            return colours[indices] if is_gif and colours[indices].max() < COLOUR else indices
        ignored = [] if self.ignore_given else [WHITE]  # VOC's labelmap does not list the colour of index 255.
        for index in [*ignored, *(code for code, number in self.numbers.items() if number == UNLABELLED)]:
            if 0 <= index <= WHITE and colours[index] not in self.numbers:
                colours[index] = UNLABELLED
        return colours[indices]


class Masks(Truth):
    """The masks of one shift's pictures in use. Each is checked now, and read again when it is needed."""

    def __init__(self, paths: dict[int, Path], images: Images, reader: MaskReader) -> None:
        self._paths, self._reader = paths, reader
        for index, path in paths.items():
            size = reader.contents(path).size
            with suppress(UnreadableImageError):  # The run will report the picture.
                _check_size(path, size, Path(images.path(index)), images.size_of(index))
        reader.check_together(list(paths.values()))

    def read(self, index: int) -> np.ndarray:
        return self._reader.read(self._paths[index])

    def path(self, index: int) -> str:
        return str(self._paths[index])

    def digest(self) -> str:
        digest = hashlib.sha256()
        for contents in map(self._reader.contents, self._paths.values()):
            digest.update(contents.sha256 + str([self._reader.numbers[c] for c in sorted(contents.codes)]).encode())
        return digest.hexdigest()


def _check_size(mask: Path, size: tuple[int, ...], picture: Path, wanted: tuple[int, int]) -> None:
    if size == wanted:
        return
    if any(map(is_generated, picture.absolute().parents)):
        advice = " `mixttt corrupt` crops pictures to a square, unless it is given --size original."
    else:
        advice = " One may be turned by its EXIF orientation." if size == wanted[::-1] else ""
    raise ValueError(
        f"The mask {mask} is {size[0]} x {size[1]} (height x width), and its picture {picture} is {wanted[0]} x "
        f"{wanted[1]}. Masks are never resized.{advice}"
    )


def _plain_codes(values: np.ndarray) -> np.ndarray:
    """From H x W x C grey or RGB values, with or without alpha."""
    if values.dtype.kind == "f" and (values != values.round()).any():
        raise ValueError("its values are not whole numbers")
    codes = colour_codes(values[..., :3]) if values.shape[2] > 2 else values[..., 0].astype(np.int64)
    if values.shape[2] in (2, 4) and np.ptp(values[..., -1]) and not np.ptp(codes):
        raise ValueError("it is drawn only in its transparency. Save its alpha channel as a grey picture")
    return codes


def _distinct(codes: np.ndarray) -> list[int]:
    """Sorted. Masks have long runs of one code, and only the start of each is sorted."""
    flat = codes.ravel()
    return np.unique(np.append(flat[0], flat[1:][flat[1:] != flat[:-1]])).tolist()
