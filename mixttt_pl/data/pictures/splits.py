"""Data sets that come as SET/{train,valid,test}/CLASS/IMAGE."""

import re
from collections.abc import Collection
from pathlib import Path

from mixttt_pl.data.classes import some
from mixttt_pl.data.pictures.listing import subfolders

TRAINING = {"train", "training", "trainset", "trainval", "trn"}
HELD_OUT = {
    "val",
    "valid",
    "validation",
    "valset",
    "dev",
    "eval",
    "evaluation",
    "test",
    "testing",
    "testset",
    "holdout",
}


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
