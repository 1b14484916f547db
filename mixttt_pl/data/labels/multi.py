"""Reads a table in which a picture has any number of labels."""

import logging
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np

from mixttt_pl.data.classes import ClassNames, match_classes, some
from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.data.labels.columns import LABEL_HEADING, Table, class_of_heading, label_column, mark
from mixttt_pl.data.labels.table import Row, explained

LIST_HEADING = re.compile(rf"{LABEL_HEADING.pattern}|tags?|findings?(labels?)?")
NO_LABEL = ["No Finding", "No Findings", "none"]
log = logging.getLogger(__name__)


def read_label_sets(
    path: Path, root: Path, files: list[str], classes: list[str], ignore: list[str]
) -> tuple[np.ndarray, dict[str, list[str]]]:
    """Files x classes labels, and the pictures and rows that had no match. Lists may also hold labels to `ignore`."""
    labels = np.full((len(files), len(classes)), UNLABELLED, np.int8)
    with explained(f"{path}: "):
        table = Table(path, root, files, ClassNames(classes))
        if columns := _class_columns(table):
            _fill_from_columns(labels, table, columns, files)
        else:
            _fill_from_lists(labels, table, ignore)
    listed = set(table.pictures)
    unlisted = [str(root / file) for number, file in enumerate(files) if number not in listed]
    if unlisted:
        log.warning("%d pictures have no row in %s, and are not scored: %s.", len(unlisted), path, some(unlisted))
    if table.stray:
        log.warning("%d rows of %s have no picture in %s: %s.", len(table.stray), path, root, some(table.stray))
    if absent := [name for number, name in enumerate(classes) if columns and number not in columns.values()]:
        log.warning("%s has no column for the classes %s, which are not scored.", path, some(absent))
    if columns and not (labels == 0).any():
        log.warning("%s holds no 0. An empty cell means unknown, so write 0 where a label is absent.", path)
    return labels, {"pictures_without_row": unlisted, "rows_without_picture": table.stray}


def _class_columns(table: Table) -> dict[int, int]:
    """The class of each column that is headed by one. Empty if the labels are in lists instead."""
    known = table.known
    names = {column: class_of_heading(cell, known) for column, cell in table.others.items()}
    # pandas heads columns with their numbers, whatever they hold.
    names = {
        column: name
        for column, name in names.items()
        if known.meant(name) and not (name.isdigit() and any(mark(row[column]) is None for row in table.rows))
    }
    has_list = any(map(LIST_HEADING.fullmatch, table.headings))
    if len(names) < len(known.classes) and (has_list or [name.isdigit() for name in names.values()] == [True]):
        return {}
    numbers = match_classes(names.values(), known.classes, "columns")
    return {column: numbers[name] for column, name in names.items()}


def _fill_from_columns(labels: np.ndarray, table: Table, columns: dict[int, int], files: list[str]) -> None:
    for row, picture in zip(table.rows, table.pictures, strict=True):
        for column, number in columns.items():
            value, earlier = _marked(row, column, table), labels[picture, number]
            if {value, earlier} == {0, 1}:
                raise ValueError(
                    f"Line {row.line} gives {files[picture]} {value} for {table.header[column]!r}, and it has "
                    f"{earlier} already."
                )
            labels[picture, number] = max(value, earlier)


def _marked(row: Row, column: int, table: Table) -> int:
    if (value := mark(row[column])) is None:
        raise ValueError(
            f"Line {row.line} has {row[column]!r} for {table.header[column]!r}. Write 1 or 0, or else -1 or nothing "
            "where it is unknown."
        )
    return value


def _fill_from_lists(labels: np.ndarray, table: Table, ignore: list[str]) -> None:
    # A list without quotes runs on past the last column.
    last = max((column for column, cell in enumerate(table.header) if cell), default=1)
    if last > table.name_column:
        table.rows = [Row(r.line, [*r.cells[:last], "|".join(filter(None, r.cells[last:]))]) for r in table.rows]
    rows, known = table.rows, table.known
    split = cache(partial(_listed, known=known, passed_over=ClassNames([*NO_LABEL, *ignore])))
    column = _list_column(table, split)
    vectors = [[mark(part) for part in re.split(r"[\s,;|]+", row[column].strip("[]() "))] for row in rows]
    if len(known.classes) > 1 and all(len(vector) == len(known.classes) and None not in vector for vector in vectors):
        np.maximum.at(labels, table.pictures, np.array(vectors, np.int8))
        return
    names = dict.fromkeys(name for row in rows for name in split(row[column]))
    with explained(after=" --data.ignore passes labels over."):
        numbers = match_classes(names, known.classes, "labels")
    # Open Images lists the labels that were found absent too, and leaves all others unknown.
    verdict = next((c for c, name in enumerate(table.headings) if name in ("confidence", "present", "value")), None)
    if verdict is None:
        labels[table.pictures] = 0
    for row, picture in zip(rows, table.pictures, strict=True):
        value = 1 if verdict is None else _marked(row, verdict, table)
        labels[picture, [numbers[name] for name in split(row[column])]] = value


def _list_column(table: Table, split: Callable[[str], list[str]]) -> int:
    """A column of numbers, such as ages, counts only with a heading such as 'labels', or as the only one."""
    rows, known = table.rows, table.known
    columns = range(max(len(row.cells) for row in rows))

    def holds_names(column: int) -> bool:
        return any(known.named(name) and not name.isdigit() for row in rows for name in split(row[column]))

    headed = [column for column in table.others if LIST_HEADING.fullmatch(table.headings[column])]
    likely = headed or list(filter(holds_names, columns))
    if not likely and len(table.others) > 1:
        raise ValueError(
            f"No column is headed by one of the model's classes ({some(known.classes)}), or by 'labels'. Name the "
            "columns as the model does, or the model's classes with --model.classes."
        )
    return label_column(table, ["label" if column in likely else "other" for column in columns], split)


def _listed(cell: str, known: ClassNames, passed_over: ClassNames) -> list[str]:
    """The names in a list. A name may hold spaces and commas itself, so the longest that is a class counts."""
    text = cell.strip()
    if not (known.named(text) and re.search(r"[^\d,.]", text)):
        text = text.strip("[]{}()'\" ")
        if separator := next((character for character in "|;," if character in text), None):
            return [name for part in text.split(separator) for name in _listed(part, known, passed_over)]
    words = text.split()
    for count in range(len(words), 0, -1):
        name = " ".join(words[:count])
        if known.meant(name) or passed_over.named(name):
            return [name] * bool(known.meant(name)) + _listed(" ".join(words[count:]), known, passed_over)
    return [text] if text else []
