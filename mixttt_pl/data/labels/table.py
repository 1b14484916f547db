"""Reads a CSV, JSON Lines or JSON file as rows of text, and finds the pictures that its cells name."""

import csv
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from mixttt_pl.data.classes import some, whole_number
from mixttt_pl.data.pictures.listing import SUFFIXES, canonical, suffix

# A spelling of a file's name with its rank, and the folders around the file in lower case.
Key = tuple[tuple[int, str], tuple[str, ...]]

DELIMITERS = ",;\t|"
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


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
        is_named = own in above.values()
        return {cell: number for cell, number in matched.items() if not is_named or above[cell] in ("", own)}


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


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@contextmanager
def explained(before: str = "", after: str = "") -> Iterator[None]:
    """Adds a file's name or some advice to the errors within it."""
    try:
        yield
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{before}{error}{after}") from error


def read_lines(path: Path) -> list[str]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(file)
    except UnicodeDecodeError as error:
        kind = "" if path.suffix.lower() in JSON_SUFFIXES else "CSV "
        raise ValueError(f'This is not UTF-8 text. Save it as "{kind}UTF-8".') from error


def read_rows(path: Path, pictures: PictureNames) -> list[Row]:
    """The rows that are not empty. The keys of JSON records become a header."""
    return (_json_rows if path.suffix.lower() in JSON_SUFFIXES else _csv_rows)(read_lines(path), pictures)


def _csv_rows(lines: list[str], pictures: PictureNames) -> list[Row]:
    """Split by the delimiter that sets most pictures' names apart."""

    def split(delimiter: str) -> list[Row]:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        return [row for row in rows if any(row.cells)]

    def pictures_named(rows: list[Row]) -> int:
        return sum(len(row.cells) > 1 and any(map(pictures.find, row.cells)) for row in rows)

    present = [delimiter for delimiter in DELIMITERS if any(delimiter in line for line in lines)]
    rows = max(map(split, present), key=pictures_named, default=[])
    if not pictures_named(rows):
        raise ValueError(
            f"No row names a picture in {pictures.root}. Each should be like '{pictures.files[0]},CLASS', "
            "with a comma, a semicolon or a tab between the two."
        )
    return rows


def _json_rows(lines: list[str], pictures: PictureNames) -> list[Row]:
    records = _records(lines)
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    rows = [Row(line, [_text(record.get(key)) for key in keys]) for line, record in records.items()]
    if not any(pictures.find(cell) for row in rows for cell in row.cells):
        example = json.dumps({"file_name": pictures.files[0], "label": "CLASS"}, ensure_ascii=False)
        raise ValueError(f"No record names a picture in {pictures.root}. Each should be like {example}.")
    return [Row(0, keys), *rows]


def _records(lines: list[str]) -> dict[int, dict[str, Any]]:
    """By their line, or their place in a list. A lone object without a `file_name` maps pictures to labels."""
    try:
        whole = json.loads("".join(lines))
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise ValueError(f"This is not valid JSON: {error}.") from error
        records = {number: _parsed(line, number) for number, line in enumerate(lines, 1) if line.strip()}
    else:
        if isinstance(whole, dict) and "file_name" not in whole:
            whole = [
                {"file": name} | (label if isinstance(label, dict) else {"label": label})
                for name, label in whole.items()
            ]
        records = dict(enumerate(whole if isinstance(whole, list) else [whole], 1))
    return {number: record for number, record in records.items() if isinstance(record, dict)}


def _parsed(line: str, number: int) -> Any:
    try:
        return json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"Line {number} is not valid JSON: {error.msg}.") from error


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return "" if value is None or (isinstance(value, float) and math.isnan(value)) else str(value).strip()
