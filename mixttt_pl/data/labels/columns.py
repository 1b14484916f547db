"""Finds a label table's header, and the columns that name its pictures and its labels."""

import re
from collections.abc import Callable
from pathlib import Path

from mixttt_pl.data.classes import ClassNames, whole_number
from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.data.labels.table import PictureNames, Row, read_rows, without_suffix

PICTURE_HEADING = re.compile(r"(file|image|img|picture|photo)s?(file|filename|name|path|id)?|path|name|id")
LABEL_HEADING = re.compile(r"(true)?(label|class|category|target)(s|es)?(name|id|idx|index)?|y|groundtruth")
ROW_NUMBER_HEADINGS = ("", "unnamed0", "index")
PREFIX = re.compile(r"(label|class|category|target|is)[_ ]", re.IGNORECASE)
WORDS = {"": 0, "false": 0, "true": 1, "no": 0, "yes": 1}
UNKNOWN = ("", "nan", "na", "n/a", "null", "none")


class Table:
    """The `rows` that name a picture, with each one's number among the files; and the `stray` names in the others."""

    def __init__(self, path: Path, root: Path, files: list[str], known: ClassNames) -> None:
        pictures = PictureNames(root, files)
        self.header, rows = _split_header(read_rows(path, pictures), pictures, known)
        self.known, self.headings = known, list(map(heading, self.header))
        column = self.name_column = _name_column(self.headings, rows, pictures)
        self.others = {number: cell for number, cell in enumerate(self.header) if number != column}
        """The header, without the column that names the pictures."""
        rows = [row for row in rows if row[column] and (pictures.find(row[column]) or not row[0].startswith("#"))]
        matched = pictures.match({row[column]: row.line for row in rows})
        self.stray = [row[column] for row in rows if row[column] not in matched]
        self.rows = [row for row in rows if row[column] in matched]
        self.pictures = [matched[row[column]] for row in self.rows]


def flag(cell: str) -> int | None:
    """0 or 1, or None for any other cell."""
    number = WORDS.get(cell.casefold(), whole_number(cell))
    return number if number in (0, 1) else None


def mark(cell: str) -> int | None:
    """0, 1 or UNLABELLED, or None for any other cell."""
    if cell.casefold() in UNKNOWN:
        return UNLABELLED
    try:
        number = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return flag(cell)
    return int(number) if number in (UNLABELLED, 0, 1) else None


def _split_header(rows: list[Row], pictures: PictureNames, known: ClassNames) -> tuple[list[str], list[Row]]:
    """The header's cells, and the rows below it. Titles above are dropped."""

    def is_data(row: Row) -> bool:
        if all(_is_heading(cell) and not known.named(cell) for cell in row.cells if cell):
            return False
        if any(pictures.find(cell) or without_suffix(cell) != cell for cell in row.cells):
            return len(row.cells) > 1 or bool(without_suffix(row[0]) != row[0] and pictures.find(row[0]))
        if any(map(_is_heading, row.cells)):
            return False
        return any(known.meant(cell) and not heads_flags(row, column) for column, cell in enumerate(row.cells))

    def heads_flags(row: Row, column: int) -> bool:
        below = (other[column] for other in rows if other.line > row.line and other.cells != row.cells)
        return flag(row[column]) is None and all(mark(cell) is not None for cell in below)

    start = next((number for number, row in enumerate(rows) if is_data(row)), 0)
    numbered = rows[0].cells in (["0", "1"], ["", "0", "1"])
    if numbered and rows[1:] and not any(all(map(str.isdigit, row.cells)) for row in rows[1:]):
        start = 1  # pandas' headings for columns that have no names.
    above = [row for row in rows[:start] if len(row.cells) > 1]
    # A row of units or notes may stand between the header and the data.
    telling = [row for row in above if any(_is_heading(cell) or known.named(cell) for cell in row.cells)]
    header = (telling or above)[-1].cells if above else []
    return header, [row for row in rows[start:] if row.cells != header]


def heading(cell: str) -> str:
    return re.sub(r"[\W_]+", "", cell.casefold())


def class_of_heading(cell: str, known: ClassNames) -> str:
    """Such as cat for is_cat."""
    return cell if known.meant(cell) else PREFIX.sub("", cell, count=1)


def _is_heading(cell: str) -> bool:
    return bool(PICTURE_HEADING.fullmatch(heading(cell)) or LABEL_HEADING.fullmatch(heading(cell)))


def _name_column(headings: list[str], rows: list[Row], pictures: PictureNames) -> int:
    """Numbered pictures also answer to numeric labels and row numbers, so extensions and headings count first."""

    def evidence(column: int) -> tuple[bool, bool, bool, bool, int]:
        cells = {row[column] for row in rows if pictures.find(row[column])}
        name = headings[column] if column < len(headings) else "?"
        spelt_out = any(whole_number(cell) is None or re.match(r"0\d", cell) for cell in cells)
        other = name in ROW_NUMBER_HEADINGS or bool(LABEL_HEADING.fullmatch(name))
        return bool(cells), spelt_out, bool(PICTURE_HEADING.fullmatch(name)), not other, len(cells)

    found = [evidence(column) for column in range(max(len(row.cells) for row in rows))]
    best, *equals = [column for column, value in enumerate(found) if value == max(found)]
    if any(pictures.find(row[column]) != pictures.find(row[best]) for column in equals for row in rows):
        raise ValueError(f"Columns {best + 1} and {equals[0] + 1} could both name the pictures. Head one 'file'.")
    return best


def label_column(table: Table, headings: list[str], split: Callable[[str], list[str]]) -> int:
    """The one with a label's heading, or of several or none, with the model's classes. `split` gives a cell's names."""
    rows, known = table.rows, table.known
    width = max(len(row.cells) for row in rows)
    values = {column: {name for row in rows for name in split(row[column])} - {""} for column in range(width)}
    headed = [column for column, name in enumerate(headings) if LABEL_HEADING.fullmatch(name)]
    numbering = [0] if headings and headings[0] in ROW_NUMBER_HEADINGS else []
    columns = [c for c in headed or values if values.get(c) and c != table.name_column and c not in numbering]
    if not columns:
        raise ValueError("No column holds labels.")
    # Names are safer than numbers, which may be another list's. With neither, matching will name the unknown ones.
    named = [c for c in columns if known.names_all(values[c]) and any(whole_number(v) is None for v in values[c])]
    likeliest = max(columns, key=lambda c: (sum(bool(known.named(v)) for v in values[c]), c))
    best, *others = named or [c for c in columns if known.means_all(values[c])] or [likeliest]
    for column in others:
        if any([*map(known.meant, split(row[column]))] != [*map(known.meant, split(row[best]))] for row in rows):
            raise ValueError(
                f"Columns {best + 1} and {column + 1} could both hold the labels. Head only one 'label', "
                "or, in a table of 0 and 1, head each with its class."
            )
    return best
