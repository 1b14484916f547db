"""Reads labels from a table, as spreadsheets, pandas, labelling tools and people write one."""

import csv
import re
from pathlib import Path

import numpy as np

from mixttt_pl.data.classes import ClassNames, match_classes, whole_number
from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.data.labels.one_hot import flag, one_hot_labels
from mixttt_pl.data.labels.picture_names import PictureNames, without_suffix
from mixttt_pl.data.labels.table import Row, read_rows

PICTURE_HEADING = re.compile(r"(file|image|img|picture|photo)s?(file|filename|name|path|id)?|path|name|id")
LABEL_HEADING = re.compile(r"(true)?(label|class|category|target)(s|es)?(name|id|idx|index)?|y|groundtruth")
ROW_NUMBER_HEADINGS = ("", "unnamed0", "index")


def read_labels(table: Path, root: Path, files: list[str], classes: list[str]) -> tuple[np.ndarray, list[str]]:
    """Each file's class number or UNLABELLED, and the names in the rows that have no picture."""
    pictures, known = PictureNames(root, files), ClassNames(classes)
    try:
        header, rows = _split_header(read_rows(table, pictures), pictures, known)
        name_column = _name_column(list(map(_heading, header)), rows, pictures)
        rows = [row for row in rows if row[name_column] and not _is_comment(row, name_column, pictures)]
        matched = pictures.match({row[name_column]: row.line for row in rows})
        stray = [row[name_column] for row in rows if row[name_column] not in matched]
        rows = [row for row in rows if row[name_column] in matched]
        cells = _label_cells(header, rows, name_column, known)
        labelled = [(row, cell) for row, cell in zip(rows, cells, strict=True) if cell]
        _check_single(labelled, known)
        names = list(dict.fromkeys(cell for _, cell in labelled))
        numbers = dict(zip(names, match_classes(names, classes, "labels"), strict=True))
        labels, first_rows = np.full(len(files), UNLABELLED), dict[int, tuple[Row, str]]()
        for row, cell in labelled:
            picture, label = matched[row[name_column]], numbers[cell]
            first, first_cell = first_rows.setdefault(picture, (row, cell))
            if labels[picture] not in (UNLABELLED, label):
                raise ValueError(
                    f"Lines {first.line} and {row.line} give {files[picture]} two labels, {first_cell!r} and {cell!r}."
                )
            labels[picture] = label
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{table}: {error}") from error
    return labels, stray


def _split_header(rows: list[Row], pictures: PictureNames, known: ClassNames) -> tuple[list[str], list[Row]]:
    """The header's cells, and the rows below it. Titles above are dropped."""

    def is_data(row: Row) -> bool:
        if all(_is_heading(cell) and not known.named(cell) for cell in row.cells if cell):
            return False
        if any(pictures.find(cell) or without_suffix(cell) != cell for cell in row.cells):
            return len(row.cells) > 1
        if any(map(_is_heading, row.cells)):
            return False
        return any(known.meant(cell) and not heads_flags(row, column) for column, cell in enumerate(row.cells))

    def heads_flags(row: Row, column: int) -> bool:
        below = (other[column] for other in rows if other.line > row.line and other.cells != row.cells)
        return flag(row[column]) is None and all(flag(cell) is not None for cell in below)

    start = next((number for number, row in enumerate(rows) if is_data(row)), 0)
    numbered = rows[0].cells in (["0", "1"], ["", "0", "1"])
    if numbered and rows[1:] and not any(all(map(str.isdigit, row.cells)) for row in rows[1:]):
        start = 1  # pandas' headings for columns that have no names.
    above = [row for row in rows[:start] if len(row.cells) > 1]
    # A row of units or notes may stand between the header and the data.
    telling = [row for row in above if any(_is_heading(cell) or known.named(cell) for cell in row.cells)]
    header = (telling or above)[-1].cells if above else []
    return header, [row for row in rows[start:] if row.cells != header]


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


def _label_cells(header: list[str], rows: list[Row], name_column: int, known: ClassNames) -> list[str]:
    """Each row's label as text: from one column, or else from a column for each class."""
    headings = list(map(_heading, header))
    others = {column: cell for column, cell in enumerate(header) if column != name_column}
    headed = any(LABEL_HEADING.fullmatch(headings[column]) and not known.named(others[column]) for column in others)
    in_words = any(
        known.names_all({row[c] for row in rows}) and any(flag(row[c]) is None for row in rows) for c in others
    )
    if not (headed or in_words) and (cells := one_hot_labels(others, rows, known)) is not None:
        return cells
    column = _label_column(headings, rows, name_column, known)
    return [row[column] for row in rows]


def _check_single(labelled: list[tuple[Row, str]], known: ClassNames) -> None:
    for row, cell in labelled:
        parts = re.split(r"\s*[,;|]\s*| +", cell)
        if len(parts) > 1 and not known.meant(cell) and known.means_all(parts):
            raise ValueError(f"Line {row.line} lists the classes {cell!r}, and a picture can have only one.")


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
            raise ValueError(
                f"Columns {best + 1} and {column + 1} could both hold the labels. Head only one 'label', "
                "or, in a table of 0 and 1, head each with its class."
            )
    return best
