"""Figures drawn from the report's tables."""

import math
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from mixttt_pl.reports.tables import Table, capitalised


def differences_figure(table: Table, score: str = "error") -> Figure:
    figure = Figure((9, 1 + 0.3 * len(table.rows)), layout="constrained")
    axes = figure.subplots()
    colours = {"helped": "tab:green", "hurt": "tab:red"}
    rows: list[Any] = table.rows
    for place, (_, _, mean, low, high, verdict, *_) in enumerate(rows):
        colour = colours.get(str(verdict), "tab:grey")
        axes.plot([mean], [place], "o", color=colour)
        if low is not None:
            axes.plot([low, high], [place, place], color=colour)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(table.rows)), [f"{row[0]} against {row[1]}" for row in table.rows], parse_math=False)
    axes.set(xlabel=f"Difference in {score} (points), with its 95% interval", ylim=(len(table.rows) - 0.5, -0.5))
    return figure


def costed_rows(table: Table, score: str = "error") -> list[Any]:
    """The rows of the cost table that have both a score and a time."""
    error, cost = table.header.index(score), table.header.index("ms an image")
    return [row for row in table.rows if row[error] is not None and row[cost]]


def cost_figure(table: Table, score: str = "error") -> Figure:
    """Where the runs are on several models, each model has a colour and is named in the legend."""
    figure = Figure((10, 4.5), layout="constrained")
    axes = figure.subplots()
    error, cost = table.header.index(score), table.header.index("ms an image")
    rows = costed_rows(table, score)
    markers = "osD^v<>PX*h"
    models = [row[table.header.index("model")] if "model" in table.header else "" for row in rows]
    distinct = list(dict.fromkeys(models))
    points, labels = [], []
    for number, (row, model) in enumerate(zip(rows, models, strict=True)):
        colour = f"C{distinct.index(model) if len(distinct) > 1 else number}"
        points += axes.plot([row[cost]], [row[error]], markers[number % len(markers)], markersize=8, color=colour)
        labels.append(f"{row[0]}, on {model}" if len(distinct) > 1 else str(row[0]))
    for text in figure.legend(points, labels, loc="outside right upper").get_texts():
        text.set_parse_math(False)
    axes.set(xlabel="Milliseconds an image", ylabel=f"{capitalised(score)} (%)")
    cost_axis(axes, [row[cost] for row in rows])
    return figure


def cost_axis(axes: Axes, costs: list[float]) -> None:
    """Makes the x axis logarithmic, in whole decades, since a narrower axis gets long labels that overlap."""
    axes.set_xscale("log")
    if costs:
        powers = [math.log10(cost) for cost in costs]
        low = math.floor(min(powers) + 0.05)  # A cost of about 1 sits in the margin, and opens no decade below it.
        high = max(low + 1, math.ceil(max(powers) - 0.05))
        axes.set_xlim(10 ** (low - 0.1), 10 ** (high + 0.1))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
