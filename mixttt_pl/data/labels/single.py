"""Reads each picture's one class from a table, as spreadsheets, pandas, labelling tools and people write one."""

import re
from pathlib import Path

import numpy as np

from mixttt_pl.data.classes import ClassNames, match_classes
from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.data.labels.columns import LABEL_HEADING, Table, flag, heading, label_column, reading
from mixttt_pl.data.labels.one_hot import ONLY_ONE, one_hot_labels
from mixttt_pl.data.labels.table import Row


def read_labels(path: Path, root: Path, files: list[str], classes: list[str]) -> tuple[np.ndarray, list[str]]:
    """Each file's class number or UNLABELLED, and the names in the rows that have no picture."""
    known = ClassNames(classes)
    with reading(path, root, files, known) as table:
        cells = _label_cells(table, known)
        labelled = [entry for entry in zip(table.rows, table.pictures, cells, strict=True) if entry[2]]
        for row, _, cell in labelled:
            _check_single(row, cell, known)
        names = list(dict.fromkeys(filter(None, cells)))
        numbers = dict(zip(names, match_classes(names, classes, "labels"), strict=True))
        labels, first_rows = np.full(len(files), UNLABELLED), dict[int, tuple[Row, str]]()
        for row, picture, cell in labelled:
            first, first_cell = first_rows.setdefault(picture, (row, cell))
            if numbers[first_cell] != numbers[cell]:
                raise ValueError(
                    f"Lines {first.line} and {row.line} give {files[picture]} two labels, {first_cell!r} and {cell!r}."
                )
            labels[picture] = numbers[cell]
    return labels, table.stray


def _label_cells(table: Table, known: ClassNames) -> list[str]:
    """Each row's label as text: from one column, or else from a column for each class."""
    headings, others, rows = list(map(heading, table.header)), table.other_headings(), table.rows
    headed = any(LABEL_HEADING.fullmatch(headings[column]) and not known.named(others[column]) for column in others)
    in_words = any(
        known.names_all({row[c] for row in rows}) and any(flag(row[c]) is None for row in rows) for c in others
    )
    if not (headed or in_words) and (cells := one_hot_labels(others, rows, known)) is not None:
        return cells
    column = label_column(headings, rows, table.name_column, known, lambda cell: [cell])
    return [row[column] for row in rows]


def _check_single(row: Row, cell: str, known: ClassNames) -> None:
    parts = re.split(r"\s*[,;|]\s*| +", cell)
    if len(parts) > 1 and not known.meant(cell) and known.means_all(parts):
        raise ValueError(f"Line {row.line} lists the classes {cell!r}, {ONLY_ONE}")
