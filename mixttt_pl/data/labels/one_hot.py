"""Tables with a column of 0 and 1 for each class."""

import re

from mixttt_pl.data.classes import ClassNames, some, whole_number
from mixttt_pl.data.labels.columns import flag
from mixttt_pl.data.labels.table import Row

NO_LABEL = ("unlabeled", "unlabelled")  # Roboflow's column for pictures that have no class.
PREFIX = re.compile(r"(label|class|category|target|is)[_ ]", re.IGNORECASE)
ONLY_ONE = "and a picture can have only one. For a model with a sigmoid for each class, give --model.task multilabel."


def class_of_heading(heading: str, known: ClassNames) -> str:
    """Such as cat for is_cat."""
    return heading if known.meant(heading) else PREFIX.sub("", heading, count=1)


def one_hot_labels(headings: dict[int, str], rows: list[Row], known: ClassNames) -> list[str] | None:
    """Each row's class, empty where it has none. None if the columns with these `headings` are no such table."""
    names = {
        column: class_of_heading(heading, known)
        for column, heading in headings.items()
        if heading and all(flag(row[column]) is not None for row in rows) and any(row[column] for row in rows)
    }
    own = {column: name for column, name in names.items() if known.meant(name)}
    if len(own) == 1 and whole_number(*own.values()) is not None:
        return None  # A lone column headed 1 is pandas' second column, not the class of that number.
    one_each = len(names) > 1 and all(sum(flag(row[column]) == 1 for column in names) == 1 for row in rows)
    if not own and not one_each:
        return None
    with_column = {number for name in own.values() for number in known.meant(name)}
    others = [name for number, name in enumerate(known.classes) if number not in with_column]
    return [_label(row, own, names, others) for row in rows]


def _label(row: Row, own: dict[int, str], names: dict[int, str], without_column: list[str]) -> str:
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
