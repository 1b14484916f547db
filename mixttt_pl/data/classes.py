"""Matches the names of class folders with a model's classes."""

import re
import unicodedata
from collections import defaultdict

IMAGENET_CLASS = re.compile(r"(n\d{8}) (.*)")


def match_classes(folders: list[str], classes: list[str]) -> list[int]:
    """Each folder's class number. An exact name wins; then case, spaces, hyphens and underscores are ignored.

    An ImageNet class also answers to its WordNet id and to each of its synonyms.
    """
    exact, loose = {name: number for number, name in enumerate(classes)}, defaultdict(set)
    for number, name in enumerate(classes):
        imagenet = IMAGENET_CLASS.fullmatch(name)
        for alias in [name, imagenet[1], *imagenet[2].split(",")] if imagenet else [name]:
            loose[_plain(alias)].add(number)
    matches = [{exact[folder]} if folder in exact else loose[_plain(folder)] for folder in folders]
    if unknown := [folder for folder, numbers in zip(folders, matches, strict=True) if not numbers]:
        raise ValueError(
            f"The model has no class named {_some(unknown)}. Rename the folders: its {len(classes)} classes are "
            f"{_some(classes)}."
        )
    for folder, numbers in zip(folders, matches, strict=True):
        if len(numbers) > 1:
            raise ValueError(f"The folder {folder!r} could mean any of {_some([classes[n] for n in sorted(numbers)])}.")
    return [numbers.pop() for numbers in map(set, matches)]


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name).casefold()).strip()


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:10])) + (f" and {len(names) - 10} more" if len(names) > 10 else "")
