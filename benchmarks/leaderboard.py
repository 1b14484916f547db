"""Rewrites the leaderboard in docs/results.md, and the README's figure, from a run of the benchmark `leaderboard`.

Each cell's scores are kept in docs/leaderboard.csv, and which images it got wrong in docs/leaderboard.npz. So a run of
some rows and columns renews only those, and they are still paired with the rest.
"""

import csv
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from pages import PAGE, Columns, from_command_line, rewrite, shown, with_minus

from mixttt_pl.data.corruptions.names import ALL
from mixttt_pl.reports import paired
from mixttt_pl.reports.comparison import relative_cost
from mixttt_pl.reports.groups import Group
from mixttt_pl.reports.leaderboard import ranking
from mixttt_pl.reports.report import Report
from mixttt_pl.reports.tables import Score, Table, with_best

TIMED = "shuffled"
"""The column whose presets give the costs. All other cells may be run on any machine."""
UNSEEN = -1


@dataclass
class Entry:
    """One cell.

    Args:
        weights: The start of the model's checksum.
        wrong: Shifts x pictures: 1, 0 or UNSEEN. Corruptions share their pictures, and each domain has its own.
    """

    images: int
    error: float
    cost: float | None
    weights: str
    wrong: np.ndarray | None


Board = dict[str, dict[str, Entry]]
"""By column, then by method."""


def entry_of(group: Group, timed: bool) -> Entry:
    rows = group.rows
    names, shift = np.unique(rows["shift"], return_inverse=True)
    picture = rows["index"] if set(names) <= set(ALL) else rows["index"] * len(names) + shift
    wrong = np.full((len(names), picture.max() + 1), UNSEEN, np.int8)
    wrong[shift, picture] = rows["prediction"] != rows["label"]
    error = 100 * float(wrong.mean(1, where=wrong != UNSEEN).mean())
    return Entry(len(rows), error, relative_cost(group) if timed else None, group.weights[:12], wrong)


def renewed(board: Board, columns: Columns) -> Board:
    """A column whose model has changed, as one fine-tuned again may have, loses its other cells."""
    merged = {}
    for name, groups in columns.items():
        new = {row: entry_of(group, name == TIMED and not row.endswith("_tuned")) for row, group in groups.items()}
        models = {entry.weights for entry in new.values()}
        old = {method: entry for method, entry in board.get(name, {}).items() if models <= {entry.weights}}
        merged[name] = dict(sorted((old | new).items()))
    return {name: column for name, column in merged.items() if column}


def read(page: Path) -> Board:
    board: Board = defaultdict(dict)
    with (
        page.with_name("leaderboard.csv").open(encoding="utf-8", newline="") as file,
        np.load(page.with_name("leaderboard.npz")) as kept,
    ):
        for column, method, images, error, cost, weights in list(csv.reader(file))[1:]:
            wrong = kept.get(f"{column}/{method}")
            board[column][method] = Entry(int(images), float(error), float(cost) if cost else None, weights, wrong)
    return board


def write(page: Path, board: Board) -> None:
    cells = [(name, method, entry) for name, column in board.items() for method, entry in column.items()]
    with page.with_name("leaderboard.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["column", "method", "images", "error", "cost", "weights"])
        for name, method, entry in cells:
            cost = entry.cost and f"{entry.cost:.3f}"
            writer.writerow([name, method, entry.images, f"{entry.error:.3f}", cost, entry.weights])
    kept = {f"{name}/{method}": entry.wrong for name, method, entry in cells if entry.wrong is not None}
    np.savez_compressed(page.with_name("leaderboard.npz"), allow_pickle=False, **kept)


def against(entry: Entry, base: Entry) -> paired.Difference | None:
    """On the images that both saw. Each shift counts the same."""
    if entry.wrong is None or base.wrong is None:
        return None
    width = min(entry.wrong.shape[1], base.wrong.shape[1])
    own, other = entry.wrong[:, :width], base.wrong[:, :width]
    both = (own != UNSEEN) & (other != UNSEEN)
    shift, picture = both.nonzero()
    return paired.difference(own[both], other[both], picture, 1 / both.sum(1)[shift])


def with_all_images(column: dict[str, Entry]) -> dict[str, Entry]:
    most = max(entry.images for entry in column.values())
    return {method: entry for method, entry in column.items() if entry.images == most}


def gap(entry: Entry, best: Entry) -> float | None:
    if entry.images == best.images:
        return entry.error - best.error
    difference = against(entry, best)
    return difference.mean if difference else None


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


def lead(auto: Entry, other: Entry) -> str:
    difference = against(auto, other)
    if difference:
        return shown(difference)
    return with_minus(f"{auto.error - other.error:+.1f}") if auto.images == other.images else ""


def nearest(board: Board) -> Iterator[list[str]]:
    yield ["Column", "Best of the others", "`auto` against it"]
    for name, column in board.items():
        others = {method: entry for method, entry in with_all_images(column).items() if not method.startswith("auto")}
        if others and (auto := column.get("auto")):
            method, best = min(others.items(), key=lambda pair: (pair[1].error, pair[0] != "source"))
            yield [name, f"`{method}`", lead(auto, best)]


def marked(table: Table, board: Board) -> Iterator[list[str]]:
    """The best in bold, and a dagger on a cell with fewer images than its column."""
    fewer = {(name, method) for name, column in board.items() for method in column.keys() - with_all_images(column)}
    yield table.header
    for (method, _), *cells in table.shown():
        texts = (f"**{text}**" if bold else with_minus(text) for text, bold in cells)
        marks = ("\N{DAGGER}" * ((name, method) in fewer) for name in table.header[1:])
        yield [f"`{method}`", *(text + mark for text, mark in zip(texts, marks, strict=True))]


def figure(board: Board) -> Figure:
    """The methods that ran in every column that auto did, over those columns."""
    columns = [column for column in board.values() if "auto" in column]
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


def main() -> None:
    write(PAGE, renewed(read(PAGE), from_command_line("leaderboard", __doc__)))
    board = read(PAGE)
    report = report_of(board)
    rewrite(PAGE, {"leaderboard": list(marked(report.tables["leaderboard"], board)), "nearest": list(nearest(board))})
    figure(board).savefig(PAGE.parent / "images" / "auto.png", dpi=100)


if __name__ == "__main__":
    main()
