"""Rewrites the tables of docs/results.md from the runs of the benchmarks `auto_checks`, `field` and `tasks`.

Each stands between `<!-- table NAME -->` and `<!-- end -->`, and docs/field.csv has each field stream's scores.
Rows that the runs lack or have not finished are kept, so a run of some columns renews only those.
"""

import argparse
import csv
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from pages import DOCS, PAGE, Columns, finished, read_table, rewrite, shown

from mixttt_pl.reports import paired
from mixttt_pl.reports.groups import Cell, Group, mean_over_shifts

SCORES = DOCS / "field.csv"
SCORED = ("count", "source_error", "error", "source_balanced_error", "balanced_error")
Rows = Iterator[list[str]]


def error(group: Group | None, score: str = "error") -> str:
    return f"{mean_over_shifts(group.cells, score):.1f}" if group else ""


def loss(group: Group, cell: Cell, balanced: bool = False) -> paired.Difference:
    """Of one shift, against no adaptation."""
    rows = group.rows[cell.rows]
    wrong = (rows[column] != rows["label"] for column in ("prediction", "source_prediction"))
    weights = 1 / np.bincount(rows["label"])[rows["label"]] if balanced else None
    found = paired.difference(*wrong, rows["index"], weights)
    assert found is not None
    return found


def worst_shift(group: Group, balanced: bool = False) -> str:
    found, cell = max(((loss(group, cell, balanced), cell) for cell in group.cells), key=lambda pair: pair[0].mean)
    return f"{shown(found)}, {cell.shift[0].replace('_', ' ')}" if found.low or found.high else "no loss"


def streams(columns: Columns) -> Rows:
    yield ["Stream", "Method", "Unadapted", "Error", "Difference", "Its worst shift"]
    for name, groups in columns.items():
        for method, group in groups.items():
            errors = error(group, "source_error"), error(group)
            yield [name, f"`{method}`", *errors, shown(paired.against_source(group)), worst_shift(group)]


def field(columns: Columns) -> Rows:
    yield [
        "Streams",
        "Unadapted",
        "`norm`",
        "`tent`",
        "`auto`",
        "Difference",
        "Worst stream",
        "Worst in balanced error",
    ]
    for name, groups in columns.items():
        if auto := groups.get("auto"):
            errors = error(auto, "source_error"), *(error(groups.get(method)) for method in ("norm", "tent", "auto"))
            yield [name, *errors, shown(paired.against_source(auto)), worst_shift(auto), worst_shift(auto, True)]


def gain(found: paired.Difference | None) -> str:
    """In points of a score, where higher is better."""
    assert found is not None and found.low is not None and found.high is not None
    return shown(replace(found, mean=-found.mean, low=-found.high, high=-found.low))


def tasks(columns: Columns) -> Rows:
    yield ["Stream", "Unadapted", "`auto`", "Its worst shift", "`norm`", "`tent`"]
    for name, groups in columns.items():
        if groups.keys() >= {"auto", "norm", "tent"} and not (auto := groups["auto"]).task.one_label:
            resampled = paired.resampled(auto, None)
            shifts = {cell.shift[0]: paired.resampled_difference(resampled, cell.shift) for cell in auto.cells}
            shift = max(shifts, key=lambda shift: shifts[shift].mean)
            worst = f"{gain(shifts[shift])}, {shift.replace('_', ' ')}" if len(shifts) > 1 else ""
            first, *rest = (gain(paired.against_source(groups[method])) for method in ("auto", "norm", "tent"))
            yield [name, f"{100 - mean_over_shifts(auto.cells, 'source_error'):.1f}", first, worst, *rest]


def by_stream(columns: Columns) -> Rows:
    yield ["streams", "method", "domain", *SCORED]
    for name, groups in columns.items():
        for method, group in groups.items():
            for entry in (cell.entries[0] for cell in group.cells):
                yield [name, method, entry.name, *(f"{round(entry.plain()[key], 2):g}" for key in SCORED)]


def renewed(old: list[list[str]], rows: Rows, key: int, streams: list[str]) -> list[list[str]]:
    """`rows` with their header, and those of `old` whose first `key` cells they lack, in the order of `streams`."""
    header, *new = rows
    merged = {tuple(row[:key]): row for row in [*old, *new]}.values()
    order = {name: place for place, name in enumerate(streams)}
    return [header, *sorted(merged, key=lambda row: [(order.get(cell, -1), cell) for cell in row[:key]])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, help="the folder that holds auto_checks/, field/ and tasks/")
    parser.add_argument("--root", default="data", help="the benchmarks' --root")
    options = parser.parse_args()
    checks, real, others = (finished(n, options.runs / n, options.root) for n in ("auto_checks", "field", "tasks"))
    with SCORES.open(encoding="utf-8", newline="") as file:
        scores = renewed(list(csv.reader(file))[1:], by_stream(real), 3, list(real))
    with SCORES.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(scores)
    tables = {"streams": (streams(checks), 2, list(checks)), "field": (field(real), 1, list(real))}
    tables["tasks"] = tasks(others), 1, list(others)
    rewrite(PAGE, {name: renewed(read_table(PAGE, name)[1:], *table) for name, table in tables.items()})


if __name__ == "__main__":
    main()
