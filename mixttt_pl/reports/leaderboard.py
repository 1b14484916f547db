"""Methods against columns of data: each method's largest gap to a column's best, and its cost."""

from dataclasses import replace
from statistics import median
from typing import TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mixttt_pl.reports import paired
from mixttt_pl.reports.comparison import mean_error, relative_cost
from mixttt_pl.reports.figures import cost_axis
from mixttt_pl.reports.groups import Group
from mixttt_pl.reports.report import Report
from mixttt_pl.reports.tables import Cell, Score, Table, with_best

LARGEST_SHOWN_GAP = 10
Value = TypeVar("Value")
Grid = dict[str, dict[str, Value | None]]
"""By column, then by method."""


def leaderboard(columns: dict[str, list[Group]], links: dict[str, str]) -> Report:
    """`columns` holds each column's methods, and `links` the address of its own report."""
    errors, gaps, costs, losses, fewer, remarks = {}, {}, {}, {}, [], []
    for name, groups in columns.items():
        images = {group: sum(key[0] == group.cells[0].seed for key in group.scored) for group in groups}
        most = max(images.values())
        errors[name], gaps[name] = _standings(groups, [group for group in groups if images[group] == most])
        costs[name] = {group.name: relative_cost(group) for group in groups}
        losses[name] = {group.name: _loss(group) for group in groups}
        fewer += [f"{group.name} in {name} ({count:,} of {most:,})" for group, count in images.items() if count < most]
        if not groups[0].task.one_label:
            remarks.append(f"In {name}, the error is 100 minus the {groups[0].task.main_title}.")
    if fewer:
        remarks.insert(0, f"These saw fewer images, so their gaps are on those images alone: {'; '.join(fewer)}.")
    return replace(ranking(errors, gaps, costs, losses), remarks=remarks, links=links)


def ranking(errors: Grid[Score], gaps: Grid[float], costs: Grid[float], losses: Grid[float]) -> Report:
    """`losses` are against no adaptation, in points of error."""
    columns = list(errors)
    methods = list(dict.fromkeys(method for of_column in errors.values() for method in of_column))
    largest = {method: max(_across(gaps, method), default=None) for method in methods}
    typical = {method: median(found) if (found := _across(costs, method)) else None for method in methods}
    # A method that sat out a column has had fewer chances to lose, so it ranks after those that ran in all.
    methods.sort(key=lambda method: (-len(_across(gaps, method)), largest[method] or 0))
    complete = [method for method in methods if len(_across(gaps, method)) == len(columns)]
    smallest = min((largest[method] or 0 for method in complete), default=None)
    rows: list[list[Cell]] = []
    for method in methods:
        gap, worst = largest[method], max(_across(losses, method), default=None)
        marked = None if gap is None else Score(gap, best=method in complete and gap == smallest)
        rows.append([method, *(errors[name].get(method) for name in columns), marked, worst, typical[method]])

    def by_column(values: Grid[float]) -> list[list[Cell]]:
        return [[method, *(values[name].get(method) for name in columns)] for method in methods]

    note = (
        "Mean error in percent, with each column's best in bold. The largest gap is to a column's best, in points, "
        "over the columns that a method ran in. Its worst loss is against no adaptation, and below zero if it "
        "gained in all. Its cost is the median over those, as a multiple of plain inference."
    )
    header = ["method", *columns]
    tables = {
        "leaderboard": Table("Leaderboard", [*header, "largest gap", "worst loss", "times inference"], rows, note),
        "gaps": Table("Gap to each column's best", header, by_column(gaps), "In points of error."),
        "costs": Table("Cost in each column", header, by_column(costs), "As a multiple of plain inference."),
    }
    points = {method: (cost, largest[method] or 0) for method in complete if (cost := typical[method])}
    figures = {"leaderboard": {"The gaps, and the largest gap against cost": _figure(tables["gaps"], points)}}
    return Report(tables, figures)


def _across(values: Grid[float], method: str) -> list[float]:
    return [value for of_column in values.values() if (value := of_column.get(method)) is not None]


def _loss(group: Group) -> float | None:
    before, after = mean_error(group, "source_error"), mean_error(group)
    return after.value - before.value if before and after else None


def _standings(groups: list[Group], whole: list[Group]) -> tuple[dict[str, Score | None], dict[str, float | None]]:
    """A column's errors and gaps. Only a method that saw the `whole` of its images can be its best.

    One with fewer images is compared with the best on the images that both saw.
    """
    errors = {group.name: mean_error(group) for group in groups}
    errors |= zip([group.name for group in whole], with_best([errors[group.name] for group in whole]), strict=True)
    if not (rivals := {group: score.value for group in whole if (score := errors[group.name])}):
        return errors, {}
    best = min(rivals, key=rivals.__getitem__)
    gaps: dict[str, float | None] = {group.name: error - rivals[best] for group, error in rivals.items()}
    fewer = {group.name: paired.against(group, best) for group in groups if group not in rivals}
    return errors, gaps | {name: difference.mean for name, difference in fewer.items() if difference}


def _figure(gaps: Table, points: dict[str, tuple[float, float]]) -> Figure:
    figure = Figure((12, max(4, 1.5 + 0.3 * len(gaps.rows))), layout="constrained")
    grid, scatter = figure.subplots(1, 2, width_ratios=(3, 2))
    values = np.array([row[1:] for row in gaps.rows], float)
    grid.imshow(values, cmap="Oranges", vmin=0, vmax=1.5 * LARGEST_SHOWN_GAP, aspect="auto")
    for (row, column), value in np.ndenumerate(values):
        if not np.isnan(value):
            colour = "white" if value > LARGEST_SHOWN_GAP else "black"
            grid.text(column, row, f"{value:.1f}", ha="center", va="center", color=colour)
    grid.set_xticks(range(values.shape[1]), gaps.header[1:], parse_math=False, rotation=30, ha="right")
    grid.set_yticks(range(len(values)), [str(row[0]) for row in gaps.rows], parse_math=False)
    grid.set_title("Gap to the column's best (points of error)")
    for point in points.values():
        scatter.plot(*point, "o", color="C0")
    _name_points(scatter, points, 0.2 / (figure.get_figheight() - 1.2))
    scatter.set(xlabel="Cost, as a multiple of plain inference", ylabel="Largest gap (points of error)")
    cost_axis(scatter, [cost for cost, _ in points.values()])
    return figure


def _name_points(axes: Axes, points: dict[str, tuple[float, float]], spacing: float) -> None:
    """In a column beside the axes, at least `spacing` of their height apart, since rivals often have the same gap."""
    (low, high), height = axes.get_ylim(), -spacing
    line = {"arrowstyle": "-", "color": "0.7", "linewidth": 0.6, "relpos": (0, 0.5), "shrinkB": 4}
    for place, (name, point) in enumerate(sorted(points.items(), key=lambda pair: pair[1][::-1])):
        room = 1 - (len(points) - 1 - place) * spacing
        height = min(room, max((point[1] - low) / (high - low), height + spacing))
        axes.annotate(name, point, (1.04, height), "data", "axes fraction", line, va="center", parse_math=False)
