"""The manual's leaderboard, and the README's figure.

A cell's record holds which images it got wrong, so cells from separate runs are still paired.
"""

import base64
import io
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from records import Record, difference, of_table

from mixttt_pl.data.corruptions.names import ALL
from mixttt_pl.reports import intervals
from mixttt_pl.reports.comparison import relative_cost
from mixttt_pl.reports.groups import Group
from mixttt_pl.reports.intervals import Difference
from mixttt_pl.reports.leaderboard import ranking
from mixttt_pl.reports.report import Report
from mixttt_pl.reports.tables import Score, with_best

TIMED = "shuffled"
"""The column whose presets give the costs. All other cells may be run on any machine."""
EVERYWHERE = ("auto", "norm", "tent")
"""The methods of the field benchmark and of segmentation."""
UNSEEN = -1


@dataclass
class Entry:
    """One cell.

    Args:
        wrong: Shifts x pictures: 1, 0 or UNSEEN. Corruptions share their pictures, and each domain has its own.
    """

    images: int
    error: float
    cost: float | None = None
    wrong: np.ndarray | None = None


Board = dict[str, dict[str, Entry]]
"""By column, then by method."""


def record_of(column: str, method: str, group: Group) -> Record:
    rows = group.rows
    names, shift = np.unique(rows["shift"], return_inverse=True)
    picture = rows["index"] if set(names) <= set(ALL) else rows["index"] * len(names) + shift
    wrong = np.full((len(names), picture.max() + 1), UNSEEN, np.int8)
    wrong[shift, picture] = rows["prediction"] != rows["label"]
    cost = relative_cost(group) if column == TIMED and not method.endswith("_tuned") else None
    return {
        "table": "cells",
        "column": column,
        "method": method,
        "images": len(rows),
        "error": round(100 * float(wrong.mean(1, where=wrong != UNSEEN).mean()), 3),
        "cost": cost and round(cost, 3),
        "weights": group.weights[:12],
        "wrong": packed(wrong),
    }


def packed(array: np.ndarray) -> str:
    np.save(file := io.BytesIO(), array)
    return base64.b64encode(zlib.compress(file.getvalue(), 9)).decode()


def unpacked(text: str) -> np.ndarray:
    return np.load(io.BytesIO(zlib.decompress(base64.b64decode(text))))


def still_paired(old: list[Record], new: list[Record]) -> list[Record]:
    """A column whose model has changed, as one fine-tuned again may have, loses its old cells."""
    models = {cell["column"]: cell["weights"] for cell in of_table(new, "cells")}
    return [
        row for row in old if row["table"] != "cells" or row["weights"] == models.get(row["column"], row["weights"])
    ]


def board_of(records: list[Record]) -> Board:
    """The columns `field` and `masks` are means over the rows of their own tables, and are not paired."""
    board: Board = defaultdict(dict)
    for cell in of_table(records, "cells"):
        wrong = cell["wrong"] and unpacked(cell["wrong"])
        board[cell["column"]][cell["method"]] = Entry(cell["images"], cell["error"], cell["cost"], wrong)
    errors = defaultdict(list)
    for row in of_table(records, "field"):
        if row["`norm`"] is not None:
            errors["field", "source"].append(row["Unadapted"])
            for method in EVERYWHERE:
                errors["field", method].append(row[f"`{method}`"])
    for row in of_table(records, "tasks"):
        if row["_task"] == "segmentation":
            errors["masks", "source"].append(100 - row["Unadapted"])
            for method in EVERYWHERE:
                errors["masks", method].append(100 - row["Unadapted"] - row[f"`{method}`"]["mean"])
    for (column, method), values in errors.items():
        board[column][method] = Entry(len(values), float(np.mean(values)))
    return {name: dict(sorted(column.items())) for name, column in board.items()}


def against(entry: Entry, base: Entry) -> Difference | None:
    """On the images that both saw. Each shift counts the same."""
    if entry.wrong is None or base.wrong is None:
        return None
    width = min(entry.wrong.shape[1], base.wrong.shape[1])
    own, other = entry.wrong[:, :width], base.wrong[:, :width]
    both = (own != UNSEEN) & (other != UNSEEN)
    shift, picture = both.nonzero()
    return intervals.difference(own[both], other[both], picture, 1 / both.sum(1)[shift])


def with_all_images(column: dict[str, Entry]) -> dict[str, Entry]:
    most = max(entry.images for entry in column.values())
    return {method: entry for method, entry in column.items() if entry.images == most}


def gap(entry: Entry, best: Entry) -> float | None:
    if entry.images == best.images:
        return entry.error - best.error
    found = against(entry, best)
    return found.mean if found else None


def report_of(board: Board) -> Report:
    errors, gaps, costs, losses = {}, {}, {}, {}
    for name, column in board.items():
        scores = {method: Score(entry.error) for method, entry in column.items()}
        whole = with_all_images(column)
        errors[name] = scores | dict(zip(whole, with_best([scores[method] for method in whole]), strict=True))
        best = min(whole.values(), key=lambda entry: entry.error)
        gaps[name] = {method: gap(entry, best) for method, entry in column.items()}
        costs[name] = {method: entry.cost for method, entry in column.items()}
        losses[name] = {method: gap(entry, column["source"]) for method, entry in column.items() if "source" in column}
    return ranking(errors, gaps, costs, losses)


def lead(auto: Entry, other: Entry) -> Record | float | None:
    if found := against(auto, other):
        return difference(found)
    return auto.error - other.error if auto.images == other.images else None


def nearest(board: Board) -> Iterator[Record]:
    for name, column in board.items():
        others = {method: entry for method, entry in with_all_images(column).items() if not method.startswith("auto")}
        if others and (auto := column.get("auto")):
            method, best = min(others.items(), key=lambda pair: (pair[1].error, pair[0] != "source"))
            against_it = {"Best of the others": f"`{method}`", "`auto` against it": lead(auto, best)}
            yield {"table": "nearest", "Column": name, **against_it}


def ranked(board: Board) -> Iterator[Record]:
    """The best in bold, and a dagger on a cell with fewer images than its column."""
    table = report_of(board).tables["leaderboard"]
    fewer = {(name, method) for name, column in board.items() for method in column.keys() - with_all_images(column)}
    for (method, _), *cells in table.shown():
        row = {"table": "leaderboard", "method": f"`{method}`"}
        for name, (text, bold) in zip(table.header[1:], cells, strict=True):
            text = f"**{text}**" if bold else text.replace("-", "\N{MINUS SIGN}")
            row[name] = text + "\N{DAGGER}" * ((name, method) in fewer)
        yield row


def figure(board: Board) -> Figure:
    """The methods that ran in all of the benchmark's own columns, over those."""
    columns = [column for name, column in board.items() if name not in ("field", "masks") and "auto" in column]
    methods = [name for name in board[TIMED] if name != "source" and all(name in column for column in columns)]
    losses = {name: np.array([gap(column[name], column["source"]) for column in columns]) for name in methods}
    methods.sort(key=lambda name: losses[name].mean(), reverse=True)
    panels = {
        "Mean gain (points)": [-losses[name].mean() for name in methods],
        "Worst loss (points)": [max(0, losses[name].max()) for name in methods],
        "Times inference, 1,000 images": [board[TIMED][name].cost for name in methods],
    }
    drawn = Figure((9, 3), layout="constrained")
    for axes, (title, values) in zip(drawn.subplots(1, 3, sharey=True), panels.items(), strict=True):
        bars = axes.barh(methods, values, color=["C0" if name == "auto" else "0.75" for name in methods])
        axes.bar_label(bars, fmt="%.1f", padding=2)
        axes.set(title=title, xticks=[], xmargin=0.2)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    return drawn
