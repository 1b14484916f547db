"""Turns what is finished of each benchmark's run into records."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import leaderboard
import numpy as np
import overshoot
from records import Record, difference

from mixttt_pl.evaluation.benchmark import Benchmark, Column, Row, cells_of, column_folder
from mixttt_pl.reports import intervals, paired
from mixttt_pl.reports.comparison import mean_error
from mixttt_pl.reports.groups import Cell, Group, read_groups
from mixttt_pl.reports.intervals import Difference
from mixttt_pl.reports.resampled import resampled_difference
from mixttt_pl.storage.presets import find_config, read_yaml
from mixttt_pl.storage.run_files import RESULTS

Columns = dict[str, dict[str, Group]]
"""By column, then by row."""
SCORED = ("count", "source_error", "error", "source_balanced_error", "balanced_error")
PAIRED = {"cifar10c_small": "CIFAR-10", "cifar100c_small": "CIFAR-100"}


def collected(runs: Path, root: str) -> Iterator[Record]:
    """From the folders in `runs` that have a preset's name."""
    for preset, rows in {"leaderboard": cells, "auto_checks": streams, "field": field, "tasks": tasks}.items():
        yield from rows(finished(preset, runs / preset, root))
    for preset, data in PAIRED.items():
        yield from pairs(data, with_mixing(runs / preset))
    yield from resnet50(with_mixing(runs / "cifar10c_finetuned"))
    yield from seeds(with_mixing(runs / "cifar10c_seeds"))
    if (runs / "overshoot").exists():
        yield from overshoot.rows(runs / "overshoot")


def finished(preset: str, out: Path, root: str) -> Columns:
    """Each of the preset's columns, with the rows that have all their cells in `out`."""
    sys.path.append(str(Path.cwd()))  # As the commands do, since a column may name a class of the working folder.
    config = read_yaml(find_config(preset, "benchmarks"))
    rows, columns = [Row(**row) for row in config["methods"]], [Column(**column) for column in config["columns"]]
    table = Benchmark(**config | {"methods": rows, "columns": columns, "root": root})
    found: Columns = {column.name: {} for column in columns}
    for column, groups in found.items():
        for begun in sorted((column_folder(out, column) / "cells").glob("*")):
            folders = [cell.folder for cell in cells_of(replace(table, only=[begun.name], only_columns=[column]), out)]
            if folders and all((folder / RESULTS).exists() for folder in folders):
                (groups[begun.name],) = read_groups(folders)
    return found


def with_mixing(out: Path) -> Iterator[tuple[Group, Group]]:
    """Each method of a benchmark without columns that ran both without and with mixing."""
    groups = {group.name: group for group in read_groups([out])} if out.exists() else {}
    for name, plain in groups.items():
        if mixed := groups.get(f"mix{name}"):
            ran = [{(cell.seed, cell.shift) for cell in group.cells} for group in (plain, mixed)]
            if ran[0] != ran[1]:
                raise SystemExit(f"{name} and {mixed.name} have not run on the same shifts and seeds.")
            yield plain, mixed


def error(group: Group | None, score: str = "error") -> float | None:
    mean = group and mean_error(group, score)
    return round(mean.value, 3) if mean else None


def loss(group: Group, cell: Cell, balanced: bool) -> Difference:
    """Of one shift, against no adaptation."""
    rows = group.rows[cell.rows]
    wrong = (rows[column] != rows["label"] for column in ("prediction", "source_prediction"))
    weights = 1 / np.bincount(rows["label"])[rows["label"]] if balanced else None
    found = intervals.difference(*wrong, rows["index"], weights)
    assert found is not None
    return found


def worst_shift(group: Group, balanced: bool = False) -> Record | str:
    found, cell = max(((loss(group, cell, balanced), cell) for cell in group.cells), key=lambda pair: pair[0].mean)
    return difference(found, of=cell.shift[0]) if found.low or found.high else "no loss"


def cells(columns: Columns) -> Iterator[Record]:
    for name, groups in columns.items():
        yield from (leaderboard.record_of(name, method, group) for method, group in groups.items())


def streams(columns: Columns) -> Iterator[Record]:
    for name, groups in columns.items():
        for method, group in groups.items():
            yield {
                "table": "streams",
                "Stream": name,
                "Method": f"`{method}`",
                "Unadapted": error(group, "source_error"),
                "Error": error(group),
                "Difference": difference(paired.against(group)),
                "Its worst shift": worst_shift(group),
            }


def field(columns: Columns) -> Iterator[Record]:
    for name, groups in columns.items():
        for method, group in groups.items():
            for entry in (cell.entries[0] for cell in group.cells):
                scores = {key: round(entry.plain()[key], 2) for key in SCORED}
                yield {"table": "field streams", "streams": name, "method": method, "domain": entry.name, **scores}
        if auto := groups.get("auto"):
            yield {
                "table": "field",
                "Streams": name,
                "Unadapted": error(auto, "source_error"),
                **{f"`{method}`": error(groups.get(method)) for method in ("norm", "tent", "auto")},
                "Difference": difference(paired.against(auto)),
                "Worst stream": worst_shift(auto),
                "Worst in balanced error": worst_shift(auto, balanced=True),
            }


def tasks(columns: Columns) -> Iterator[Record]:
    for name, groups in columns.items():
        if groups.keys() >= {"auto", "norm", "tent"}:
            auto, gains = groups["auto"], {f"`{row}`": paired.against(group) for row, group in groups.items()}
            resampled = paired.resampled(auto, None)
            shifts = {cell.shift[0]: resampled_difference(resampled, cell.shift) for cell in auto.cells}
            worst = max(shifts, key=lambda shift: shifts[shift].mean)
            yield {
                "table": "tasks",
                "Stream": name,
                "Unadapted": round(100 - error(auto, "source_error"), 3),
                "`auto`": difference(gains["`auto`"], sign=-1),
                "Its worst shift": difference(shifts[worst], sign=-1, of=worst) if len(shifts) > 1 else None,
                **{rival: difference(gains[rival], sign=-1) for rival in ("`norm`", "`tent`")},
                "_task": auto.task.name,
            }


def effects(plain: Group, mixed: Group) -> Record:
    return {
        "Against no adaptation": difference(paired.against(plain)),
        "Mixing": difference(paired.against(mixed, plain), digits=2),
    }


def pairs(data: str, found: Iterator[tuple[Group, Group]]) -> Iterator[Record]:
    for plain, mixed in found:
        yield {"table": "pairs", "Data": data, "Method": f"`{plain.name}`", **effects(plain, mixed)}


def resnet50(found: Iterator[tuple[Group, Group]]) -> Iterator[Record]:
    for plain, mixed in found:
        errors = {"Unadapted": error(plain, "source_error"), "Error": error(plain), "With mixing": error(mixed)}
        name = {"table": "resnet50", "Method": f"`{plain.name}`", "Images": len(plain.rows)}
        yield name | errors | effects(plain, mixed)


def seeds(found: Iterator[tuple[Group, Group]]) -> Iterator[Record]:
    for plain, mixed in found:
        without, mixing = ([round(error, 3) for error in group.by_seed().values()] for group in (plain, mixed))
        yield {
            "table": "seeds",
            "Method": f"`{plain.name}`",
            "Unadapted": error(plain, "source_error"),
            "Error by seed": without,
            "With mixing": mixing,
            "Mixing": difference(paired.against(mixed, plain), digits=2),
        }
