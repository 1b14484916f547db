"""Finds each picture's mask by its name."""

import logging
import os
import re
from collections import Counter, defaultdict
from pathlib import Path

from mixttt_pl.data.classes import some
from mixttt_pl.data.labels.picture_names import folder_endings, path_parts, without_suffix
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.data.pictures.listing import canonical, list_files

LAST_WORD = re.compile(r"(.+?)[\s._-]+([^\s._-]+)")
# A word that numbers a picture, such as 1, 01L or f00030. Those of manual1 and leftImg8bit do not.
NUMBERING = re.compile(r"^\d+$|\d\d")
MASK_WORD = re.compile(r"(^|[/\s._-])(masks?|labels?|annot(ation)?s?|gt(fine)?|seg(mentation)?|manual\d?)([/\s._-]|$)")
log = logging.getLogger(__name__)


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
