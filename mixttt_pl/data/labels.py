"""Reads labels from a CSV file, as spreadsheets, pandas and people write one."""

import csv
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

import numpy as np

from mixttt_pl.data.classes import ClassNames, match_classes, some, whole_number
from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.data.listing import SUFFIXES, canonical

DELIMITERS = ",;\t|"
PICTURE_HEADING = re.compile(r"(file|image|img|picture|photo)s?(file|filename|name|path|id)?|path|name|id")
LABEL_HEADING = re.compile(r"(true)?(label|class|category|target)(s|es)?(name|id|idx|index)?|y|groundtruth")
ROW_NUMBER_HEADINGS = ("", "unnamed0", "index")


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read_labels(table: Path, root: Path, files: list[str], classes: list[str]) -> tuple[np.ndarray, list[str]]:
    """Each file's class number or UNLABELLED, and the names in the rows that have no picture."""
    pictures, known = PictureNames(root, files), ClassNames(classes)
    try:
        rows = _rows(table, pictures)
        headings, rows = _split_header(rows, pictures, known)
        name_column = _name_column(headings, rows, pictures)
        rows = [row for row in rows if row[name_column] and not _is_comment(row, name_column, pictures)]
        matched = pictures.match({row[name_column]: row.line for row in rows})
        stray = [row[name_column] for row in rows if row[name_column] not in matched]
        rows = [row for row in rows if row[name_column] in matched]
        label_column = _label_column(headings, rows, name_column, known)
        rows = [row for row in rows if row[label_column]]
        names = list(dict.fromkeys(row[label_column] for row in rows))
        numbers = dict(zip(names, match_classes(names, classes, "labels"), strict=True))
        labels, first_rows = np.full(len(files), UNLABELLED), dict[int, Row]()
        for row in rows:
            picture, label = matched[row[name_column]], numbers[row[label_column]]
            first = first_rows.setdefault(picture, row)
            if labels[picture] not in (UNLABELLED, label):
                raise ValueError(
                    f"Lines {first.line} and {row.line} give {files[picture]} two labels, "
                    f"{first[label_column]!r} and {row[label_column]!r}."
                )
            labels[picture] = label
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{table}: {error}") from error
    return labels, stray


class PictureNames:
    """Finds the file that a cell names, with or without its folders and its extension."""

    def __init__(self, root: Path, files: list[str]) -> None:
        self.root, self.files, self._paths = root, files, [_parts(file) for file in files]
        # By a spelling of the name, and by the folder around it: "" for none, and None for any.
        self._index: dict[tuple[int, str, str | None], list[int]] = defaultdict(list)
        for number, path in enumerate(self._paths):
            for spelling in _spellings(path[-1]):
                for folder in (_folder(path), None):
                    self._index[*spelling, folder].append(number)
        self.find = cache(self._find)

    def _find(self, cell: str) -> list[int]:
        """The files that fit best: several if the cell is ambiguous."""
        if not (path := _parts(cell)):
            return []
        folders = (_folder(path), "") if len(path) > 1 else (None,)
        for spelling in _spellings(path[-1]):
            candidates = [number for folder in folders for number in self._index.get((*spelling, folder), ())]
            if fitting := [number for number in candidates if _agree(path, self._paths[number])]:
                # Of a.png and x/a.png, the cell a.png means the first, and the cell photos/x/a.png the second.
                whole = [number for number in fitting if len(self._paths[number]) <= len(path)]
                deepest = max((len(self._paths[number]) for number in whole), default=0)
                best = [number for number in whole if len(self._paths[number]) == deepest] or fitting
                return [number for number in best if self._paths[number] == path] or best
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
                above[cell] = "".join(_parts(cell)[: -len(self._paths[found[0]])][-1:]).casefold()
        # A table of train/1.png and test/1.png, given with the folder test, speaks of other pictures too.
        own = canonical(self.root.absolute().name).casefold()
        return (
            {cell: n for cell, n in matched.items() if above[cell] in ("", own)} if own in above.values() else matched
        )


def _spellings(name: str) -> list[tuple[int, str]]:
    """Numbered from the strictest to the loosest. Spreadsheets drop the zeros of 007."""
    stem = _stem(name)
    number = whole_number(stem)
    return list(enumerate([name, name.casefold(), stem, stem.casefold(), *([] if number is None else [str(number)])]))


def _folder(path: list[str]) -> str:
    return path[-2].casefold() if len(path) > 1 else ""


def _parts(name: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", canonical(name)) if part not in ("", ".")]


def _stem(name: str) -> str:
    path = PurePosixPath(name)
    return path.stem if path.suffix.lower() in SUFFIXES else name


def _agree(path: list[str], other: list[str]) -> bool:
    """Whether the folders are the same, as far as both paths go."""
    return all(a.casefold() == b.casefold() for a, b in zip(path[-2::-1], other[-2::-1], strict=False))


def _rows(table: Path, pictures: PictureNames) -> list[Row]:
    """Split by the delimiter that sets most pictures' names apart."""
    try:
        with table.open(encoding="utf-8-sig", newline="") as file:
            lines = list(file)
    except UnicodeDecodeError as error:
        raise ValueError('This is not UTF-8 text. Save it as "CSV UTF-8".') from error

    def split(delimiter: str) -> list[Row]:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        return [row for row in rows if any(row.cells)]

    def pictures_named(rows: list[Row]) -> int:
        return sum(len(row.cells) > 1 and any(map(pictures.find, row.cells)) for row in rows)

    rows = max(
        (split(delimiter) for delimiter in DELIMITERS if any(delimiter in line for line in lines)),
        key=pictures_named,
        default=[],
    )
    if not pictures_named(rows):
        raise ValueError(
            f"No row names a picture in {pictures.root}. Each should be like '{pictures.files[0]},CLASS', "
            "with a comma, a semicolon or a tab between the two."
        )
    return rows


def _split_header(rows: list[Row], pictures: PictureNames, known: ClassNames) -> tuple[list[str], list[Row]]:
    """The headings, in lower case and without punctuation, and the rows below them. Titles above are dropped."""

    def is_data(row: Row) -> bool:
        if all(_is_heading(cell) and not known.named(cell) for cell in row.cells if cell):
            return False
        if any(pictures.find(cell) or _stem(cell) != cell for cell in row.cells):
            return len(row.cells) > 1
        return any(known.meant(cell) for cell in row.cells) and not any(map(_is_heading, row.cells))

    start = next((number for number, row in enumerate(rows) if is_data(row)), 0)
    if rows[0].cells[-2:] == ["0", "1"] and not any(all(map(str.isdigit, row.cells)) for row in rows[1:]) and rows[1:]:
        start = 1  # pandas' headings for columns that have no names.
    above = [row for row in rows[:start] if len(row.cells) > 1]
    header = above[-1].cells if above else []
    return list(map(_heading, header)), [row for row in rows[start:] if row.cells != header]


def _heading(cell: str) -> str:
    return re.sub(r"[\W_]+", "", cell.casefold())


def _is_heading(cell: str) -> bool:
    return bool(PICTURE_HEADING.fullmatch(_heading(cell)) or LABEL_HEADING.fullmatch(_heading(cell)))


def _is_comment(row: Row, column: int, pictures: PictureNames) -> bool:
    return row[0].startswith("#") and not pictures.find(row[column])


def _name_column(headings: list[str], rows: list[Row], pictures: PictureNames) -> int:
    """Numbered pictures also answer to numeric labels and row numbers, so extensions and headings count first."""

    def evidence(column: int) -> tuple[bool, bool, bool, bool, int]:
        cells = {row[column] for row in rows if pictures.find(row[column])}
        heading = headings[column] if column < len(headings) else "?"
        spelt_out = any(whole_number(cell) is None or re.match(r"0\d", cell) for cell in cells)
        other = heading in ROW_NUMBER_HEADINGS or bool(LABEL_HEADING.fullmatch(heading))
        return bool(cells), spelt_out, bool(PICTURE_HEADING.fullmatch(heading)), not other, len(cells)

    found = [evidence(column) for column in range(max(len(row.cells) for row in rows))]
    best, *equals = [column for column, value in enumerate(found) if value == max(found)]
    if any(pictures.find(row[column]) != pictures.find(row[best]) for column in equals for row in rows):
        raise ValueError(f"Columns {best + 1} and {equals[0] + 1} could both name the pictures. Head one 'file'.")
    return best


def _label_column(headings: list[str], rows: list[Row], name_column: int, known: ClassNames) -> int:
    """The one with a label's heading. Of several, or with no such heading, the one that holds the model's classes."""
    values = {column: {row[column] for row in rows} - {""} for column in range(max(len(row.cells) for row in rows))}
    headed = [column for column, heading in enumerate(headings) if LABEL_HEADING.fullmatch(heading)]
    numbering = [0] if headings and headings[0] in ROW_NUMBER_HEADINGS else []
    columns = [c for c in headed or values if values.get(c) and c != name_column and c not in numbering]
    if not columns:
        raise ValueError("No column holds labels.")
    # Names are safer than numbers, which may be another list's. With neither, matching will name the unknown ones.
    named = [c for c in columns if known.names_all(values[c]) and any(whole_number(v) is None for v in values[c])]
    likeliest = max(columns, key=lambda c: (sum(bool(known.named(v)) for v in values[c]), c))
    best, *others = named or [c for c in columns if known.means_all(values[c])] or [likeliest]
    for column in others:
        if any(known.meant(row[column]) != known.meant(row[best]) for row in rows):
            raise ValueError(f"Columns {best + 1} and {column + 1} could both hold the labels. Head only one 'label'.")
    return best
