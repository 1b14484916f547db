"""Matches the names that folders and label files use with a model's classes."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from decimal import Decimal

IMAGENET_CLASS = re.compile(r"(n\d{8}) (.*)")
# Tables also hold 3 as 3.0, 3,00, 3.000000 or 3.0e+00. 3.000 may be three thousand, so it is no number here.
WHOLE_NUMBER = re.compile(r"[0-9]{1,30}([.,](0{1,2}|0{4,}))?|[0-9]([.,][0-9]+)?[eE]\+[0-9]{2}")
log = logging.getLogger(__name__)


class ClassNames:
    """An exact name wins; then case, spaces, hyphens and underscores are ignored; last, a number is an index.

    An ImageNet class also answers to its WordNet id and to each of its synonyms.
    """

    def __init__(self, classes: list[str]) -> None:
        self.classes, self._exact = classes, {name: number for number, name in enumerate(classes)}
        self._loose = defaultdict(set)
        for number, name in enumerate(classes):
            imagenet = IMAGENET_CLASS.fullmatch(name)
            for alias in [name, imagenet[1], *imagenet[2].split(",")] if imagenet else [name]:
                self._loose[_plain(alias)].add(number)

    def named(self, name: str) -> set[int]:
        """The classes that answer to a name."""
        return {self._exact[name]} if name in self._exact else self._loose.get(_plain(name), set())

    def meant(self, name: str) -> set[int]:
        """The classes that answer to a name, or else the one that it is the index of."""
        index = whole_number(name)
        return self.named(name) or ({index} if index is not None and index < len(self.classes) else set())

    def names_all(self, names: Collection[str]) -> bool:
        return bool(names) and all(len(self.named(name)) == 1 for name in names)

    def means_all(self, names: Collection[str]) -> bool:
        return bool(names) and all(self.meant(name) for name in names)


def match_classes(names: Collection[str], classes: list[str], what: str = "folders") -> dict[str, int]:
    """Each name's class number. `what` the names are goes into the messages."""
    known = ClassNames(classes)
    if unknown := [name for name in names if not known.meant(name)]:
        numbered = any(whole_number(name) is not None for name in unknown)
        raise ValueError(
            f"The model has no class named {some(unknown)}. Rename the {what}: its {len(classes)} classes are "
            f"{some(classes)}{f', numbered from 0 to {len(classes) - 1}' if numbered else ''}."
        )
    spellings = defaultdict(list)
    for name in names:
        if len(numbers := known.meant(name)) > 1:
            raise ValueError(
                f"Of the {what}, {name!r} could mean any of {some([classes[n] for n in sorted(numbers)])}."
            )
        spellings[min(numbers)].append(name)
    for number, same in spellings.items():
        if len({whole_number(name) for name in same} - {None}) > 1:
            raise ValueError(
                f"The {what} {some(same)} would both mean the class {classes[number]!r}, one as its name and one as "
                f"its index. Name them as the model does: {some(classes)}."
            )
        if len(same) > 1:
            log.warning("The %s %s all stand for the model's class %r.", what, some(same), classes[number])
    return {name: min(known.meant(name)) for name in names}


def whole_number(text: str) -> int | None:
    if not WHOLE_NUMBER.fullmatch(text.strip()):
        return None
    number = Decimal(text.replace(",", "."))
    return int(number) if number == int(number) else None


def some(names: Sequence[str]) -> str:
    """The first ten, quoted, and how many more there are."""
    return ", ".join(map(repr, names[:10])) + (f" and {len(names) - 10} more" if len(names) > 10 else "")


def _plain(name: str) -> str:
    if (number := whole_number(name)) is not None:
        return str(number)
    # A hyphen before a leading digit is a sign: the label -1 is not the class 1.
    return re.sub(r"(?!^-\d)[\s_-]+", " ", unicodedata.normalize("NFC", name).casefold()).strip()


def timm_key(name: str) -> list[str | int]:
    """How timm sorts class folders: case is ignored, and size2 comes before size10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name.lower()))]
