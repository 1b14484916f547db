"""Reads each picture's one class from a table: from one column, or from a column of 0 and 1 for each class."""

import re
from pathlib import Path

import numpy as np

from mixttt_pl.data.classes import ClassNames, match_classes, some, whole_number
from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.data.labels.columns import LABEL_HEADING, Table, class_of_heading, flag, label_column
from mixttt_pl.data.labels.table import Row, explained

NO_LABEL = ("unlabeled", "unlabelled")  # Roboflow's column for pictures that have no class.
ONLY_ONE = "and a picture can have only one. For a model with a sigmoid for each class, give --model.task multilabel."


def read_labels(path: Path, root: Path, files: list[str], classes: list[str]) -> tuple[np.ndarray, list[str]]:
    """Each file's class number or UNLABELLED, and the names in the rows that have no picture."""
    known = ClassNames(classes)
    with explained(f"{path}: "):
        table = Table(path, root, files, known)
        cells = _label_cells(table)
        labelled = [entry for entry in zip(table.rows, table.pictures, cells, strict=True) if entry[2]]
        for row, _, cell in labelled:
            parts = re.split(r"\s*[,;|]\s*| +", cell)
            if len(parts) > 1 and not known.meant(cell) and known.means_all(parts):
                raise ValueError(f"Line {row.line} lists the classes {cell!r}, {ONLY_ONE}")
        numbers = match_classes(dict.fromkeys(filter(None, cells)), classes, "labels")
        labels, first_rows = np.full(len(files), UNLABELLED), dict[int, tuple[Row, str]]()
        for row, picture, cell in labelled:
            first, first_cell = first_rows.setdefault(picture, (row, cell))
            if numbers[first_cell] != numbers[cell]:
                raise ValueError(
                    f"Lines {first.line} and {row.line} give {files[picture]} two labels, {first_cell!r} and {cell!r}."
                )
            labels[picture] = numbers[cell]
    return labels, table.stray


def _label_cells(table: Table) -> list[str]:
    """Each row's label as text: from one column, or else from a column for each class."""
    headings, others, rows, known = table.headings, table.others, table.rows, table.known
    headed = any(LABEL_HEADING.fullmatch(headings[column]) and not known.named(others[column]) for column in others)
    in_words = any(
        known.names_all({row[c] for row in rows}) and any(flag(row[c]) is None for row in rows) for c in others
    )
    if not (headed or in_words) and (cells := _one_hot_labels(others, rows, known)) is not None:
        return cells
    column = label_column(table, headings, lambda cell: [cell])
    return [row[column] for row in rows]


def _one_hot_labels(headings: dict[int, str], rows: list[Row], known: ClassNames) -> list[str] | None:
    """Each row's class, empty where it has none. None if the columns with these `headings` are no such table."""
    names = {
        column: class_of_heading(cell, known)
        for column, cell in headings.items()
        if cell and all(flag(row[column]) is not None for row in rows) and any(row[column] for row in rows)
    }
    own = {column: name for column, name in names.items() if known.meant(name)}
    if len(own) == 1 and whole_number(*own.values()) is not None:
        return None  # A lone column headed 1 is pandas' second column, not the class of that number.
    one_each = len(names) > 1 and all(sum(flag(row[column]) == 1 for column in names) == 1 for row in rows)
    if not own and not one_each:
        return None
    with_column = {number for name in own.values() for number in known.meant(name)}
    others = [name for number, name in enumerate(known.classes) if number not in with_column]
    return [_marked_class(row, own, names, others) for row in rows]


def _marked_class(row: Row, own: dict[int, str], names: dict[int, str], without_column: list[str]) -> str:
    """A row of zeros has the one class that has no column. Columns that name no class count only in such a row."""
    marked = [name for column, name in own.items() if flag(row[column])]
    marked = marked or [name for column, name in names.items() if flag(row[column])][:1]
    if len(marked) > 1:
        raise ValueError(f"Line {row.line} marks the classes {some(marked)}, {ONLY_ONE}")
    if marked:
        return "" if marked[0].casefold() in NO_LABEL and marked[0] not in own.values() else marked[0]
    if not any(row[column] for column in names):
        return ""
    if len(without_column) != 1:
        raise ValueError(f"Line {row.line} marks no class. Give each class a column of 0 and 1, or delete the line.")
    return without_column[0]
