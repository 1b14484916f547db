"""Finds each picture's mask by its name, and reads it as class numbers."""

import hashlib
import logging
import os
import re
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np

from mixttt_pl.data.classes import some
from mixttt_pl.data.images import UNLABELLED, Images, Truth, UnreadableImageError
from mixttt_pl.data.labels.colours import COLOUR, code_name, colour_codes, ignored_codes, read_colours
from mixttt_pl.data.labels.table import folder_endings, path_parts, without_suffix
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.data.pictures.decode import deep_values, is_deep, opened, upright
from mixttt_pl.data.pictures.generated import is_generated
from mixttt_pl.data.pictures.listing import canonical, list_files

WHITE, DEEP_WHITE = 255, 65535

LAST_WORD = re.compile(r"(.+?)[\s._-]+([^\s._-]+)")
# A word that numbers a picture, such as 1, 01L or f00030. Those of manual1 and leftImg8bit do not.
NUMBERING = re.compile(r"^\d+$|\d\d")
MASK_WORD = re.compile(r"(^|[/\s._-])(masks?|labels?|annot(ation)?s?|gt(fine)?|seg(mentation)?|manual\d?)([/\s._-]|$)")

log = logging.getLogger(__name__)


class MaskReader:
    """Reads a mask's pixels as codes: values, palette indices or colours. `numbers` gives each known code's class."""

    def __init__(self, classes: list[str], colours: str | None, ignore: list[str] | None) -> None:
        self.count, self.table, self.ignore = max(len(classes), 2), colours, ignore
        if colours is None:
            self.numbers, self._by_colour = {number: number for number in range(self.count)}, False
        else:
            self.numbers, self._by_colour = read_colours(Path(colours).expanduser(), classes, ignore or [])
        if self.count == 2 and colours is None:
            self.numbers |= {WHITE: 1, DEEP_WHITE: 1}
        elif ignore is None and not self._by_colour:
            self.numbers.setdefault(WHITE, UNLABELLED)
        self.numbers |= dict.fromkeys([UNLABELLED, *ignored_codes(ignore or [], colours is not None)], UNLABELLED)
        self._seen: dict[Path, tuple[tuple[int, ...], list[int], bytes]] = {}
        """Each mask's size, distinct codes and SHA-256. Shifts share their masks."""

    def truth(self, paths: dict[int, Path], images: Images) -> Truth:
        """The masks of these pictures. Each is checked now, and read again when it is needed."""
        digest, holders = hashlib.sha256(), dict[int, Path]()
        for index, path in paths.items():
            if path not in self._seen:
                codes = self._codes(path)
                self._seen[path] = codes.shape, _distinct(codes), hashlib.sha256(path.read_bytes()).digest()
            size, present, sha256 = self._seen[path]
            digest.update(sha256 + str(self._classes(path, present)).encode())
            holders = dict.fromkeys(present, path) | holders
            with suppress(UnreadableImageError):  # The run will report the picture.
                _check_size(path, size, Path(images.path(index)), images.size_of(index))
        if WHITE in holders and not self.table:
            self._check_white(holders)
        return Truth(paths, self.read, digest.hexdigest())

    def read(self, path: Path) -> np.ndarray:
        codes = self._codes(path)
        present = _distinct(codes)
        return np.array(self._classes(path, present), np.int64)[np.searchsorted(present, codes)]

    def _check_white(self, holders: dict[int, Path]) -> None:
        """Refuses masks in which 255 could as well be the foreground as the ignored value, given one with each code."""
        if self.count == 2 and 1 in holders and self.numbers[WHITE] == self.numbers[1] and self.ignore != []:
            raise ValueError(
                f"{holders[1]} holds the value 1 and {holders[WHITE]} holds 255, so 255 may be the second class or "
                'mark pixels to ignore. Give --data.ignore 255, or --data.ignore "[]" if both are the second class.'
            )
        if 2 < self.count <= WHITE and holders.keys() <= {0, WHITE} and self.ignore is None:
            raise ValueError(
                f"The masks, such as {holders[WHITE]}, hold only 0 and 255, and the model has {self.count} classes. "
                "Give each value's class in --data.colours, or --data.ignore 255 if it marks pixels to ignore."
            )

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
        ignored = [WHITE] if self.ignore is None else []  # VOC's labelmap does not list the colour of index 255.
        for index in [*ignored, *(code for code, number in self.numbers.items() if number == UNLABELLED)]:
            if 0 <= index <= WHITE and colours[index] not in self.numbers:
                colours[index] = UNLABELLED
        return colours[indices]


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


def mask_files(options: ShiftOptions) -> list[str]:
    """The masks' paths below --data.masks, which may lie inside the pictures' folder, be it, or hold it."""
    assert options.masks is not None and options.images is not None
    folder, pictures = (Path(path).expanduser().resolve() for path in (options.masks, options.images))
    files, ending = list_files(Path(options.masks).expanduser())[0], options.mask_ending
    if folder != pictures and pictures.is_relative_to(folder):
        files = [file for file in files if not (folder / file).is_relative_to(pictures)]
    elif folder == pictures and not ending:
        raise ValueError(
            f"{options.masks} is given for both pictures and masks. Tell them apart by how the masks' names end, as "
            "in --data.mask_ending _mask."
        )
    chosen = [file for file in files if _stem(path_parts(file)[-1], ending)]
    if not chosen:
        raise ValueError(f"{options.masks} holds no masks" + (f" that end in {ending!r}." if ending else "."))
    return chosen


def masks_among(root: Path, files: list[str], options: ShiftOptions) -> list[str]:
    """Those of the files below `root` that --data.masks holds."""
    if options.masks is None:
        return []
    masks = {os.path.realpath(Path(options.masks).expanduser() / file) for file in mask_files(options)}
    return [file for file in files if os.path.realpath(root / file) in masks]


def likely_masks(files: list[str]) -> list[str]:
    """Those that are named as masks often are, if others are not."""
    found = [file for file in files if MASK_WORD.search(file.casefold())]
    return found if len(found) < len(files) else []


def match_masks(
    pictures: list[str], used: list[int], folder: Path, files: list[str], ending: str | None
) -> dict[int, Path]:
    """The one mask of each picture that is `used`.

    The mask's folders are the last of the picture's, or none. The two names are equal but for their last words.
    """
    paths = [path_parts(os.path.abspath(picture)) for picture in pictures]  # noqa: PTH100 Links keep their own names.
    names = _picture_names(paths)
    answered = {name for own in names for name in own}
    masks: dict[tuple[tuple[str, ...], str], dict[str, str]] = defaultdict(dict)
    for file in files:
        path = path_parts(file)
        stem = _stem(path[-1], ending)
        # Only its longest name counts, so that a_b_mask is never the mask of a where there is a picture a_b.
        if name := next((name for name in _shortened(stem) if name in answered), None):
            masks[folder_endings(path)[0], name][file] = stem.removeprefix(name)
    matched, owners, endings, missing = {}, dict[str, int](), dict[str, str](), []
    for index in used:
        keys = ((folders, name) for folders in folder_endings(paths[index]) for name in names[index])
        if not (found := next((masks[key] for key in keys if key in masks), None)):
            missing.append(pictures[index])
            continue
        file, *others = [file for file, rest in found.items() if not rest] or found
        if others:
            raise ValueError(
                f"Several masks in {folder} fit {pictures[index]}: {some([file, *others])}. Choose by how their names "
                f"end, as in --data.mask_ending={found[file] if len({*found.values()}) > 1 else Path(file).suffix}"
            )
        if owners.setdefault(file, index) != index:
            raise ValueError(
                f"{folder / file} fits both {pictures[owners[file]]} and {pictures[index]}. Give each picture a mask "
                "of its own, in folders named as the pictures' are, or run the folders apart with --data.shifts."
            )
        matched[index] = folder / file
        endings.setdefault(found[file], f"{file} for {paths[index][-1]}")
    if missing:
        raise ValueError(
            f"{len(missing)} pictures have no mask in {folder}: {some(missing)}. It holds names such as {files[0]!r}. "
            "A mask has its picture's name, with any suffix and perhaps another ending, which --data.mask_ending can "
            "state. Add the masks, or move these pictures away."
        )
    if len(endings) > 1:
        log.warning("The masks in %s end in several ways. Check these: %s.", folder, some(list(endings.values())))
    return matched


def _picture_names(paths: list[list[str]]) -> list[list[str]]:
    """For each picture its name, its stem, and the shorter names that it shares with no other in its folder."""
    stems = [without_suffix(path[-1]).casefold() for path in paths]
    # An ending that all pictures have numbers none of them, such as nnU-Net's _0000.
    endings = [stems[0][separator.start() :] for separator in re.finditer(r"(?<=.)[\s._-]", stems[0])]
    shared = next((end for end in endings if len(stems) > 1 and all(stem.endswith(end) for stem in stems)), "")
    names = [list(dict.fromkeys([*_shortened(stem), *_shortened(stem.removesuffix(shared))])) for stem in stems]
    uses = Counter((*path[:-1], name) for path, own in zip(paths, names, strict=True) for name in own)
    return [
        [path[-1].casefold(), stem, *(name for name in shorter if uses[*path[:-1], name] == 1)]
        for path, (stem, *shorter) in zip(paths, names, strict=True)
    ]


def _shortened(stem: str) -> list[str]:
    """x_1_gt_fine, x_1_gt and x_1: words go from the end, up to one that numbers the picture."""
    split = LAST_WORD.fullmatch(stem)
    return [stem, *(_shortened(split[1]) if split and not NUMBERING.search(split[2]) else [])]


def _stem(name: str, ending: str | None) -> str:
    """A mask's name without its suffix and the `ending`, in lower case. Empty if it does not end so."""
    name, ending = name.casefold(), canonical(ending or "").casefold()
    stem = next((text.removesuffix(ending) for text in (without_suffix(name), name) if text.endswith(ending)), "")
    return stem.rstrip(" ._-") if ending else stem
