"""Rewrites the tables and the figure of docs/leaderboard.md from a run of the benchmark `leaderboard`.

The scores are kept in docs/leaderboard.csv, so a run of some rows and columns renews only those. Each row is paired
with `auto`, which the run must therefore have in that column.
"""

import argparse
import csv
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pages import DOCS, Columns, finished, rewrite, shown

from mixttt_pl.reports import paired
from mixttt_pl.reports.comparison import relative_cost
from mixttt_pl.reports.groups import mean_over_shifts
from mixttt_pl.reports.leaderboard import Grid, ranking
from mixttt_pl.reports.tables import Score, with_best

PAGE, SCORES, FIGURE = DOCS / "leaderboard.md", DOCS / "leaderboard.csv", DOCS / "images" / "leaderboard.png"
Entry = dict[str, Any]
Board = dict[str, dict[str, Entry]]
"""By column, then by method."""


def entries(columns: Columns) -> Iterator[Entry]:
    for column, groups in columns.items():
        for method, group in groups.items():
            if "auto" in groups and (lead := paired.against(groups["auto"], group)):
                numbers = {"error": mean_over_shifts(group.cells, "error"), "cost": relative_cost(group)}
                numbers["auto_less_this"] = lead.mean
                rounded = {name: f"{value:.3f}" for name, value in numbers.items()}
                yield {"column": column, "method": method, "images": len(group.rows), **rounded, "paired": shown(lead)}


def with_all_images(column: dict[str, Entry]) -> dict[str, Entry]:
    return {method: entry for method, entry in column.items() if int(entry["images"]) == int(column["auto"]["images"])}


def grids(board: Board) -> tuple[Grid[Score], Grid[float], Grid[float]]:
    """Errors, gaps and costs. A gap goes by way of `auto`, so that a row with fewer images is judged on those."""
    errors, gaps, costs = {}, {}, {}
    for name, column in board.items():
        scores = {method: Score(float(entry["error"])) for method, entry in column.items()}
        whole = with_all_images(column)
        errors[name] = scores | dict(zip(whole, with_best([scores[method] for method in whole]), strict=True))
        best = max(float(entry["auto_less_this"]) for entry in whole.values())
        gaps[name] = {method: best - float(entry["auto_less_this"]) for method, entry in column.items()}
        costs[name] = {method: float(entry["cost"]) for method, entry in column.items()}
    return errors, gaps, costs


def nearest(board: Board) -> Iterator[list[str]]:
    yield ["Column", "Best of the others", "`auto` against it"]
    for name, column in board.items():
        if others := [entry for method, entry in with_all_images(column).items() if method not in ("auto", "align")]:
            best = min(others, key=lambda entry: float(entry["error"]))
            yield [name, f"`{best['method']}`", best["paired"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the benchmark's --out")
    parser.add_argument("--root", default="data", help="its --root")
    options = parser.parse_args()
    columns = finished("leaderboard", options.run, options.root)
    merged: Board = defaultdict(dict)
    with SCORES.open(encoding="utf-8", newline="") as file:
        for entry in [*csv.DictReader(file), *entries(columns)]:
            merged[entry["column"]][entry["method"]] = entry
    board = {name: dict(sorted(merged[name].items())) for name in columns if name in merged}
    with SCORES.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(entry), lineterminator="\n")
        writer.writeheader()
        writer.writerows(entry for column in board.values() for entry in column.values())
    report = ranking(*grids(board))
    table = report.tables["leaderboard"]
    rows = [
        [f"`{method}`", *(f"**{text}**" if bold else text for text, bold in cells)]
        for (method, _), *cells in table.shown()
    ]
    rewrite(PAGE, {"leaderboard": [table.header, *rows], "nearest": list(nearest(board))})
    (figure,) = report.figures["leaderboard"].values()
    figure.savefig(FIGURE, dpi=90)


if __name__ == "__main__":
    main()
