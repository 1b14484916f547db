"""Finds the files that the cells of a table name."""

import re
from collections import defaultdict
from functools import cache
from pathlib import Path

from mixttt_pl.data.classes import some, whole_number
from mixttt_pl.data.pictures.listing import SUFFIXES, canonical, suffix

# A spelling of a file's name with its rank, and the folders around the file in lower case.
Key = tuple[tuple[int, str], tuple[str, ...]]


class PictureNames:
    """Finds the file that a cell names, with or without its folders and its extension."""

    def __init__(self, root: Path, files: list[str]) -> None:
        self.root, self.files, self._paths = root, files, [path_parts(file) for file in files]
        self._by_whole_path: dict[Key, list[int]] = defaultdict(list)
        self._by_ending: dict[Key, list[int]] = defaultdict(list)
        for number, path in enumerate(self._paths):
            whole, *shorter = folder_endings(path)
            for spelling in _spellings(path[-1]):
                self._by_whole_path[spelling, whole].append(number)
                for folders in shorter:
                    self._by_ending[spelling, folders].append(number)
        self.find = cache(self._find)

    def _find(self, cell: str) -> list[int]:
        """The files that fit best: several if the cell is ambiguous."""
        if not (path := path_parts(cell)):
            return []
        endings = folder_endings(path)
        for spelling in _spellings(path[-1]):
            # Of a.png and x/a.png, the cell a.png means the first, and the cell photos/x/a.png the second.
            for folders in endings:
                if found := self._by_whole_path.get((spelling, folders)):
                    return [number for number in found if self._paths[number] == path] or found
            if found := self._by_ending.get((spelling, endings[0])):
                return found
        return []

    def match(self, lines: dict[str, int]) -> dict[str, int]:
        """The file of each cell that names one. `lines` gives each cell's line, for the messages."""
        matched, above = {}, {}
        for cell, line in lines.items():
            found = self.find(cell)
            if len(found) > 1:
                meanings = some([self.files[number] for number in found])
                raise ValueError(f"On line {line}, {cell!r} could mean any of {meanings}. Write its whole path.")
            if found:
                matched[cell] = found[0]
                above[cell] = "".join(path_parts(cell)[: -len(self._paths[found[0]])][-1:]).casefold()
        # A table of train/1.png and test/1.png, given with the folder test, speaks of other pictures too.
        own = canonical(self.root.absolute().name).casefold()
        return (
            {cell: n for cell, n in matched.items() if above[cell] in ("", own)} if own in above.values() else matched
        )


def _spellings(name: str) -> list[tuple[int, str]]:
    """Numbered from the strictest to the loosest. Spreadsheets drop the zeros of 007."""
    stem = without_suffix(name)
    number = whole_number(stem)
    return list(enumerate([name, name.casefold(), stem, stem.casefold(), *([] if number is None else [str(number)])]))


def folder_endings(path: list[str]) -> list[tuple[str, ...]]:
    """All of a path's folders, then all but the first, and so on down to none."""
    folders = tuple(folder.casefold() for folder in path[:-1])
    return [folders[start:] for start in range(len(path))]


def path_parts(name: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", canonical(name)) if part not in ("", ".")]


def without_suffix(name: str) -> str:
    """Only a picture's suffix goes: c.1 stays c.1."""
    return name[: -len(suffix(name))] if suffix(name) in SUFFIXES else name
