"""Tells layouts apart: CLASS/IMAGE, DOMAIN/CLASS/IMAGE, CORRUPTION/SEVERITY/CLASS/IMAGE and SPLIT/CLASS/IMAGE."""

import logging
import re
from collections.abc import Collection
from pathlib import Path

from mixttt_pl.data.classes import ClassNames, some
from mixttt_pl.data.corruptions.names import ALL, CLEAN, SEVERITIES, checked
from mixttt_pl.data.pictures.folder import FolderImages
from mixttt_pl.data.pictures.generated import is_generated
from mixttt_pl.data.pictures.listing import canonical, subfolders

LEVELS = {str(severity) for severity in SEVERITIES}
TRAINING = {"train", "training", "trainset", "trainval", "trn"}
HELD_OUT = {"val", "valid", "validation", "valset", "dev", "eval", "evaluation"}
HELD_OUT |= {"test", "testing", "testset", "holdout"}
log = logging.getLogger(__name__)


def corruptions_in(root: Path, classes: list[str]) -> list[str]:
    """The corruptions of a folder in ImageNet-C's layout. Classes and domains may be called fog too: then none."""
    stored = [name for name in ALL if any((root / name / level).is_dir() for level in LEVELS)]
    if not stored or is_generated(root):
        return stored
    known, first = ClassNames(classes), [folder.name for folder in subfolders(root)]
    second = [folder for name in stored for folder in subfolders(root / name)]
    sample = next((folder for folder in second if folder.name in LEVELS), None)
    third = [folder.name for folder in subfolders(sample)] if sample else []
    others, levels = [name for name in first if name not in stored], {folder.name for folder in second}
    if known.names_all(third) or (known.means_all(third) and not known.names_all(first)):
        if others:
            log.warning("%s is read as CORRUPTION/SEVERITY/CLASS/IMAGE, without its folders %s.", root, some(others))
        return stored
    # No class folders confirm the layout, so nothing may contradict it.
    numbered_classes = not third and known.names_all(levels)
    return [] if others or not levels <= LEVELS or known.names_all(first) or numbered_classes else stored


def domains_in(images: FolderImages, classes: list[str], asked: list[str], by_folders: bool) -> list[str]:
    """The first-level folders to run as domains, or none if the folder is one set of images.

    Args:
        asked: The names given as --data.shifts.
        by_folders: Folders must give the labels. Otherwise there are domains only where some are asked for.
    """
    known, first, asked = ClassNames(classes), images.classes, [canonical(name) for name in asked]
    if not first or known.names_all(first):
        return []
    chosen = [name for name in asked if name in first]
    paths = [canonical(file).split("/") for file in images.files]
    second = {path[1] for path in paths if len(path) > 2 and path[0] in (chosen or first)}
    if by_folders:
        # Names outweigh numbers. Where neither level fits wholly, the error should be about the likelier one.
        first_fits = any(known.named(name) for name in first) or known.means_all(first)
        partly = not first_fits and any(known.meant(name) for name in second)
        found = known.names_all(second) or (known.means_all(second) and not known.means_all(first)) or partly
    else:
        only_corruptions = all(name in (*ALL, CLEAN) for name in asked)
        found = not only_corruptions or (bool(chosen) and known.means_all(second))
        if chosen and not found:
            raise ValueError(
                f"--data.shifts {some(chosen)} names both a folder in {images.root} and a corruption. To run the "
                "folder, give it as --data.images. To corrupt all the pictures, rename it."
            )
    if not found:
        return []
    if loose := [path[0] for path in paths if len(path) == 1]:
        log.warning("Leaving out %d pictures that are in no domain of %s: %s.", len(loose), images.root, some(loose))
    return checked(asked or first, tuple(first))


def training_folder(root: Path) -> Path:
    """The training split of a data set that has splits, also below folders that only wrap it. Otherwise `root`."""
    inside = subfolders(root) if root.is_dir() else []
    if len(inside) == 1:
        found = training_folder(inside[0])
        return found if found != inside[0] or (_is_split(found.name, TRAINING) and subfolders(found)) else root
    names = [folder.name for folder in inside]
    training = training_splits(names)
    if len(training) == 1:
        return training_folder(root / training[0])
    if training or (names and all(_is_split(name, HELD_OUT) for name in names)):
        raise ValueError(f"{root} holds the splits {some(names)}, not classes. Give the folder of the training split.")
    return root


def training_splits(names: Collection[str]) -> list[str]:
    """Those of the folders that are training splits. `train` beside `bus` and `car` is a class."""
    if not any(_is_split(name, HELD_OUT) for name in names):
        return []
    training = [name for name in names if _is_split(name, TRAINING)]
    others = [name for name in names if not _is_split(name, TRAINING | HELD_OUT)]
    return training if len(others) <= len(names) / 2 else []


def _is_split(name: str, words: set[str]) -> bool:
    """Such as Train, seg_train, train2017 or TrainingSet."""
    return not words.isdisjoint(word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))
